"""A model behind an HTTP API."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import anyio

from handrail._base.errors import ConfigurationError, ContextOverflowError, HandrailError
from handrail._base.messages import Message, ModelRequest, Reply, UserMessage
from handrail._connectors.connector import Connector
from handrail._models.apis import first_api, other_api
from handrail._models.endpoint import Endpoint
from handrail._models.failures import Failure
from handrail._models.formats.anthropic import AnthropicMessages
from handrail._models.formats.base import Format, OnText, Turn
from handrail._models.formats.chat import ChatCompletions
from handrail._models.formats.constrained import Constrained
from handrail._models.formats.responses import Responses
from handrail._models.prices import cost, note_discarded, with_discarded
from handrail._models.retries import Retelling, wait_after
from handrail._models.settings import Settings
from handrail._tracing import exchanges as traces

log = logging.getLogger("handrail.models")

_FORMATS: dict[str, type[Format]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "messages": AnthropicMessages,
}
_LONG_REPLY = 8192  # Tokens. More may take longer than a silent connection lasts.
_MOST_ADAPTATIONS = 3


class ServedModel:
    """Joins a wire format, which does no I/O, to an endpoint, which knows no format."""

    def __init__(self, connector: Connector, name: str, settings: Settings) -> None:
        api = first_api(connector, name, settings)
        if api not in _FORMATS:
            raise ConfigurationError(f"api must be one of {', '.join(_FORMATS)}, not {api!r}.")
        constrained = connector.tool_calling == "constrained"
        if constrained and api != "chat":
            raise ConfigurationError("Constrained tool calling needs Chat Completions. Set api='chat'.")
        self.vendor = connector.vendor
        self.name = name
        self.context_window = settings.context_window
        self._format = (Constrained if constrained else _FORMATS[api])(connector, name, settings)
        self._endpoint = Endpoint(connector, "anthropic" if api == "messages" else "openai", settings)

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        return not self._format.is_bound(messages)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        listener = Retelling(on_text) if on_text else None
        retries = adaptations = 0
        while True:
            form, started = self._format, datetime.now(UTC)
            toolbox, revision = form.toolbox(request), form.revision
            try:
                turn = await self._ask(form, request, listener)
            except Failure as raised:
                failure = raised
            else:
                price = self._price(turn, started)
                if turn.failure is None:
                    return with_discarded(form.reply(turn, request, toolbox, cost=price), request.run_id)
                failure = turn.failure
                note_discarded(request.run_id, price or 0)
            if listener:
                listener.start_again()
            # The error is made out here, so that the SDK's, which holds the key, is not chained to it.
            error = self._error(failure, request)
            adapted_meanwhile = (form, revision) != (self._format, self._format.revision)
            if adaptations < _MOST_ADAPTATIONS and (self._adapt(form, failure, request) or adapted_meanwhile):
                log.warning("Sending the request again in another form: %s", error)
                adaptations += 1
                continue
            wait = wait_after(failure, retries) if retries < self._endpoint.max_retries else None
            if wait is None:
                raise error
            log.info("Trying again in %.1f s: %s", wait, error)
            retries += 1
            await anyio.sleep(wait)

    async def _ask(self, form: Format, request: ModelRequest, on_text: OnText) -> Turn:
        stream = on_text is not None or (form.max_tokens or 0) > _LONG_REPLY
        body = form.encode(request, form.toolbox(request), stream=stream)
        turn = None
        try:
            turn = await self._endpoint.post(form.path, body, form.reader(request, on_text), stream=stream)
        except Failure as failure:
            if (turn := form.recover(failure)) is None:
                raise
        finally:
            if attributes := traces.note_model(self):
                settings = {**form.settings.body, "max_tokens": form.max_tokens, "stream": stream}
                traces.note_request(attributes, self, self._endpoint.url, settings)
                if turn is not None:
                    traces.note_response(attributes, self, turn.id, turn.billing.tier.get("service_tier"))
        return turn

    def _adapt(self, form: Format, failure: Failure, request: ModelRequest) -> bool:
        if api := other_api(form.connector, form.api, failure):
            self._format = _FORMATS[api](form.connector, self.name, form.settings)
            return True
        return form.adapt(failure, request)

    def _price(self, turn: Turn, at: datetime) -> float | None:
        billing, url = turn.billing, self._endpoint.url
        if billing.stated is not None and (self.vendor == "openrouter" or "//openrouter.ai/" in url):
            return billing.stated
        asked = self._format.settings.body.get("service_tier")
        if isinstance(asked, str):
            billing = replace(billing, tier={"service_tier": asked} | billing.tier)
        for name in dict.fromkeys((turn.model or self.name, self.name)):
            if (price := cost(self.vendor, name, turn.usage, at=at, url=url, billing=billing)) is not None:
                return price
        return None

    def _error(self, failure: Failure, request: ModelRequest) -> HandrailError:
        error = self._endpoint.error(failure)
        if failure.has_too_many_tools:
            return ConfigurationError(
                f"The agent has {len(request.tools)} tools, which is more than {self.name} takes. Give it "
                f"fewer, or move some into skills or sub-agents. ({error})"
            )
        pdfs = [f.name for m in request.messages if type(m) is UserMessage for f in m.files if f.is_pdf]
        if pdfs and error.blames == "media" and not isinstance(error, ContextOverflowError):
            advice = f"If {self.name} cannot take a PDF file such as {pdfs[-1]!r}, send its text instead."
            error.args = (f"{error} ({advice})",)
        return error

    async def aclose(self) -> None:
        await self._endpoint.aclose()
