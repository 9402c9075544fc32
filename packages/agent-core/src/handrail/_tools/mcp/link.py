"""A process's session with a server. It lives on the background loop, to serve every caller's loop."""

from __future__ import annotations

import asyncio
import importlib.util
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import anyio

from handrail._base.errors import ConfigurationError
from handrail_action_kernel.internal import submit_to_loop

if TYPE_CHECKING:
    from handrail_action_kernel.adapters.mcp import Address, Session

T = TypeVar("T")


def require_extra() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise ConfigurationError("MCP servers need the extra 'mcp'. Install agent-core with [mcp].")


class Link:
    def __init__(self, address: Address, timeout: float | None) -> None:
        self._address = address
        self._timeout = timeout
        self._session: asyncio.Future[Session] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    async def use(self, work: Callable[[Session], Awaitable[T]]) -> T:
        async def with_session() -> T:
            if self._session is None:
                self._session = asyncio.get_running_loop().create_future()
                self._keeper = asyncio.create_task(self._keep(self._session))
            return await work(await asyncio.shield(self._session))

        return await asyncio.wrap_future(submit_to_loop(with_session()))

    async def close(self) -> None:
        async def stop() -> None:
            self._stop.set()
            if self._keeper:
                await asyncio.shield(self._keeper)

        await asyncio.wrap_future(submit_to_loop(stop()))

    async def _keep(self, opened: asyncio.Future[Session]) -> None:
        from handrail_action_kernel.adapters.mcp import Session

        async with anyio.create_task_group() as tasks:
            opened.set_result(Session(self._address, tasks, timeout=self._timeout))
            await self._stop.wait()
            tasks.cancel_scope.cancel()
