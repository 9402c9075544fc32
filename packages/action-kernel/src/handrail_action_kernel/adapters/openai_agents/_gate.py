"""Attaching the gate to agents, and naming their runs."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import Any, TypeVar

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    UserError,
)

from ..._actions.action import Action
from ..._gate.callbacks import Callbacks
from ..._ledger.ledger import Ledger, StoreLike
from .._bridge import Bridge, PolicyLike, enclosing_call
from .._call import Call, digest
from .._words import PRUNED, message
from . import _sdk
from ._tools import GatedTool, parse

AgentT = TypeVar("AgentT", bound=Agent[Any])
FromContext = Callable[[Any], str | None]


class HandrailGate:
    """Sends every tool call of an agent through a policy and the ledger.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses. ``user_id``,
    ``session_id`` and ``run_id`` read those from the run's ``context``. ``on_pending`` hears of each action
    that comes to need a person. ``ungated`` names tools that are no function tools, which the gate cannot
    see, and that may run all the same.
    """

    def __init__(
        self,
        policy: PolicyLike,
        *,
        store: StoreLike = None,
        user_id: FromContext | None = None,
        session_id: FromContext | None = None,
        run_id: FromContext | None = None,
        on_pending: Callbacks[Action] = None,
        ungated: Collection[str] = (),
    ) -> None:
        self._bridge = Bridge("openai-agents", policy, store, on_pending)
        self.ledger: Ledger = self._bridge.kernel
        """Where to list, approve and wait for this gate's actions."""
        self._user_id = user_id or (lambda context: None)
        self._session_id = session_id or (lambda context: None)
        self._run_id = run_id or (lambda context: None)
        self._ungated = frozenset(ungated)
        self._gated_class: Callable[[Any], Any] = cache(self._subclass)

    def attach(self, agent: AgentT) -> AgentT:
        """Gate the agent in place, with its clones, its handoffs and the agents that it uses as tools."""
        _sdk.check()
        owner = getattr(agent, "_handrail_gate", None)
        if owner is None:
            self._check(agent.tools)
            # The SDK's hooks cannot change a call or its result, and its guardrails are set tool by tool.
            # A subclass also covers MCP tools, later tools and clones.
            agent.__class__ = self._gated_class(type(agent))
            self._attach_reachable(agent, agent.tools)
        elif owner is not self:
            raise UserError(
                f"The agent {agent.name!r} already has another HandrailGate. Use one gate for agents that "
                "work together; strictest(a, b) joins two policies."
            )
        return agent

    def run_id_of(self, state: RunState[Any, Any]) -> str:
        """The ``run_id`` of a paused run's actions. Save the state under it, to find it from an action."""
        return self._names(_sdk.context_of(state))[0]

    async def from_ledger(self, state: RunState[Any, Any], context: Any = None) -> bool:
        """Copy the ledger's answers into a paused run's state. True when no call of ours still waits."""
        ctx = _sdk.context_of(state)
        self._names(ctx, context)
        answered = True
        for item in state.get_interruptions():
            waited = await self._calls_behind(item, ctx)
            actions = [action for id in waited if (action := await self._bridge.shown(id))]
            if waited and not actions:
                state.reject(item, rejection_message=PRUNED)
            elif not actions and (unread := self._unread(item)):
                if item.call_id not in _sdk.call_ids(ctx):  # A sub-agent's meets the gate later.
                    state.approve(item)
                    continue
                call = await unread.describe(ctx, parse(item.arguments), item.call_id or "")
                actions = [await self._bridge.decide(call)]
            refused = [action for action in actions if action.phase in ("rejected", "expired")]
            if any(action.phase == "pending_approval" for action in actions):
                answered = False
            elif refused and refused == actions:
                state.reject(item, rejection_message=message(refused[0]))
            elif actions:
                state.approve(item)
        return answered

    async def _calls_behind(self, item: ToolApprovalItem, ctx: RunContextWrapper[Any]) -> list[str]:
        """A paused call's id, if the gate asked. Sub-agents that share a name may have several."""
        identities, call = self._bridge.identities, self._place(item.agent, ctx, item.call_id or "")
        others = await identities.by_alias(call.alias or "")
        ids = {call.id, *(shown.call for shown in others if shown.call)}
        return [id for id in sorted(ids) if await identities.shown(id)]

    def _unread(self, item: ToolApprovalItem) -> GatedTool | None:
        """The tool of a call that the SDK paused without asking us, as its arguments are empty or broken."""
        is_readable = (item.arguments or "").strip() and isinstance(parse(item.arguments), dict)
        if is_readable or getattr(item.agent, "_handrail_gate", None) is not self:
            return None
        for tool in item.agent.tools:
            if isinstance(tool, FunctionTool) and tool.name == item.name and not tool.needs_approval:
                return GatedTool(self._bridge, tool, partial(self._place, item.agent))
        return None

    def _subclass(self, base: Any) -> Any:
        async def get_all_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
            tools = await base.get_all_tools(agent, run_context)
            self._check(tools)
            self._attach_reachable(agent, tools)
            self._names(run_context)
            await self._record_refusals(agent, run_context)
            return [self._gated(agent, t).for_sdk() if isinstance(t, FunctionTool) else t for t in tools]

        return type(base.__name__, (base,), {"get_all_tools": get_all_tools, "_handrail_gate": self})

    def _gated(self, agent: Agent[Any], tool: FunctionTool) -> GatedTool:
        return GatedTool(self._bridge, tool, partial(self._place, agent))

    def _check(self, tools: list[Tool]) -> None:
        if unseen := [
            t.name for t in tools if not isinstance(t, FunctionTool) and t.name not in self._ungated
        ]:
            raise UserError(
                f"The gate sees only function tools and local MCP servers, so it cannot gate {unseen}. "
                f"Remove them, or let them run unseen with HandrailGate(..., ungated={unseen})."
            )

    def _attach_reachable(self, agent: Agent[Any], tools: list[Tool]) -> None:
        for item in (*tools, *agent.handoffs):
            if isinstance(other := _sdk.agent_behind(item), Agent):
                self.attach(other)
            elif isinstance(item, Handoff) and item.tool_name not in self._ungated:
                raise UserError(
                    f"The gate cannot tell where the handoff {item.tool_name!r} leads. Make it with "
                    f"handoff(agent), or attach its agent yourself and pass ungated=[{item.tool_name!r}]."
                )

    async def _record_refusals(self, agent: Agent[Any], ctx: RunContextWrapper[Any]) -> None:
        """The SDK answers a rejected call itself, so look for those at the start of each turn."""
        for call_id in _sdk.call_ids(ctx) if _sdk.has_answers(ctx) else ():
            name = self._place(agent, ctx, call_id).id
            action = await self._bridge.shown(name)
            is_open = action and action.phase in ("pending_approval", "approved")
            if action and is_open and ctx.is_tool_approved(action.tool, call_id) is False:
                reason = ctx.get_rejection_message(action.tool, call_id)
                await self._bridge.refuse(name, self._bridge.unnamed, reason)

    def _names(self, ctx: RunContextWrapper[Any], context: Any = None) -> list[str]:
        """The id of the outermost run, and a name for this one. They are saved with the run's state."""
        if names := _sdk.marked(ctx):
            return names
        context = ctx.context if context is None else context
        given, outer = self._run_id(context), enclosing_call()
        if _sdk.call_ids(ctx):  # It has waited since store format 1, whose calls had no more than this.
            run_id = own = given or ""
        elif outer:
            run_id, own = outer.run_id or "", digest(outer.id, given or uuid.uuid4().hex)
        else:
            run_id = own = given or uuid.uuid4().hex
        names = [run_id, f"{self._user_id(context) or ''}/{own}"]
        _sdk.mark(ctx, names)
        return names

    def _place(self, agent: Agent[Any], ctx: RunContextWrapper[Any], call_id: str) -> Call:
        run_id, own = self._names(ctx)
        return Call(
            id=f"{own}/{agent.name}/{call_id}",
            alias=digest(run_id, agent.name, call_id),
            tool="",
            inputs=None,
            agents=(agent.name,),
            user_id=self._user_id(ctx.context),
            run_id=run_id or None,
            session_id=self._session_id(ctx.context),
            turn=digest(own) if run_id else None,
            said=list(_said(ctx)),
            place=self._run_id(ctx.context) or self._session_id(ctx.context) or "",
            parks=False,
        )


def _said(ctx: RunContextWrapper[Any]) -> Iterator[str]:
    items: list[Any] = ctx.turn_input
    for content in (item["content"] for item in items if item.get("role") == "user"):
        if isinstance(content, str):
            yield content
        else:
            yield from (part["text"] for part in content if part.get("type") == "input_text")
