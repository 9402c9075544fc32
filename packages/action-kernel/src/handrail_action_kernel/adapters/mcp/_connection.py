"""One server process or HTTP session, from its start until it dies, hangs or is no longer needed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio

from ._messages import Json, new_request
from ._peer import Peer
from ._replies import NotSent, Reply

Greet = Callable[["Connection"], Awaitable[None]]
"""Makes a new connection ready for calls, or raises ``NotSent``."""
OnMessage = Callable[["Connection", Json], Awaitable[None]]
"""Takes each of the server's requests and notifications. Nothing more is read until it returns."""

START_SECONDS = 60
_MAX_ABANDONED = 3


class Connection(Peer):
    def __init__(self) -> None:
        super().__init__()
        self.started = anyio.Event()
        """Set when it is ready for calls, or has failed to start."""
        self.ended = anyio.Event()
        self.failure: str | None = None
        """Why it did not start."""
        self.has_answered = False
        self._retired = False
        self._life = anyio.CancelScope()
        self._heard = anyio.Event()
        self._pinged_at: float | None = None
        self._abandoned = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    async def run(
        self, transport: AbstractAsyncContextManager[Any], greet: Greet, on_message: OnMessage
    ) -> None:
        """Keep the connection until it ends. What goes wrong with it is not raised."""
        cause = "the connection closed"
        try:
            with self._life:
                self._life.deadline = anyio.current_time() + START_SECONDS
                async with transport as (self._read, self._write), anyio.create_task_group() as tasks:
                    tasks.start_soon(self._greet, greet)
                    while (found := await self.receive()) is not None:
                        await on_message(self, found)
            if self._life.cancelled_caught:
                cause = f"no answer came in {START_SECONDS} s"
        except Exception as error:
            cause = _first_cause(error)
        finally:
            self.close()
            if not self.started.is_set():
                self.failure = cause
                self.started.set()
            self.ended.set()

    async def is_usable(self, patience: float) -> bool:
        """Whether to send it a call. After a call was given up, it has ``patience`` seconds to show life."""
        if self._pinged_at is not None and not self._heard.is_set():
            with anyio.CancelScope(deadline=self._pinged_at + patience):
                await self._heard.wait()
            if not self._heard.is_set():
                return False
        return not (self.closed or self._retired or self._abandoned >= _MAX_ABANDONED)

    def retire(self) -> None:
        """End the connection, as soon as the requests that are under way have ended."""
        self._retired = True
        if not self.is_busy:
            self.close()
            self._life.cancel()

    async def request(self, body: Json, schema: Any = None) -> Reply:
        try:
            reply = await super().request(body, schema)
        finally:
            if self._retired:
                self.retire()
        if body["method"] == "tools/call":
            self._abandoned = 0
        return reply

    def settle(self, request_id: Any, reply: Reply) -> None:
        self.has_answered = True
        self._heard.set()
        super().settle(request_id, reply)

    async def _greet(self, greet: Greet) -> None:
        await greet(self)
        self._life.deadline = float("inf")
        self.started.set()

    async def _abandon(self, body: Json) -> None:
        if body["method"] == "tools/call":
            self._abandoned += 1  # A server can answer pings while all its workers are stuck.
        if self._pinged_at is None or self._heard.is_set():
            self._pinged_at, self._heard = anyio.current_time(), anyio.Event()
        await super()._abandon(body)
        await self.send(new_request("ping", {}))  # An error for an answer shows life too.


def _first_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, NotSent):
        return str(error)
    return f"{type(error).__name__} {error}".strip().splitlines()[0]
