"""The gate as LangChain middleware, which also fits a LangGraph ``ToolNode``."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio.to_thread
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from .. import Action, Store, ToolError
from ._bridge import Bridge, Call, Gate, digest, message, question, recorded, to_json

__all__ = ["HandrailGate"]

Result = ToolMessage | Command[Any]

_HOST_USER = "langchain-user"
_ASKED = "langchain-interrupts"
_ANSWERS = (
    'Resume with {"type": "approve"}, {"type": "reject", "message": ...} or '
    '{"type": "edit", "edited_action": {"args": ...}}, or invoke with None for the answer in the ledger.'
)
_LEDGER_ONLY = "Several calls of this node wait. Answer with handrail-gate, then invoke with None."


class HandrailGate(AgentMiddleware[Any, Any]):
    """Sends every tool call of an agent through a policy and the ledger. List it last.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    """

    def __init__(self, policy: Gate, *, store: str | Store | None = None) -> None:
        super().__init__()
        self._bridge = Bridge("langchain", policy, store)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        # A tool node calls this in a worker thread, where anyio.run would mistake the caller's loop for its
        # own. The tool gets a thread with no event loop, as it would without the gate.
        return asyncio.run(self.awrap_tool_call(request, lambda r: anyio.to_thread.run_sync(handler, r)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        async def execute(inputs: Any, changed: bool) -> Result | ParentCommand:
            try:
                return await handler(request.override(tool_call={**request.tool_call, "args": dict(inputs)}))
            except ParentCommand as jump:  # The tool has finished, and hands control to the parent graph.
                return jump

        call = _describe(request)
        interrupts = await _Interrupts.load(self._bridge.kernel.store, call, _task(request))
        while True:
            call = replace(call, inputs=interrupts.edited) if interrupts.edited is not None else call
            approver = None
            if waited := await interrupts.outstanding(self._bridge):
                answer = await interrupts.take(waited)
                by = answer.get("approver_id") or _HOST_USER
                if answer.get("type") == "edit":
                    continue
                if answer.get("type") == "approve":
                    approver = by
                elif answer.get("type") == "reject":
                    await self._bridge.refuse(call.id, by, answer.get("message"))
            outcome = await self._bridge.run(
                call, execute, _record, approved_by=approver, pauses=(GraphInterrupt,)
            )
            if outcome.action.phase != "pending_approval":
                break
            await interrupts.open()
        result = outcome.value if outcome.ran else _replay(outcome.action, request)
        if isinstance(result, ParentCommand):
            raise result
        return result  # type: ignore[no-any-return]


class _Interrupts:
    """One call's questions. LangGraph runs the node again after each, and replays the answers by position."""

    def __init__(self, store: Store, call: Call, state: dict[str, Any]) -> None:
        self._store, self._call, self._state = store, call, state

    @classmethod
    async def load(cls, store: Store, call: Call, task: str) -> _Interrupts:
        found = await store.get(_ASKED, digest(call.id))
        state: dict[str, Any] = dict(found.value) if found else {"open": False, "edited": None}
        if state.get("task") != task:  # A change to the graph's state makes a new task, with no answers.
            state |= {"task": task, "answered": 0}
        # Answers that have been acted on must reach neither a later question of ours nor one of the tool's.
        for _ in range(state["answered"]):
            with suppress(GraphInterrupt):
                interrupt(None)
        return cls(store, call, state)

    @property
    def edited(self) -> Any:
        return self._state["edited"]

    async def open(self) -> None:
        await self._save(open=True)

    async def outstanding(self, bridge: Bridge) -> Action | None:
        return await bridge.shown(self._call.id) if self._state["open"] else None

    async def take(self, action: Action) -> dict[str, Any]:
        """The answer given in the host, or {} if the ledger has one. With neither, the graph pauses."""
        # LangGraph gives a node's answer to whichever of its calls asks first, which may be the wrong one.
        shared = len(await self._store.records(_ASKED, tag=self._state["task"], limit=2)) > 1
        try:
            value = interrupt(
                {
                    "type": "tool_approval",
                    "name": action.tool,
                    "tool_call_id": self._call.id.split("/", 1)[1],
                    "args": action.shown_inputs,
                    "description": question(action),
                    "handrail_action": action.id,
                    "how_to_answer": _LEDGER_ONLY if shared else _ANSWERS,
                }
            )
        except GraphInterrupt:
            if action.phase == "pending_approval":
                raise
            await self._save(open=False)
            return {}
        answer = {} if shared else _read_answer(value)
        edited = answer["edited_action"]["args"] if answer.get("type") == "edit" else self.edited
        await self._save(answered=self._state["answered"] + 1, open=False, edited=edited)
        return answer

    async def _save(self, **changes: Any) -> None:
        self._state |= changes
        await self._store.put(
            _ASKED,
            digest(self._call.id),
            self._state,
            expected_version=None,
            user_id=self._call.user_id,
            tag=self._state["task"],
        )


def _read_answer(value: Any) -> dict[str, Any]:
    """A decision of LangChain's own review middleware, or a boolean. Anything else is no answer."""
    match value:
        case True | "approve":
            return {"type": "approve"}
        case False | "reject":
            return {"type": "reject"}
        case {"decisions": [one]}:
            return _read_answer(one)
        case {"type": "approve" | "reject"} | {"type": "edit", "edited_action": {"args": dict()}}:
            return dict(value)
    return {}


def _task(request: ToolCallRequest) -> str:
    settings = request.runtime.config.get("configurable", {})
    return digest(str(settings.get("thread_id")), settings.get("checkpoint_ns"))


def _describe(request: ToolCallRequest) -> Call:
    config, tool, call_id = request.runtime.config, request.tool, request.tool_call["id"]
    settings = config.get("configurable", {})
    state = request.state
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    # A checkpoint keeps the id of the message that made the call, so a replay or a fork meets the same one.
    reply = next(
        (
            m.id
            for m in reversed(messages if isinstance(messages, list) else [])
            if isinstance(m, AIMessage) and any(c["id"] == call_id for c in m.tool_calls)
        ),
        None,
    )
    run = reply or settings.get("checkpoint_ns") or uuid.uuid4().hex
    schema = tool.tool_call_schema if tool and tool.args_schema else None
    if isinstance(schema, type) and not issubclass(schema, BaseModel):
        schema = None
    user = settings.get("user_id")
    return Call(
        id=f"{digest(str(settings.get('thread_id')), run)}/{call_id}",
        tool=request.tool_call["name"],
        inputs=request.tool_call["args"],
        agents=(config.get("metadata", {}).get("lc_agent_name") or "agent",),
        user_id=None if user is None else str(user),
        schema=schema,
    )


def _record(result: Any) -> Any:
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise ToolError(result.text)
        return {"content": to_json(result.content), "artifact": to_json(result.artifact)}
    jump = isinstance(result, ParentCommand)
    try:
        kind, data = JsonPlusSerializer().dumps_typed(result.args[0] if jump else result)
    except TypeError:
        return {"content": str(result)}
    return {"command": data.hex(), "encoding": kind, "parent": jump}


def _replay(action: Action, request: ToolCallRequest) -> Any:
    names: dict[str, Any] = {"tool_call_id": request.tool_call["id"], "name": request.tool_call["name"]}
    if action.phase != "completed":
        return ToolMessage(message(action), status="error", **names)
    payload = recorded(action) or {"content": message(action)}
    if "command" not in payload:
        return ToolMessage(**payload, **names)
    command = JsonPlusSerializer().loads_typed((payload["encoding"], bytes.fromhex(payload["command"])))
    return ParentCommand(command) if payload["parent"] else command
