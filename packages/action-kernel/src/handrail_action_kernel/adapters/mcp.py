"""The gate as an MCP proxy. It relays JSON-RPC messages as they are, and steps in only for tools."""

from __future__ import annotations

import json
import logging
import uuid
from contextlib import suppress
from typing import Any

import anyio
from mcp import types
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from .. import (
    Action,
    Decision,
    KernelError,
    OutcomeUnknown,
    Policy,
    Store,
    ToolError,
    ToolSuspended,
    printable,
    strictest,
)
from ._bridge import Bridge, Call, Gate, Outcome, digest, local_user, may_answer, message, question, recorded

__all__ = ["relay"]

log = logging.getLogger(__name__)

Json = dict[str, Any]

_PINS = "mcp-tool"
_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")
_CALL_ID = "handrail/callId"
_ANSWER = "handrail_approval"
_OURS = "handrail-"
_MAX_PAGES = 1000
_LIST_SECONDS = 60


async def relay(
    client: Any, server: Any, policy: Gate, *, name: str, store: str | Store | None = None
) -> bool:
    """Gate one connection until a side closes. True if that was the client.

    ``client`` and ``server`` are the (read, write) streams of any ``mcp`` transports. ``name`` stands for the
    server in the ledger: its tool definitions and waiting approvals are kept under it.
    """
    gate = policy if callable(policy) else Policy.from_file(policy)
    proxy = _Proxy(_Peer(*client), _Peer(*server), gate, name, store)
    try:
        return await proxy.serve()
    finally:
        with anyio.CancelScope(shield=True):
            await proxy.bridge.kernel.aclose()


class _Peer:
    """One side of the proxy, and the requests that we wait for it to answer."""

    def __init__(self, read: Any, write: Any) -> None:
        self._read, self._write = read, write
        self._waiting: dict[Any, tuple[anyio.Event, Json]] = {}
        self.closed = False

    async def receive(self) -> Json | None:
        """The next message that is not an answer to us, or None once the peer has gone."""
        with suppress(anyio.EndOfStream, anyio.ClosedResourceError):
            while True:
                item = await self._read.receive()
                if isinstance(item, Exception):
                    log.warning("Dropped a line that is not JSON-RPC (%s).", type(item).__name__)
                    continue
                found: Json = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
                if "method" not in found and found.get("id") in self._waiting:
                    answered, reply = self._waiting[found["id"]]
                    reply.update(found)
                    answered.set()
                elif "method" in found or not str(found.get("id")).startswith(_OURS):
                    return found
        self.closed = True
        for answered, _ in self._waiting.values():
            answered.set()
        return None

    async def send(self, body: Json, headers: dict[str, str] | None = None) -> None:
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **body})
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._write.send(SessionMessage(parsed, ClientMessageMetadata(headers=headers)))

    async def request(self, body: Json, headers: dict[str, str] | None = None) -> Json:
        """The whole response, which is an error if the peer goes away first."""
        answered, reply = self._waiting[body["id"]] = anyio.Event(), dict[str, Any]()
        try:
            if not self.closed:
                await self.send(body, headers)
                await answered.wait()
        finally:
            self._waiting.pop(body["id"], None)
        return reply or {"error": {"code": types.CONNECTION_CLOSED, "message": "The connection closed"}}


