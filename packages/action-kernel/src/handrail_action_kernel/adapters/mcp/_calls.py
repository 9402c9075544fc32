"""The proxy's part in ``tools/call``: the gate, the question to a person, and the answer to the client."""

from __future__ import annotations

import json
import uuid
from contextlib import suppress
from typing import Any

import anyio
from mcp import types

from ... import Action, KernelError, ToolSuspended
from ..._store.errors import PrunedError
from .._bridge import Bridge, HostTool
from .._call import Call, Outcome, digest
from .._errors import reported_error
from .._words import PRUNED, local_user, may_answer, message, question
from ._client import Client
from ._connection import START_SECONDS
from ._definitions import Definitions, pinned
from ._messages import OURS, Json, error, is_stateless, meta, new_request
from ._peer import Peer
from ._replies import NotSent, Reply

_CALL_ID = "handrail/callId"
_ANSWER = "handrail_approval"


class Calls:
    def __init__(
        self, bridge: Bridge, client: Peer, server: Client, definitions: Definitions, place: str
    ) -> None:
        self._bridge = bridge
        self._client = client
        self._server = server
        self._definitions = definitions
        self._place = place
        self._session = f"mcp-{uuid.uuid4().hex}"  # A connection is all that MCP shows of a conversation.

    async def answer(self, request: Json, handshake: Json) -> Json:
        """The response to a call. ``handshake`` is what the client said of itself in ``initialize``."""
        params = request.get("params") or {}
        if not isinstance(params.get("name"), str) or not params["name"]:
            return error(types.INVALID_PARAMS, "tools/call needs the tool's name")
        try:
            return await self._answer(request["id"], params, handshake)
        except NotSent as problem:
            return _text(params, f"Not run, as the server did not list its tools: {problem}")
        except PrunedError:
            return _text(params, PRUNED)
        except Exception as problem:  # One malformed message must not end the connection.
            return _text(params, f"The gate failed: {problem}")

    async def _answer(self, request_id: Any, params: Json, handshake: Json) -> Json:
        params, call_id, answer = _unwrap(params)
        tool = await self._definition(params)
        client = meta(params).get(types.CLIENT_INFO_META_KEY) or handshake.get("clientInfo") or {}
        call = Call(
            id=f"{self._place}/{call_id}",
            tool=params["name"],
            inputs={} if params.get("arguments") is None else params["arguments"],
            agents=(str(client.get("name") or "mcp-client"),),
            schema=tool.get("inputSchema"),
            version=digest(pinned(tool)),  # An approval then covers this definition only.
            hints=tool.get("annotations") or {},
            place=self._place,
            session_id=self._session,
        )

        async def execute(inputs: Json) -> Reply:
            is_as_sent = json.dumps(inputs) == json.dumps(call.inputs)
            return await self._send(
                request_id, params if is_as_sent else params | {"arguments": inputs}, tool
            )

        outcome = await self._run(call, execute, answer)
        action = outcome.action
        if action.phase == "pending_approval" and answer is None and _can_elicit(params, handshake, action):
            form = {"message": question(action), "requestedSchema": {"type": "object", "properties": {}}}
            if is_stateless(params):
                ask = {"method": "elicitation/create", "params": form}
                asks = {"resultType": "input_required", "inputRequests": {_ANSWER: ask}}
                return {"result": asks | {"requestState": _wrap(call_id, params.get("requestState"))}}
            outcome = await self._run(call, execute, await self._elicit(form, action))
        return _response(outcome, params, call_id)

    async def _definition(self, params: Json) -> Json:
        await self._server.connect()  # A new connection has listed nothing yet.
        if params["name"] not in self._definitions.listed:
            envelope = {k: v for k, v in meta(params).items() if k.startswith("io.modelcontextprotocol/")}
            try:
                with anyio.fail_after(START_SECONDS):
                    tools, _ = await self._server.list_tools({"_meta": envelope} if envelope else {})
            except TimeoutError:
                raise NotSent(f"no list came in {START_SECONDS} s") from None
            await self._definitions.learn(tools)
        return self._definitions.listed.get(params["name"], {})

    async def _send(self, request_id: Any, params: Json, tool: Json) -> Reply:
        async def check_unchanged() -> None:
            if pinned(await self._definition(params)) != pinned(tool):
                raise NotSent("the server has just changed this tool. Make the call again")

        try:
            await check_unchanged()
        except NotSent as problem:
            return Reply.failure("refused", str(problem))
        if tool and params["name"] in self._definitions.changed:
            await self._definitions.accept(tool)
        body = {"id": request_id, "method": "tools/call", "params": params}
        return await self._server.request(body, tool.get("inputSchema"), before_resend=check_unchanged)

    async def _run(self, call: Call, execute: Any, answer: Json | None) -> Outcome:
        choice = answer.get("action") if answer else None
        if choice == "decline":
            await self._bridge.refuse(call.id, local_user(), None)
        approver = local_user() if choice == "accept" else None
        outcome = await self._bridge.run(
            call, HostTool(execute=execute, record=_record), approved_by=approver
        )
        if outcome.error:
            raise outcome.error
        return outcome

    async def _elicit(self, form: Json, action: Action) -> Json:
        """The client's answer, or {} as soon as the ledger has one."""
        answer: Json = {}

        async def watch_ledger() -> None:
            with suppress(KernelError):
                await self._bridge.kernel.wait(action.id)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch_ledger)
            answer = (await self._client.request(new_request("elicitation/create", form))).result or {}
            tasks.cancel_scope.cancel()
        return answer


