"""A model that runs in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import anyio
import anyio.to_thread

from handrail._base.errors import ConfigurationError
from handrail._base.messages import Message, ModelRequest, Reply
from handrail._connectors.connector import Connector
from handrail._models.local.server import Server, import_llama, serve
from handrail._models.local.weights import find_weights
from handrail._models.served import ServedModel
from handrail._models.settings import Settings

DEFAULT_MODEL = "Qwen/Qwen3-1.7B-GGUF"
_DEFAULT_WINDOW = 8192
_DEFAULT_TIMEOUT = 3600  # Calls take turns, and a processor is slow.


class LocalModel:
    vendor = "local"

    def __init__(self, connector: Connector, name: str | None, settings: Settings) -> None:
        if connector.base_url or connector.client:
            raise ConfigurationError(
                "The connector 'local' runs its own server. For yours, use vendor='openai-compatible'."
            )
        self.name = str(name or DEFAULT_MODEL)
        self.context_window = settings.context_window or _DEFAULT_WINDOW
        self._connector = connector
        self._settings = replace(settings, timeout=settings.timeout or _DEFAULT_TIMEOUT)
        self._starting = threading.Lock()
        self._server: Server | None = None
        self._served: tuple[ServedModel, ServedModel] | None = None

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        return True

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        without_tools, with_tools = self._served or await self._start()
        reply = await (with_tools if request.tools else without_tools).complete(request, on_text)
        return replace(reply, model=self.name)

    async def _start(self) -> tuple[ServedModel, ServedModel]:
        # Callers may be on different event loops, which no async lock spans.
        while not self._starting.acquire(blocking=False):
            await anyio.sleep(0.1)
        try:
            if self._served is None:
                import_llama()  # What is missing should be known before a download, not after.
                weights = await find_weights(self.name)
                server = await anyio.to_thread.run_sync(serve, weights, self.context_window)
                calling = self._connector.tool_calling or (
                    "native" if server.has_tool_template else "constrained"
                )
                plain = Connector(vendor="local", base_url=f"{server.url}/v1", api_key=server.key)
                self._server, self.context_window = server, server.window
                self._served = (
                    ServedModel(plain, self.name, self._settings),
                    ServedModel(replace(plain, tool_calling=calling), self.name, self._settings),
                )
            return self._served
        finally:
            self._starting.release()

    async def aclose(self) -> None:
        served, self._served = self._served, None
        for model in served or ():
            await model.aclose()
        self._server = None
