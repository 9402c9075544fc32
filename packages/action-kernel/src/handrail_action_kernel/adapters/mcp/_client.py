"""The way to one server. It replaces a connection that has died, hung or expired."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from anyio.abc import TaskGroup
from mcp import types

from ._address import Address
from ._connection import Connection, Greet, OnMessage
from ._messages import Json, named_tools, new_request
from ._replies import NotSent, Reply

PATIENCE_SECONDS = 5.0
MAX_TOOLS = 10_000
_MAX_PAGES = 1000


class Client:
    """Its connections run in ``tasks``, and end when that is cancelled.

    ``server`` is an address, or a pair of streams, which cannot be replaced. A server that stays silent for
    a few seconds after a request was given up counts as hung. A call's ``timeout`` shortens that wait.
    """

    def __init__(
        self,
        server: Address | tuple[Any, Any],
        tasks: TaskGroup,
        *,
        greet: Greet,
        on_message: OnMessage,
        timeout: float | None = None,
    ) -> None:
        self._server = server
        self._tasks = tasks
        self._greet = greet
        self._on_message = on_message
        self._patience = min(PATIENCE_SECONDS, timeout or PATIENCE_SECONDS)
        self._current: Connection | None = None

    async def connect(self) -> Connection:
        """A connection that is ready for a call, or ``NotSent``. All who wait share one start."""
        old = self._current
        is_spent = old is None or not await self._keeps(old)
        if is_spent and self._current is old:  # Another caller may have replaced it meanwhile.
            self._current = Connection()
            self._tasks.start_soon(self._replace, old, self._current)
        connection = self._current
        assert connection is not None
        await connection.started.wait()
        if connection.failure and isinstance(self._server, Address):
            raise NotSent(self._server.without_url(connection.failure))
        return connection

    def reconnect(self) -> None:
        """Give later requests a new connection."""
        if self._current:
            self._current.retire()

    async def request(
        self, body: Json, schema: Any = None, *, before_resend: Callable[[], Awaitable[None]] | None = None
    ) -> Reply:
        """Send a request. It goes out once more only if a stale connection turned it away unread.

        ``schema`` is that of the tool that it calls. ``before_resend`` may stop it by raising ``NotSent``.
        """
        try:
            reply = await self._request(body, schema)
            if reply.delivery != "stale":
                return reply
            if before_resend:
                await before_resend()
            return await self._request(body, schema)
        except NotSent as error:
            return Reply.failure("refused", str(error))

    async def list_tools(self, params: Json) -> tuple[list[Json], float | None]:
        """Every page of the tools, and for how many seconds the server says that they hold, if it does."""
        tools: list[Json] = []
        for _ in range(_MAX_PAGES):
            reply = await self.request(new_request("tools/list", params))
            if reply.code == types.METHOD_NOT_FOUND:
                return [], None
            if reply.result is None:
                raise NotSent(reply.problem)
            tools += named_tools(reply.result)
            if len(tools) > MAX_TOOLS:
                raise NotSent(f"it lists more than {MAX_TOOLS:,} tools")
            if not reply.result.get("nextCursor"):
                lifetime = reply.result.get("ttlMs")
                return tools, lifetime / 1000 if isinstance(lifetime, int) else None
            params = params | {"cursor": reply.result["nextCursor"]}
        raise NotSent(f"its list of tools has more than {_MAX_PAGES:,} pages")

    async def _keeps(self, connection: Connection) -> bool:
        return not isinstance(self._server, Address) or await connection.is_usable(self._patience)

    async def _request(self, body: Json, schema: Any) -> Reply:
        connection = await self.connect()
        reply = await connection.request(body, schema)
        if reply.delivery == "stale":
            connection.retire()
        return reply

    async def _replace(self, old: Connection | None, new: Connection) -> None:
        if not isinstance(self._server, Address):
            return await new.run(nullcontext(self._server), self._greet, self._on_message)
        if old is not None:
            old.retire()
            if self._server.command and not old.is_busy:
                await old.ended.wait()  # The old process may hold a lock or a port that the new one needs.
        await new.run(self._server.open(new.settle), self._greet, self._on_message)
