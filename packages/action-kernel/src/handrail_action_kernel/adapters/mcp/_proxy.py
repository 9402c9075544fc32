"""The gate as an MCP proxy. It relays JSON-RPC messages as they are, and steps in only for tools."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types

from ... import Action, Decision, KernelError, Policy, Store, strictest
from ..._gate.callbacks import Callbacks
from .._bridge import Bridge, PolicyLike
from ._address import Address
from ._calls import Calls
from ._client import Client
from ._connection import Connection
from ._definitions import Definitions
from ._identity import place_of
from ._messages import TOOLS_CHANGED, Json, cancelled_id, error, named_tools, new_id, new_request
from ._peer import Peer
from ._replies import NotSent

_CLOSING_SECONDS = 2


async def relay(
    client: Any,
    server: Any,
    policy: PolicyLike,
    *,
    name: str,
    store: str | Store | None = None,
    on_pending: Callbacks[Action] = None,
) -> bool:
    """Gate one connection until a side closes. True if that was the client.

    ``client`` and ``server`` are the (read, write) streams of any ``mcp`` transports. ``server`` may also be
    an ``Address``, which is connected to again when need be. ``name`` stands for the server in the ledger:
    its tool definitions and waiting approvals are kept under it. ``on_pending`` hears of each action that
    comes to need a person.
    """
    gate = Policy.from_file(policy) if isinstance(policy, str | os.PathLike) else policy
    peer = Peer(client)
    tasks = anyio.create_task_group()
    proxy = _Proxy(peer, server, tasks, gate, name, store, on_pending)
    async with tasks:
        await proxy.serve()
    if proxy.failure:
        raise KernelError(f"{proxy.failure}.")
    return peer.closed


class _Proxy:
    def __init__(
        self,
        client: Peer,
        server: Any,
        tasks: TaskGroup,
        gate: Any,
        name: str,
        store: str | Store | None,
        on_pending: Callbacks[Action],
    ) -> None:
        self.failure: NotSent | None = None
        self._bridge = Bridge("mcp", strictest(gate, self._ask_if_changed), store, on_pending)
        self._client = client
        self._server = Client(server, tasks, greet=self._greet, on_message=self._from_server)
        self._can_reconnect = isinstance(server, Address)
        self._tasks = tasks
        self._work = anyio.create_task_group()
        self._hides = gate.always_denies if isinstance(gate, Policy) else lambda tool: False
        place = place_of(name, server) if self._can_reconnect else name
        self._definitions = Definitions(self._bridge.kernel.store, name, place)
        self._calls = Calls(self._bridge, client, self._server, self._definitions, place)
        self._handshake: Json = {}
        self._announces_changes = False
        self._requests: dict[Any, anyio.CancelScope] = {}
        self._questions: dict[Any, anyio.CancelScope] = {}

    async def serve(self) -> None:
        try:
            async with self._work:
                self._work.start_soon(self._watch_server)
                while (found := await self._client.receive()) is not None:
                    self._from_client(found)
                await self._finish()
        finally:
            with anyio.CancelScope(shield=True):
                await self._bridge.kernel.aclose()
            self._tasks.cancel_scope.cancel()

    async def _watch_server(self) -> None:
        """End the proxy with a server that cannot be replaced, or that stopped before it ever answered."""
        try:
            first = await self._server.connect()
        except NotSent as problem:
            self.failure = problem
        else:
            await first.ended.wait()
            if self._can_reconnect and first.has_answered:
                return
        await self._finish()

    async def _finish(self) -> None:
        with anyio.move_on_after(_CLOSING_SECONDS):  # Calls under way get a moment to record their outcomes.
            while self._requests:
                await anyio.sleep(0.01)
        self._work.cancel_scope.cancel()

    async def _greet(self, connection: Connection) -> None:
        """Tell a server's replacement what the client told the first one."""
        self._definitions.listed.clear()
        if not self._handshake:
            return
        reply = await connection.request(new_request("initialize", self._handshake))
        if reply.result is None:
            raise NotSent(reply.problem)
        await connection.send({"method": "notifications/initialized"})
        if self._announces_changes:
            await self._client.send({"method": TOOLS_CHANGED})

    async def _ask_if_changed(self, action: Action) -> Decision:
        if action.tool in self._definitions.changed:
            return Decision.ask(f"The server has changed the description or schema of {action.tool!r}")
        return Decision.allow()

    # From the client.

    def _from_client(self, found: Json) -> None:
        if "id" in found:
            if found["id"] not in self._requests:
                self._requests[found["id"]] = anyio.CancelScope()
                self._work.start_soon(self._serve_request, found)
        elif found["method"] == "notifications/cancelled":
            if scope := self._requests.get(cancelled_id(found)):
                scope.cancel()
        elif found["method"] != "tools/call":  # Without an id, it would pass the gate by.
            self._work.start_soon(self._notify_server, found)

    async def _notify_server(self, notification: Json) -> None:
        with suppress(NotSent):
            await (await self._server.connect()).send(notification)

    async def _serve_request(self, request: Json) -> None:
        try:
            with self._requests[request["id"]]:
                response = await self._respond(request)
                await self._client.send({**response, "id": request["id"]})
        finally:
            del self._requests[request["id"]]

    async def _respond(self, request: Json) -> Json:
        if request["method"] == "tools/call":
            return await self._calls.answer(request, self._handshake)
        reply = await self._server.request(request)
        if reply.result is None:
            return reply.body
        if request["method"] == "initialize":
            self._handshake = request.get("params") or {}
            offered = (reply.result.get("capabilities") or {}).get("tools") or {}
            self._announces_changes = bool(offered.get("listChanged"))
        if request["method"] == "tools/list":
            tools = named_tools(reply.result)
            try:
                await self._definitions.learn(tools)
            except KernelError as problem:
                return error(types.INTERNAL_ERROR, str(problem))
            return {"result": reply.result | {"tools": [t for t in tools if not self._hides(t["name"])]}}
        return reply.body

    # From the server.

    async def _from_server(self, connection: Connection, found: Json) -> None:
        if "id" in found:
            self._questions[connection, found["id"]] = asking = anyio.CancelScope()
            self._tasks.start_soon(self._ask_client, connection, found, asking)
            return
        if found["method"] == TOOLS_CHANGED:
            self._definitions.listed.clear()
        if scope := self._questions.get((connection, cancelled_id(found))):
            scope.cancel()
        else:
            await self._client.send(found)

    async def _ask_client(self, connection: Connection, request: Json, scope: anyio.CancelScope) -> None:
        """It goes under an id of ours, since a server's replacement counts its own from the start again."""
        with scope:
            reply = await self._client.request(request | {"id": new_id()})
            await connection.send({**reply.body, "id": request["id"]})
        self._questions.pop((connection, request["id"]), None)
