"""The gate for the OpenAI Agents SDK."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    UserError,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments

from .. import Action, KernelError, Store, ToolSuspended
from ._bridge import Bridge, Call, Gate, message, recorded, to_json

__all__ = ["HandrailGate"]

AgentT = TypeVar("AgentT", bound=Agent[Any])
FromContext = Callable[[Any], str | None]

_HOST_USER = "openai-agents-user"


class HandrailGate:
    """Sends every tool call of an agent through a policy and the ledger.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses. ``user_id``
    and ``run_id`` read those from the run's ``context``. ``ungated`` names tools that are no function tools,
    which the gate cannot see, and that may run all the same.
    """

    def __init__(
        self,
        policy: Gate,
        *,
        store: str | Store | None = None,
        user_id: FromContext | None = None,
        run_id: FromContext | None = None,
        ungated: Collection[str] = (),
    ) -> None:
        self._bridge = Bridge("openai-agents", policy, store)
        self._user_id = user_id or (lambda context: None)
        self._run_id = run_id or (lambda context: None)
        self._ungated = frozenset(ungated)
        self._gated_class: Callable[[Any], Any] = cache(self._subclass)

    def attach(self, agent: AgentT) -> AgentT:
        """Gate the agent in place, with its clones, its handoffs and the agents that it uses as tools."""
        owner = getattr(agent, "_handrail_gate", None)
        if owner is None:
            self._check(agent.tools)
            # The SDK has no hook round all tools. A subclass also covers MCP tools, later tools and clones.
            agent.__class__ = self._gated_class(type(agent))
            self._attach_reachable(agent, agent.tools)
        elif owner is not self:
            raise UserError(
                f"The agent {agent.name!r} already has another HandrailGate. Use one gate for agents that "
                "work together; strictest(a, b) joins two policies."
            )
        return agent

    async def from_ledger(self, state: RunState[Any, Any], context: Any = None) -> bool:
        """Copy the ledger's answers into a paused run's state. True when no call of ours still waits."""
        answered = True
        for item in state.get_interruptions():
            action = await self._bridge.shown(self._call_id(context, item.agent.name, item.call_id or ""))
            action = action or await self._decide_unread(item, context)
            if action is None:
                continue
            if action.phase == "pending_approval":
                answered = False
            elif action.phase in ("rejected", "expired"):
                state.reject(item, rejection_message=message(action))
            else:
                state.approve(item)
        return answered

    async def _decide_unread(self, item: ToolApprovalItem, context: Any) -> Action | None:
        """The SDK pauses without asking us when the arguments are empty or broken."""
        ours = getattr(item.agent, "_handrail_gate", None) is self
        if ours and parse_function_tool_arguments(item.arguments) is None:
            for tool in item.agent.tools:
                if isinstance(tool, FunctionTool) and tool.name == item.name and not tool.needs_approval:
                    inputs = _parse(item.arguments)
                    return await self._bridge.decide(
                        self._describe(item.agent, tool, context, inputs, item.call_id or "")
                    )
        return None

    def _subclass(self, base: Any) -> Any:
        async def get_all_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
            tools = await base.get_all_tools(agent, run_context)
            self._check(tools)
            self._attach_reachable(agent, tools)
            await self._record_refusals(agent, run_context)
            return [self._wrap(agent, t) if isinstance(t, FunctionTool) else t for t in tools]

        return type(base.__name__, (base,), {"get_all_tools": get_all_tools, "_handrail_gate": self})

    def _check(self, tools: list[Tool]) -> None:
        if unseen := [
            t.name for t in tools if not isinstance(t, FunctionTool) and t.name not in self._ungated
        ]:
            raise UserError(
                f"The gate sees only function tools and local MCP servers, so it cannot gate {unseen}. "
                f"Remove them, or let them run unseen with HandrailGate(..., ungated={unseen})."
            )

    def _attach_reachable(self, agent: Agent[Any], tools: list[Tool]) -> None:
        others = [getattr(tool, "_agent_instance", None) for tool in tools]
        for handoff in agent.handoffs:
            target = handoff._agent_ref if isinstance(handoff, Handoff) else None
            others.append(target() if target else handoff)
        for other in others:
            if isinstance(other, Agent):
                self.attach(other)
            elif isinstance(other, Handoff) and other.tool_name not in self._ungated:
                raise UserError(
                    f"The gate cannot tell where the handoff {other.tool_name!r} leads. Make it with "
                    f"handoff(agent), or attach its agent yourself and pass ungated=[{other.tool_name!r}]."
                )

    async def _record_refusals(self, agent: Agent[Any], ctx: RunContextWrapper[Any]) -> None:
        """The SDK answers a rejected call itself, so look for those at the start of each turn."""
        if not ctx._approvals:
            return
        prefix = self._call_id(ctx.context, agent.name, "")
        for action in await self._bridge.kernel.actions(
            phase=("pending_approval", "approved"),
            user_id=self._user_id(ctx.context),
            labels={"host": self._bridge.host},
            limit=None,
        ):
            name = action.labels.get("call", "")
            if name.startswith(prefix):
                call_id = name.removeprefix(prefix)
                if ctx.is_tool_approved(action.tool, call_id) is False and call_id in ctx._tool_invocations:
                    await self._bridge.refuse(
                        name, _HOST_USER, ctx.get_rejection_message(action.tool, call_id)
                    )

    def _call_id(self, context: Any, agent: str, call_id: str) -> str:
        return f"{self._user_id(context) or ''}/{self._run_id(context) or ''}/{agent}/{call_id}"

    def _describe(
        self, agent: Agent[Any], tool: FunctionTool, context: Any, inputs: Any, call_id: str
    ) -> Call:
        hints, schema = tool.mcp_annotations, tool.params_json_schema
        return Call(
            id=self._call_id(context, agent.name, call_id),
            tool=tool.qualified_name,
            inputs=inputs,
            agents=(agent.name,),
            user_id=self._user_id(context),
            schema=_as_enforced(schema) if tool.strict_json_schema else schema,
            hints=hints.model_dump(by_alias=True, exclude_none=True) if hints else {},
            place=self._run_id(context) or "",
            parks=False,
        )

    def _wrap(self, agent: Agent[Any], tool: FunctionTool) -> FunctionTool:
        bridge = self._bridge
        # This copy raises where the tool would turn an error into text, so the ledger sees the failure.
        raising = set_function_tool_failure_error_function(copy.copy(tool), None)

        def describe(ctx: RunContextWrapper[Any], inputs: Any, call_id: str) -> Call:
            return self._describe(agent, tool, ctx.context, inputs, call_id)

        async def needs_approval(ctx: RunContextWrapper[Any], inputs: dict[str, Any], call_id: str) -> bool:
            action = await bridge.decide(describe(ctx, inputs, call_id))
            if action.phase != "approved":
                return action.phase == "pending_approval"
            own = await evaluate_function_tool_approval(tool, ctx, json.dumps(inputs), call_id)
            return own.outcome != "invoke"

        async def guardrail(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            # It can run twice for one call, so it only reads. A guardrail's text needs no output schema.
            ctx = data.context
            action = await bridge.shown(self._call_id(ctx.context, agent.name, ctx.tool_call_id))
            if action is None and ctx.is_tool_approved(tool.qualified_name, ctx.tool_call_id) is None:
                action = await bridge.decide(describe(ctx, _parse(ctx.tool_arguments), ctx.tool_call_id))
            if action and action.phase in ("rejected", "expired", "failed", "unknown"):
                return ToolGuardrailFunctionOutput.reject_content(message(action))
            return ToolGuardrailFunctionOutput.allow()

        async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
            # From here the SDK cannot pause, so an ask is parked for the model to make the call again.
            call = replace(describe(ctx, _parse(arguments), ctx.tool_call_id), parks=True)
            approved = ctx.is_tool_approved(tool.qualified_name, ctx.tool_call_id)

            def record(value: Any) -> Any:
                scope = get_agent_tool_state_scope(ctx)
                nested = peek_agent_tool_run_result(ctx.tool_call, scope_id=scope) if ctx.tool_call else None
                if nested is not None and nested.interruptions:
                    raise ToolSuspended("A sub-agent waits for approval.")
                return to_json(value)

            try:
                outcome = await bridge.run(
                    call,
                    lambda inputs, changed: raising.on_invoke_tool(
                        ctx, json.dumps(inputs) if changed else arguments
                    ),
                    record,
                    approved_by=_HOST_USER if approved else None,
                )
            except KernelError:
                raise
            except Exception as error:
                text = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=ctx, error=error
                )
                if text is None:
                    raise
                return text
            if outcome.ran:
                return outcome.value
            return (
                recorded(outcome.action) if outcome.action.phase == "completed" else message(outcome.action)
            )

        gated = copy.copy(tool)
        gated.on_invoke_tool = invoke
        gated.needs_approval = needs_approval
        gated.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ToolInputGuardrail(guardrail)]
        return gated


def _as_enforced(schema: Any) -> Any:
    """A strict schema calls every parameter required, but the SDK lets those with a default be left out."""
    if isinstance(schema, dict):
        kept = {k: v for k, v in schema.items() if k != "required" or not isinstance(v, list)}
        return {key: _as_enforced(value) for key, value in kept.items()}
    return [_as_enforced(item) for item in schema] if isinstance(schema, list) else schema


def _parse(arguments: str | None) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments  # The kernel records it, and tells the model what is wrong.