def _can_elicit(params: Json, handshake: Json, action: Action) -> bool:
    able = meta(params).get(types.CLIENT_CAPABILITIES_META_KEY) or handshake.get("capabilities") or {}
    modes = able.get("elicitation")
    return isinstance(modes, dict) and (not modes or "form" in modes) and may_answer(action)


def _record(reply: Reply) -> Json:
    result = reply.tool_result()
    if result.get("resultType") == "input_required":
        raise ToolSuspended("The server needs more input from the client.")
    if result.get("isError"):
        blocks = [block for block in result.get("content") or () if isinstance(block, dict)]
        raise reported_error("\n".join(str(block.get("text", "")) for block in blocks))
    return result


def _response(outcome: Outcome, params: Json, call_id: str) -> Json:
    """What the server said, where it said how the call ended. Otherwise what the ledger says."""
    reply: Reply | None = outcome.value
    if reply and outcome.action.phase != "unknown":
        if reply.result is not None and reply.result.get("resultType") == "input_required":
            return {
                "result": reply.result | {"requestState": _wrap(call_id, reply.result.get("requestState"))}
            }
        if reply.delivery == "answered" or reply.code != types.CONNECTION_CLOSED:
            return _noted(reply.body, outcome.note)
    if outcome.action.has_result and outcome.action.observation:
        return _noted({"result": outcome.action.observation.payload}, outcome.note)
    return _text(params, message(outcome.action))


def _noted(body: Json, note: str) -> Json:
    if not note:
        return body
    if "error" in body:
        return body | {"error": body["error"] | {"message": f"{body['error']['message']}\n{note}"}}
    content = [*(body["result"].get("content") or ()), {"type": "text", "text": note}]
    return body | {"result": body["result"] | {"content": content}}


def _wrap(call_id: str, server_state: Any) -> str:
    """The state that brings a request's next round back to the same action."""
    return OURS + json.dumps([call_id, server_state])


def _unwrap(params: Json) -> tuple[Json, str, Json | None]:
    """The parameters as the server is to get them, the call's id, and the client's answer to our question."""
    params = dict(params)
    call_id = meta(params).get(_CALL_ID) or uuid.uuid4().hex
    state = params.get("requestState")
    if isinstance(state, str) and state.startswith(OURS):
        with suppress(ValueError, TypeError):
            call_id, params["requestState"] = json.loads(state.removeprefix(OURS))
            if params["requestState"] is None:
                del params["requestState"]
    answer = None
    if isinstance(params.get("inputResponses"), dict) and _ANSWER in params["inputResponses"]:
        answer = params.pop("inputResponses")[_ANSWER]
    return params, str(call_id), answer if isinstance(answer, dict) else None


def _text(params: Json, text: str) -> Json:
    result: Json = {"content": [{"type": "text", "text": text}], "isError": True}
    if is_stateless(params):
        result["resultType"] = "complete"
    return {"result": result}
