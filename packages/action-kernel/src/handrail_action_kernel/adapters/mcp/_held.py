"""Questions from a server with a handshake, which asks in the middle of a call and waits.

The call is held open, and its caller sees what a stateless server would give: a result that says
"input_required", with a state that leads back to the call.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from mcp import types

from ._connection import Connection
from ._messages import OURS, Json, error, new_id
from ._replies import Reply

HOLD_SECONDS = 3600
_QUESTION = "question"


@dataclass
class _Call:
    state: str = field(default_factory=lambda: new_id() + "-held")
    life: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    news: deque[Reply] = field(default_factory=deque)
    has_news: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(0))
    is_open: bool = True
    question: tuple[Connection, str | int] | None = None
    """Where the answer goes, while the server waits for one."""

    def tell(self, reply: Reply) -> None:
        self.news.append(reply)
        self.has_news.release()


def is_held(state: object) -> bool:
    return isinstance(state, str) and state.startswith(OURS) and state.endswith("-held")


class HeldCalls:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._calls: dict[str, _Call] = {}

    async def start(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """The call's reply, or its first question."""
        call = _Call()
        self._calls[call.state] = call
        self._tasks.start_soon(self._hold, call, send)
        return await self._next(call)

    async def answer(self, state: str, responses: Json) -> Reply:
        """The call's reply, or its next question."""
        call = self._calls.get(state)
        if call is None:
            return Reply.failure("lost", "the call that asked was cut off before the answer came")
        call.life.deadline = math.inf
        if call.question:
            (connection, request_id), call.question = call.question, None
            await connection.send({"id": request_id, "result": responses[_QUESTION]})
        return await self._next(call)

    async def ask(self, connection: Connection, request: Json) -> None:
        """Pass on a question. It does not name its call, so with several it could reach the wrong user."""
        running = [call for call in self._calls.values() if call.is_open and not call.question]
        if len(running) != 1:
            refusal = error(types.INVALID_REQUEST, "The client cannot tell which call asks. Call again.")
            await connection.send({"id": request["id"], **refusal})
            return
        (call,) = running
        call.question = connection, request["id"]
        call.life.deadline = anyio.current_time() + HOLD_SECONDS
        asks = {_QUESTION: {"method": request["method"], "params": request.get("params") or {}}}
        result = {"resultType": "input_required", "inputRequests": asks, "requestState": call.state}
        call.tell(Reply({"result": result}))

    def withdraw(self, connection: Connection, request_id: str | int) -> None:
        """Note that the server waits no longer for an answer."""
        for call in self._calls.values():
            if call.question == (connection, request_id):
                call.question = None

    async def _hold(self, call: _Call, send: Callable[[], Awaitable[Reply]]) -> None:
        try:
            with call.life:
                try:
                    call.tell(await send())
                except Exception as problem:  # It must not end the tasks that other calls share.
                    call.tell(Reply.failure("lost", f"the call broke off ({type(problem).__name__})"))
                call.is_open, call.question = False, None
                await anyio.sleep_forever()  # Until its caller has taken the reply.
        finally:
            call.tell(Reply.failure("lost", "the connection closed"))
            del self._calls[call.state]

    async def _next(self, call: _Call) -> Reply:
        goes_on = False
        try:
            await call.has_news.acquire()
            reply = call.news.popleft()
            goes_on = (reply.result or {}).get("requestState") == call.state
            return reply
        finally:
            if not goes_on:
                call.life.cancel()
