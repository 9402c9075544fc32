"""SDK clients, kept for each event loop and closed when it ends."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable
from typing import Any

import anyio
from anyio.lowlevel import current_token

_CALLS_PER_CLIENT = 8  # The SDKs' own transport, used for a proxy, scans all connections for each request.
_MOST_CALLS = 1000


class _Pool:
    """The clients of one event loop. ``borrow`` waits while too many calls are in flight."""

    def __init__(self, make: Callable[[], Any]) -> None:
        open_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        most = min(_MOST_CALLS, open_files // 4) if open_files > 0 else _MOST_CALLS
        self._places = anyio.Semaphore(most, fast_acquire=True)
        self._make = make
        self._free: list[Any] = []
        self.clients: list[Any] = []

    async def borrow(self) -> Any:
        await self._places.acquire()
        if not self._free:
            try:
                self.clients.append(self._make())
            except BaseException:
                self._places.release()
                raise
            self._free += self.clients[-1:] * _CALLS_PER_CLIENT
        return self._free.pop()

    def give_back(self, client: Any) -> None:
        self._free.append(client)
        self._places.release()


class Clients:
    """A connection belongs to the event loop that opened it, so each loop has its own pool."""

    def __init__(self, make: Callable[[], Any], *, owned: bool) -> None:
        self._make = make
        self._owned = owned
        self._pools: dict[object, tuple[_Pool, AsyncGenerator[None, None]]] = {}

    async def pool(self) -> _Pool:
        loop = current_token()
        held = self._pools.get(loop)
        if held is None:
            pool = _Pool(self._make)
            held = self._pools[loop] = pool, self._close_later(loop, pool)
            await anext(held[1])
        return held[0]

    async def _close_later(self, loop: object, pool: _Pool) -> AsyncGenerator[None, None]:
        # An event loop closes its open generators as it ends: the one hook there is for that moment.
        try:
            yield
        finally:
            self._pools.pop(loop, None)
            with anyio.CancelScope(shield=True):
                for client in pool.clients if self._owned else ():
                    await client.close()

    async def aclose(self) -> None:
        if held := self._pools.get(current_token()):
            await held[1].aclose()