class _Proxy:
    def __init__(self, client: _Peer, server: _Peer, gate: Any, name: str, store: str | Store | None) -> None:
        self.bridge = Bridge("mcp", strictest(gate, self._ask_if_changed), store)
        self._client, self._server, self._name = client, server, name
        self._hides = gate.always_denies if isinstance(gate, Policy) else lambda tool: False
        self._handshake: Json = {}
        self._version: str | None = None
        self._methods: dict[Any, str] = {}
        self._calls: dict[Any, anyio.CancelScope] = {}
        self._tools: dict[str, Json] = {}
        self._changed: set[str] = set()

    async def serve(self) -> bool:
        async def from_server() -> None:
            while (found := await self._server.receive()) is not None:
                await self._client.send(await self._inspect(found))
            await finish()

        async def finish() -> None:
            with anyio.move_on_after(2):  # Calls under way get a moment to record their outcomes.
                while self._calls:
                    await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(from_server)
            while (found := await self._client.receive()) is not None:
                method, params = found.get("method"), found.get("params") or {}
                if method == "tools/call":
                    if "id" in found and found["id"] not in self._calls:
                        self._calls[found["id"]] = scope = anyio.CancelScope()
                        tasks.start_soon(self._serve_call, found, scope)
                    continue
                if method == "initialize":
                    self._handshake, self._version = params, None
                if method in ("initialize", "tools/list") and "id" in found:
                    self._methods[found["id"]] = method
                if method == "notifications/cancelled" and isinstance(params.get("requestId"), str | int):
                    self._calls.get(params["requestId"], anyio.CancelScope()).cancel()
                await self._server.send(found, self._headers(found))
            await finish()
        return self._client.closed

    async def _inspect(self, found: Json) -> Json:
        """A message from the server, as the client is to get it."""
        if found.get("method") == "notifications/tools/list_changed":
            self._tools.clear()
        method = None if "method" in found else self._methods.pop(found.get("id"), None)
        result = found.get("result", {})
        if method == "initialize":
            self._version = result.get("protocolVersion")
        if method == "tools/list" and "tools" in result:
            try:
                result["tools"] = [t for t in await self._learn(result) if not self._hides(t["name"])]
            except KernelError as error:
                return {"id": found["id"], "error": {"code": types.INTERNAL_ERROR, "message": str(error)}}
        return found

    def _headers(self, body: Json) -> dict[str, str]:
        """What an HTTP server expects beside a message. Other transports ignore it."""
        params = body.get("params") or {}
        version = _meta(params).get(types.PROTOCOL_VERSION_META_KEY)
        if not isinstance(version, str):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: body["method"]}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(body["method"])), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if body["method"] == "tools/call":
                mirrored = inbound.x_mcp_header_map(self._tools.get(name, {}).get("inputSchema"))
                headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers

    # Tool definitions: the first one seen is kept, and another makes the tool ask until a call is approved.

    async def _learn(self, listing: Json) -> list[Json]:
        store, listed = self.bridge.kernel.store, listing.get("tools") or ()
        tools = [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
        for tool in tools:
            name, now = tool["name"], _pinned(tool)
            if name in self._tools and _pinned(self._tools[name]) == now:
                continue
            pin = await store.get(_PINS, digest(self._name, name))
            if pin is None:
                await self._pin(tool)
            if pin is None or pin.value == now:
                self._changed.discard(name)
            else:
                self._changed.add(name)
                parts = ", ".join(key for key in _PINNED if pin.value.get(key) != now[key])
                log.warning("The server changed its tool %s (%s), which now asks.", printable(name), parts)
                change = {"tool": name, "before": pin.value, "after": now}
                await store.append(
                    f"mcp/{self._name}", [("tool_changed", change)], expected_seq=None, by="mcp"
                )
            self._tools[name] = tool
        return tools

    async def _pin(self, tool: Json) -> None:
        key = digest(self._name, tool["name"])
        await self.bridge.kernel.store.put(_PINS, key, _pinned(tool), expected_version=None, durable=False)

    async def _definition(self, name: str, params: Json) -> Json:
        envelope = {k: v for k, v in _meta(params).items() if k.startswith("io.modelcontextprotocol/")}
        page: Json = {"_meta": envelope} if envelope else {}
        with anyio.move_on_after(_LIST_SECONDS):
            for _ in range(_MAX_PAGES):
                if name in self._tools:
                    return self._tools[name]
                body = {"id": _new_id(), "method": "tools/list", "params": page}
                listing = (await self._server.request(body, self._headers(body))).get("result")
                if listing is None:
                    break
                await self._learn(listing)
                if not listing.get("nextCursor"):
                    return self._tools.get(name, {})
                page = page | {"cursor": listing["nextCursor"]}
        raise KernelError("The server did not list its tools, so the call cannot be checked against them.")

    async def _ask_if_changed(self, action: Action) -> Decision:
        if action.tool in self._changed:
            return Decision.ask(f"The server has changed the description or schema of {action.tool!r}")
        return Decision.allow()

    # Calls.

    async def _serve_call(self, request: Json, scope: anyio.CancelScope) -> None:
        params = request.get("params") or {}
        try:
            with scope:
                try:
                    reply = await self._call(request["id"], params)
                except Exception as error:  # One malformed message must not end the connection.
                    reply = _text(params, f"The gate failed: {error}")
                await self._client.send({**reply, "id": request["id"]})
        finally:
            del self._calls[request["id"]]

    async def _call(self, request_id: Any, params: Json) -> Json:
        name = params.get("name")
        if not isinstance(name, str) or not name:
            return {"error": {"code": types.INVALID_PARAMS, "message": "tools/call needs the tool's name"}}
        params, call_id, answer = _unwrap(params)
        tool = await self._definition(name, params)
        client = _meta(params).get(types.CLIENT_INFO_META_KEY) or self._handshake.get("clientInfo") or {}
        call = Call(
            id=f"{self._name}/{call_id}",
            tool=name,
            inputs={} if params.get("arguments") is None else params["arguments"],
            agents=(str(client.get("name") or "mcp-client"),),
            schema=tool.get("inputSchema"),
            description=digest(_pinned(tool)),  # An approval then covers this definition only.
            hints=tool.get("annotations") or {},
            place=self._name,
        )

        async def execute(inputs: Json, changed: bool) -> Json:
            if name in self._changed and self._tools.get(name) is tool:
                await self._pin(tool)
                self._changed.discard(name)
            edited = params | {"arguments": inputs} if changed else params
            body = {"id": request_id, "method": "tools/call", "params": edited}
            return await self._server.request(body, self._headers(body))

        outcome = await self._run(call, execute, answer)
        action = outcome.action
        if action.phase == "pending_approval" and answer is None and self._can_elicit(params, action):
            form = {"message": question(action), "requestedSchema": {"type": "object", "properties": {}}}
            ask = {"method": "elicitation/create", "params": form}
            if _is_stateless(params):
                asks = {"resultType": "input_required", "inputRequests": {_ANSWER: ask}}
                return {"result": asks | {"requestState": _wrap(call_id, params.get("requestState"))}}
            outcome = await self._run(call, execute, await self._elicit(ask, action))
        if outcome.ran and outcome.action.phase != "unknown":
            if (result := outcome.value.get("result", {})).get("resultType") == "input_required":
                result["requestState"] = _wrap(call_id, result.get("requestState"))
            return dict(outcome.value)
        if outcome.action.phase == "completed":
            return {"result": recorded(outcome.action)}
        return _text(params, message(outcome.action))

    async def _run(self, call: Call, execute: Any, answer: Json | None) -> Outcome:
        choice = answer.get("action") if answer else None
        if choice == "decline":
            await self.bridge.refuse(call.id, local_user(), None)
        approver = local_user() if choice == "accept" else None
        return await self.bridge.run(call, execute, _record, approved_by=approver)

    def _can_elicit(self, params: Json, action: Action) -> bool:
        able = (
            _meta(params).get(types.CLIENT_CAPABILITIES_META_KEY) or self._handshake.get("capabilities") or {}
        )
        modes = able.get("elicitation")
        return isinstance(modes, dict) and (not modes or "form" in modes) and may_answer(action)

    async def _elicit(self, ask: Json, action: Action) -> Json:
        """The client's answer, or {} as soon as the ledger has one."""
        ask_id, reply = _new_id(), None

        async def watch_ledger() -> None:
            with suppress(KernelError):
                while (await self.bridge.kernel.get(action.id)).phase == "pending_approval":
                    await anyio.sleep(0.25)
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_ledger)
                reply = await self._client.request({"id": ask_id, **ask})
                tasks.cancel_scope.cancel()
        finally:
            if reply is None:
                with anyio.move_on_after(1, shield=True):
                    await self._client.send(
                        {"method": "notifications/cancelled", "params": {"requestId": ask_id}}
                    )
        return dict((reply or {}).get("result", {}))


