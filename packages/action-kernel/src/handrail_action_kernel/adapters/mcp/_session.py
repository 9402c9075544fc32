"""A server as its own client sees it: the handshake, its instructions and its present tools."""

from __future__ import annotations

import math
from importlib.metadata import version

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from ._address import Address
from ._client import PATIENCE_SECONDS, Client
from ._connection import START_SECONDS, Connection
from ._held import HeldCalls, is_held
from ._messages import TOOLS_CHANGED, Json, cancelled_id, error, new_request
from ._replies import NotSent, Reply

_DISCOVER_SECONDS = 10
_RECONNECT_SECONDS = 10
_SHARE_TO_CONNECT = 0.75
_HTTP_LIST_SECONDS = 60
"""How long an HTTP server's list holds, as it may have no stream on which to announce a change."""


class Session:
    """It connects on first use, and ends when ``tasks`` is cancelled. Callers give a call ``timeout``."""

    def __init__(self, address: Address, tasks: TaskGroup, *, timeout: float | None = None) -> None:
        # What is left of a call's time must not run out before it is sent, or it would count as unknown.
        self._connect_seconds = (timeout or math.inf) * _SHARE_TO_CONNECT
        self.instructions = ""
        self._address = address
        self._tasks = tasks
        self._client = Client(address, tasks, greet=self._greet, on_message=self._hear, timeout=timeout)
        self._info = {"name": "handrail", "version": version("handrail-action-kernel")}
        self._capabilities: Json = {"elicitation": {}}
        self._held = HeldCalls(tasks)
        self._envelope: Json = {}
        self._tries_discovery = True
        self._offers_tools = True
        self._tools: dict[str, Json] = {}
        self._listed_until = -math.inf
        self._changes = 0
        self._listing = anyio.Lock()

    async def connect(self) -> None:
        """Wait until the server is ready for a call, or raise ``NotSent``."""
        tried_discovery = self._tries_discovery
        try:
            await self._client.connect()
        except NotSent:
            if tried_discovery == self._tries_discovery:
                raise
            await self._client.connect()

    async def tools(self) -> dict[str, Json]:
        """The definitions by name, listed again if they may have changed."""
        with anyio.move_on_after(_RECONNECT_SECONDS if self._tools else None) as waiting:
            await self.connect()
        if waiting.cancelled_caught:
            raise NotSent("it is still starting")
        async with self._listing:
            if anyio.current_time() >= self._listed_until:
                await self._list()
        return self._tools

    async def call(self, name: str, arguments: Json, more: Json) -> Reply:
        """What came of a call. In either era, a server's question is a result that says "input_required".

        ``more`` then takes its ``requestState`` and the ``inputResponses`` to the next round.
        """
        if is_held(more.get("requestState")):
            return await self._held.answer(more["requestState"], more["inputResponses"])
        deadline = anyio.current_time() + self._connect_seconds

        async def connect_in_time() -> None:
            with anyio.CancelScope(deadline=deadline):
                return await self.connect()
            raise NotSent("the server was not ready in time")

        try:
            await connect_in_time()
        except NotSent as problem:
            return Reply.failure("refused", str(problem))
        body = new_request("tools/call", {"name": name, "arguments": arguments, **more, **self._envelope})
        schema = self._tools.get(name, {}).get("inputSchema")
        reply = await self._held.start(
            lambda: self._client.request(body, schema, before_resend=connect_in_time)
        )
        if reply.needs_handshake and self._envelope and self._tries_discovery:
            self._tries_discovery = False
            self._client.reconnect()
        return reply

    async def _list(self) -> None:
        changes = self._changes
        seconds = START_SECONDS if self._offers_tools and not self._tools else PATIENCE_SECONDS
        try:
            with anyio.fail_after(seconds):
                tools, lifetime = await self._client.list_tools(self._envelope)
        except (NotSent, TimeoutError) as problem:
            if self._tools and changes == self._changes:  # Or each caller in turn would wait as long.
                self._listed_until = anyio.current_time() + PATIENCE_SECONDS
            if self._offers_tools or self._tools:
                raise NotSent(str(problem) or f"no list came in {seconds:g} s") from None
            tools, lifetime = [], None
        if lifetime is None:
            lifetime = _HTTP_LIST_SECONDS if self._address.url else math.inf
        self._tools = {tool["name"]: tool for tool in tools}
        if changes == self._changes:
            self._listed_until = anyio.current_time() + lifetime

    def _forget_list(self) -> None:
        self._changes += 1
        self._listed_until = -math.inf

    async def _greet(self, connection: Connection) -> None:
        self._forget_list()
        hello = await self._discover(connection) if self._tries_discovery else None
        if hello is None and connection.closed:
            self._tries_discovery = False  # Some servers exit at any first message but `initialize`.
        if hello is None:
            hello = await self._initialize(connection)
        self.instructions = str(hello.get("instructions") or "")
        self._offers_tools = "tools" in (hello.get("capabilities") or {})

    async def _discover(self, connection: Connection) -> Json | None:
        """What a stateless server says of itself. None from one that wants a handshake."""
        envelope = {
            "_meta": {
                types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
                types.CLIENT_INFO_META_KEY: self._info,
                types.CLIENT_CAPABILITIES_META_KEY: self._capabilities,
            }
        }
        with anyio.move_on_after(_DISCOVER_SECONDS):
            hello = (await connection.request(new_request("server/discover", envelope))).result
            if hello and LATEST_MODERN_VERSION in (hello.get("supportedVersions") or ()):
                self._envelope = envelope
                return hello
        return None

    async def _initialize(self, connection: Connection) -> Json:
        offer = {
            "protocolVersion": LATEST_HANDSHAKE_VERSION,
            "capabilities": self._capabilities,
            "clientInfo": self._info,
        }
        reply = await connection.request(new_request("initialize", offer))
        # A server that was slow to start may have read the discovery that we gave up on.
        if reply.code == types.UNSUPPORTED_PROTOCOL_VERSION and (hello := await self._discover(connection)):
            return hello
        if reply.result is None:
            raise NotSent(reply.problem)
        self._envelope, self._tries_discovery = {}, False
        await connection.send({"method": "notifications/initialized"})
        return reply.result

    async def _hear(self, connection: Connection, found: Json) -> None:
        if found["method"] == TOOLS_CHANGED:
            self._forget_list()
        elif (withdrawn := cancelled_id(found)) is not None:
            self._held.withdraw(connection, withdrawn)
        elif "id" in found and found["method"] == "elicitation/create":
            self._tasks.start_soon(self._held.ask, connection, found)
        elif "id" in found:
            self._tasks.start_soon(self._answer, connection, found)

    async def _answer(self, connection: Connection, request: Json) -> None:
        answer: Json = {"result": {}}
        if request["method"] != "ping":
            answer = error(types.METHOD_NOT_FOUND, f"This client does not offer {request['method']}")
        await connection.send({"id": request["id"], **answer})
