"""One run while it is being driven: its agent, its ancestors and what it acts under."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import anyio

from handrail._base.files import user_storage
from handrail._base.messages import UserMessage
from handrail._base.results import encode_result
from handrail._connectors.tools import connector_tools
from handrail._connectors.view import ConnectorView
from handrail._journal.events import Json, inner_key, load_reply, root_of
from handrail._journal.journal import Journal, descendants, read_events
from handrail._journal.signals import Control
from handrail._journal.state import RunState
from handrail._run.blueprint import Blueprint
from handrail._run.limits import Limits, Spending, under
from handrail._run.middleware import RunInfo, hooks
from handrail._run.outcomes import encode_images
from handrail._tools.default_gate import DefaultGate
from handrail._tracing import spans as traces
from handrail_action_kernel import Action, ActionKernel, Tool, ToolContext, strictest

log = logging.getLogger("handrail")


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a caller asks of a run. With no ``message``, the run must exist."""

    run_id: str
    user_id: str | None
    message: UserMessage | None = None
    session_id: str | None = None
    context: Json = field(default_factory=dict)
    deps: Any = None
    parent: Scope | None = None
    parent_action_id: str | None = None
    streamed: bool = False
    lift_pause: bool = False
    hold: float | None = None
    """Replaces ``Limits.hold``."""
    on_recorded: Callable[[], None] | None = None
    """Called once the run is in the store."""


