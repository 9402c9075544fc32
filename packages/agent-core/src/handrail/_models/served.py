"""A model behind an HTTP API."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

from handrail._base.errors import ConfigurationError
from handrail._base.messages import Message, ModelRequest, Reply
from handrail._connectors.connector import Connector
from handrail._models.endpoint import Endpoint, api_of
from handrail._models.failures import Failure
from handrail._models.formats.anthropic import AnthropicMessages
from handrail._models.formats.base import Format, Turn
from handrail._models.formats.chat import ChatCompletions
from handrail._models.formats.constrained import Constrained
from handrail._models.formats.responses import Responses
from handrail._models.settings import Settings

log = logging.getLogger("handrail.models")

_FORMATS: dict[str, type[Format]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "messages": AnthropicMessages,
}


class ServedModel:
    """Joins a wire format, which does no I/O, to an endpoint, which knows no format."""

    def __init__(self, connector: Connector, name: str, settings: Settings) -> None:
        api = api_of(connector)
        if api not in _FORMATS:
            raise ConfigurationError(f"api must be one of {', '.join(_FORMATS)}, not {api!r}.")
        constrained = connector.tool_calling == "constrained"
        if constrained and api != "chat":
            raise ConfigurationError("Constrained tool calling needs Chat Completions. Set api='chat'.")
        self.vendor = connector.vendor
        self.name = name
        self.context_window = settings.context_window
        self._format = (Constrained if constrained else _FORMATS[api])(connector, name, settings)
        self._endpoint = Endpoint(connector, self._format.path, settings)

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        return not self._format.is_bound(messages)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        may_adapt = True
        while True:
            toolbox = self._format.toolbox(request)
            body = self._format.encode(request, toolbox, stream=on_text is not None)
            reader = self._format.reader(request, on_text)
            try:
                turn: Turn | None = await self._endpoint.post(body, reader, stream=on_text is not None)
            except Failure as failure:
                turn = self._format.recover(failure)
                if turn is None and may_adapt and self._format.adapt(failure, request):
                    log.warning(
                        "Sending the request again in a milder form: %s", self._endpoint.error(failure)
                    )
                    may_adapt = False
                    continue
                error = self._endpoint.error(failure)
            if turn is None:
                # Raised out here, so that the SDK's error, which holds the key, is not chained to it.
                raise error
            return self._format.reply(turn, request, toolbox)

    async def aclose(self) -> None:
        await self._endpoint.aclose()
