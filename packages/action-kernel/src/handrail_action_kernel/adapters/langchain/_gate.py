"""The middleware, and a call's result on its way to the ledger and back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command

from ..._actions.action import Action
from ..._base.blocking import CallerThread
from ..._base.threads import result_of
from ..._gate.callbacks import Callbacks
from ..._ledger.ledger import Ledger, StoreLike
from ..._store.errors import PrunedError
from .._arguments import to_json
from .._bridge import Bridge, HostTool, PolicyLike
from .._call import Outcome
from .._errors import reported_error
from .._words import PRUNED, TWIN, message
from ._calls import describe, has_earlier_twin, task_of
from ._interrupts import Interrupts, asked_in_format_1
from ._tools import OneRun, Prepared

Result = ToolMessage | Command[Any]


class HandrailGate(AgentMiddleware[Any, Any]):
    """Sends every tool call of an agent through a policy and the ledger. List it last.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    ``on_pending`` hears of each action that comes to need a person.
    """

    def __init__(
        self, policy: PolicyLike, *, store: StoreLike = None, on_pending: Callbacks[Action] = None
    ) -> None:
        super().__init__()
        self._bridge = Bridge("langchain", policy, store, on_pending)
        self.ledger: Ledger = self._bridge.kernel
        """Where to list, approve and wait for this gate's actions."""

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        """Gate one call. Pass it to a ``ToolNode`` in a graph of your own."""
        thread = CallerThread()
        return thread.wait_for(
            self.awrap_tool_call(request, lambda held: result_of(thread.start(_in_context(handler, held))))
        )

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        """``wrap_tool_call``, for a graph that is invoked with ``await``."""
        if has_earlier_twin(request):
            return _answer(request, content=TWIN)
        run = OneRun()

        async def execute(prepared: Prepared) -> Result | ParentCommand:
            try:
                return await handler(run.request(request, prepared))
            except ParentCommand as jump:  # The tool has finished, and hands control to the parent graph.
                return jump

        tool = HostTool(
            execute=execute, record=partial(_record, run), refusals=(ToolException,), pauses=(GraphBubbleUp,)
        )
        try:
            outcome = await self._until_answered(request, tool)
        except PrunedError:
            return _answer(request, content=PRUNED, status="error")
        if outcome.error:
            raise outcome.error
        if outcome.ran and outcome.action.phase != "unknown":
            result = _noted(outcome.value, outcome.note, request)
        else:
            result = _replay(outcome, request)
        if isinstance(result, ParentCommand):
            raise result
        return result  # type: ignore[no-any-return]

    async def _until_answered(self, request: ToolCallRequest, tool: HostTool) -> Outcome:
        """Run the call, and interrupt the graph for as long as it needs a person."""
        bridge, store, task = self._bridge, self.ledger.store, task_of(request)
        call = await bridge.identify(describe(request, format_1=await asked_in_format_1(store, task)))
        interrupts = await Interrupts.load(store, call, request.tool_call["id"], task)
        call = await interrupts.as_edited(bridge)
        while True:
            approver = None
            if waited := await interrupts.outstanding(bridge):
                answer = await interrupts.take(waited)
                by = answer.get("approver_id") or bridge.unnamed
                if answer.get("type") == "edit":
                    call = replace(call, inputs=answer["edited_action"]["args"])
                    await bridge.decide(call)
                await interrupts.close(answer)
                if answer.get("type") == "approve":
                    approver = by
                elif answer.get("type") == "reject":
                    await bridge.refuse(call.id, by, answer.get("message"))
            outcome = await bridge.run(call, tool, approved_by=approver)
            if outcome.action.phase != "pending_approval":
                return replace(outcome, edited=interrupts.edited)
            await interrupts.open()


def _in_context(
    handler: Callable[[ToolCallRequest], Result], request: ToolCallRequest
) -> Callable[[], Result]:
    """So that a sub-agent inside the tool knows the call that it is inside."""
    return partial(copy_context().run, handler, request)


def _record(run: OneRun, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise run.error or reported_error(result.text)
        return {"content": to_json(result.content), "artifact": to_json(result.artifact)}
    jump = isinstance(result, ParentCommand)
    try:
        kind, data = JsonPlusSerializer().dumps_typed(result.args[0] if jump else result)
    except TypeError:
        return {"content": str(result)}
    return {"command": data.hex(), "encoding": kind, "parent": jump}


def _answer(request: ToolCallRequest, **fields: Any) -> ToolMessage:
    return ToolMessage(tool_call_id=request.tool_call["id"], name=request.tool_call["name"], **fields)


def _replay(outcome: Outcome, request: ToolCallRequest) -> Any:
    action = outcome.action
    if not (action.has_result and action.observation):
        status = "success" if action.phase == "completed" else "error"
        return _answer(request, content=message(action), status=status)
    payload = action.observation.payload
    if "command" not in payload:
        return _noted(_answer(request, **payload), outcome.note, request)
    command = JsonPlusSerializer().loads_typed((payload["encoding"], bytes.fromhex(payload["command"])))
    return _noted(ParentCommand(command) if payload["parent"] else command, outcome.note, request)


def _noted(result: Any, note: str, request: ToolCallRequest) -> Any:
    """The result with ``note`` in the message that answers the call, wherever that is."""
    if not note:
        return result
    if isinstance(result, ToolMessage) and result.tool_call_id == request.tool_call["id"]:
        content = result.content
        noted = (
            f"{note}\n{content}" if isinstance(content, str) else [{"type": "text", "text": note}, *content]
        )
        return result.model_copy(update={"content": noted})
    if isinstance(result, ParentCommand):
        return ParentCommand(_noted(result.args[0], note, request))
    if isinstance(result, Command):
        return replace(result, update=_noted(result.update, note, request))
    if isinstance(result, dict):
        return {name: _noted(value, note, request) for name, value in result.items()}
    return [_noted(item, note, request) for item in result] if isinstance(result, list) else result