class Scope:
    def __init__(
        self, blueprint: Blueprint, control: Control, order: Order, journal: Journal, warnings: list[str]
    ) -> None:
        self.blueprint, self.control, self.order, self.journal = blueprint, control, order, journal
        self.warnings = warnings
        self.parent = parent = order.parent
        self.root: Scope = parent.root if parent else self
        self.agents: tuple[str, ...] = (*(parent.agents if parent else ()), blueprint.name)
        own_limits = blueprint.limits
        self.limits: Limits = under(parent.limits, own_limits) if parent else own_limits or Limits()
        self.spending = Spending(self.limits)
        self.failure: Exception | None = None
        """What stopped a sub-agent, to be raised from this run too."""
        self.paused_since: float | None = None
        self.timer: anyio.CancelScope | None = None
        """What cuts the run off at its limit on time."""

        state = journal.state
        self.context = {**blueprint.context, **state.start["context"], "user_id": state.user_id}
        self.template = blueprint.instructions.bound(self.context, shared=not state.start["context"])
        self.labels = {"run_id": state.id, "root_run_id": root_of(state.id)}
        registry, identities, own = blueprint.connectors, blueprint.identities, blueprint.connector_name
        self.connectors: ConnectorView = (
            registry._narrow(parent.connectors, identities, own)
            if parent
            else registry._view(
                store=control.store, user_id=state.user_id, identities=[identities], model_connectors=[own]
            )
        )
        self.storage = user_storage(control.store, state.user_id)
        self._skills: list[str] | None = None

    @property
    def state(self) -> RunState:
        return self.journal.state

    @property
    def info(self) -> RunInfo:
        state = self.state
        return RunInfo(
            run_id=state.id, user_id=state.user_id, agents=self.agents, step=state.step, deps=self.order.deps
        )

    def lineage(self) -> Iterator[Scope]:
        """This run, then each one above it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    async def open(self) -> None:
        """Gather the tools that take I/O to list, and what the run's tree has spent so far."""
        served = [tool for server in self.blueprint.servers for tool in await server._tools()]
        own = self.blueprint.toolbox.plus(served)
        self._base = own.plus([t for t in await connector_tools(self.connectors) if t.name not in own.tools])
        self.refresh()
        if not self.state.step:
            return
        for run_id in (self.state.id, *await descendants(self.control.store, self.state.id)):
            for event in await read_events(self.control.store, run_id, missing_ok=True):
                if event.type == "model_replied":
                    self.spending.steps += 1
                    self.spending.charge(
                        event.data["vendor"], event.data["model"], load_reply(event.data).usage
                    )

    def refresh(self) -> None:
        """Take in the tools and middleware of the skills that the model has loaded."""
        names, blueprint = self.state.conversation.skills, self.blueprint
        if names == self._skills:
            return
        self._skills = list(names)
        self.toolbox, self.model_hooks, self.tool_hooks = (
            self._base,
            blueprint.model_hooks,
            blueprint.tool_hooks,
        )
        for skill, tools in blueprint.library.loaded(names) if blueprint.library else ():
            for name in {tool.name for tool in tools} & set(self.toolbox.tools):
                log.warning("Tool %r of skill %r is left out, because its name is taken.", name, skill.name)
            self.toolbox = self.toolbox.plus([tool for tool in tools if tool.name not in self.toolbox.tools])
            self.model_hooks += hooks(skill.middleware, "wrap_model_call")
            self.tool_hooks += hooks(skill.middleware, "wrap_tool_call")
        self.kernel = self._kernel()

    def _kernel(self) -> ActionKernel:
        chain = [scope.blueprint for scope in self.lineage()]
        root = chain[-1]
        gates = [root.gate or DefaultGate(), *(each.gate for each in reversed(chain[:-1]) if each.gate)]
        sandbox = root.sandbox
        if self.parent:
            sandbox = dataclasses.replace(
                sandbox,
                protected=tuple(path for each in chain for path in each.sandbox.protected),
                hidden=tuple(path for each in chain for path in each.sandbox.hidden),
            )

        def nearest(name: str) -> Any:
            return next((getattr(each, name) for each in chain if getattr(each, name)), None)

        return ActionKernel(
            traces.traced_gate(gates[0] if len(gates) == 1 else strictest(*gates)),
            nearest("precondition_checker"),
            nearest("observation_sink"),
            on_pending=nearest("on_pending"),
            tools=self.toolbox.registry,
            store=self.control.store,
            sandbox=sandbox,
        )

    def hold_left(self) -> float:
        """Seconds for which the tree may still hold in place under a pause."""
        root = self.root
        root.paused_since = root.paused_since or time.monotonic()
        hold = root.limits.hold if root.order.hold is None else root.order.hold
        return root.paused_since + hold - time.monotonic()

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Keep the block from counting against the time limit of this run, or of one above it."""
        timers = [each.timer for each in self.lineage() if each.timer and each.timer.deadline < math.inf]
        left = [timer.deadline - anyio.current_time() for timer in timers]
        for timer in timers:
            timer.deadline = math.inf
        try:
            yield
        finally:
            for timer, seconds in zip(timers, left, strict=True):
                timer.deadline = anyio.current_time() + seconds

    async def call(self, tool: str | Tool, inputs: Any, key: str, *, execute: bool = True) -> Action:
        """Put one call through the gate. It is the only way in which a run reaches a tool."""
        return await self.kernel.call(
            tool,
            inputs,
            proposed_by=self.blueprint.name,
            key=key,
            user_id=self.state.user_id,
            agents=self.agents,
            labels=self.labels,
            deps=self.order.deps,
            extras=self.extras(tool, key),
            execute=execute,
        )

    def extras(self, tool: str | Tool, key: str) -> dict[str, Any]:
        declared = tool if isinstance(tool, Tool) else self.toolbox.tools.get(tool)
        if declared is None:
            return {}
        return {
            "connector_registry": self.connectors._for_call(declared, self.root.state.id),
            "storage": self.storage,
            "encode_result": self._encode,
            "_scope": CallScope(self, key),
        }

    async def _encode(self, value: Any) -> Any:
        return await encode_result(self.storage, encode_images(value))


@dataclass(frozen=True)
class CallScope:
    """What agent-core's own tools know of the run that calls them."""

    run: Scope
    key: str

    async def call(self, tool: Tool, inputs: Any, number: int) -> Action:
        """Make a gated call from inside another."""
        with traces.tool_span(tool.name, None) as span:
            action = await self.run.call(tool, inputs, inner_key(self.key, number))
            traces.note_action(span, action)
        return action


def scope_of(ctx: ToolContext) -> Scope | None:
    call: CallScope | None = getattr(ctx, "_scope", None)
    return call.run if call else None