def _record(reply: Json) -> Json:
    if error := reply.get("error"):
        # The HTTP transport reports a lost or unreadable response with these two codes.
        lost = error["code"] in (types.CONNECTION_CLOSED, types.PARSE_ERROR)
        raise (OutcomeUnknown if lost else ToolError)(error["message"])
    result: Json = reply["result"]
    if result.get("resultType") == "input_required":
        raise ToolSuspended("The server needs more input from the client.")
    if result.get("isError"):
        raise ToolError("\n".join(str(block.get("text", "")) for block in result.get("content") or ()))
    return result


def _wrap(call_id: str, server_state: Any) -> str:
    """The state that brings a request's next round back to the same action."""
    return _OURS + json.dumps([call_id, server_state])


def _unwrap(params: Json) -> tuple[Json, str, Json | None]:
    """The parameters as the server is to get them, the call's id, and the client's answer to our question."""
    params = dict(params)
    call_id = _meta(params).get(_CALL_ID) or uuid.uuid4().hex
    if isinstance(state := params.get("requestState"), str) and state.startswith(_OURS):
        with suppress(ValueError, TypeError):
            call_id, params["requestState"] = json.loads(state.removeprefix(_OURS))
            if params["requestState"] is None:
                del params["requestState"]
    answers = params.get("inputResponses")
    answer = (
        params.pop("inputResponses")[_ANSWER] if isinstance(answers, dict) and _ANSWER in answers else None
    )
    return params, str(call_id), answer if isinstance(answer, dict) else None


def _meta(params: Json) -> Json:
    meta = params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def _is_stateless(params: Json) -> bool:
    """From 2026-07-28, each request carries its version, and a server asks by answering "input_required"."""
    return types.PROTOCOL_VERSION_META_KEY in _meta(params)


def _pinned(tool: Json) -> Json:
    return {key: tool.get(key) for key in _PINNED}


def _new_id() -> str:
    return _OURS + uuid.uuid4().hex


def _text(params: Json, text: str) -> Json:
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return {"result": result | {"resultType": "complete"} if _is_stateless(params) else result}
