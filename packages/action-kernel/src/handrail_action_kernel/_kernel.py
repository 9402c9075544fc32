"""The kernel: the one way from a tool call to its effect."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from ._actions.action import Action, Observation
from ._actions.contract import ActionContract, check_choice
from ._actions.history import fold, then, wrong_phase
from ._actions.phases import PHASES
from ._base.errors import DeclarationError, InputError, PhaseError
from ._base.threads import run_blocking
from ._execute import outcome as _outcome
from ._execute.guard import find_waiting, guarded
from ._execute.steps import Driver, Overtaken
from ._gate.protocol import Checker, Gate
from ._ledger import approvals as _approvals
from ._ledger.ledger import PREFIX
from ._store.rows import Event
from ._store.store import Store
from ._tools.proposal import Job, check_same, propose
from ._tools.registry import ToolRegistry, default_registry
from ._tools.tool import Tool

if TYPE_CHECKING:
    from ._sandbox import Sandbox

F = TypeVar("F", bound=Callable[..., Any])
Contract = ActionContract | Mapping[str, Any] | None
_JOBS_KEPT = 1024


class ActionKernel:
    """Decides, runs and records tool calls. No call skips the gate, runs twice or goes unrecorded.

    ``gate_timeout`` bounds each call of the gate, the checker and the listeners. ``on_pending`` hears of each
    action that comes to need a person. With no gate, the kernel can still list, approve, deny and settle.
    """

    def __init__(
        self,
        policy_gate: Gate | None,
        precondition_checker: Checker | None = None,
        observation_sink: Callable[[Observation], Any] | None = None,
        *,
        tools: ToolRegistry | Iterable[Tool | Callable[..., Any]] | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        on_pending: Callable[[Action], Any] | None = None,
        sandbox: Sandbox | None = None,
        gate_timeout: float = 10.0,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        if policy_gate is not None and not callable(policy_gate):
            raise DeclarationError(
                "The gate is a Policy, such as Policy.from_file(path), or a function of an action."
            )
        callbacks = {
            "precondition_checker": precondition_checker,
            "observation_sink": observation_sink,
            "on_pending": on_pending,
            "clock": clock,
        }
        for name, callback in callbacks.items():
            if callback is not None and not callable(callback):
                raise DeclarationError(
                    f"{name} is a function, not {type(callback).__name__}. Pass tools= and store= by name."
                )
        if not isinstance(gate_timeout, int | float) or not gate_timeout > 0:
            raise DeclarationError(f"gate_timeout is a number of seconds above 0, not {gate_timeout!r}.")
        tools = default_registry if tools is None else tools
        self._tools = tools if isinstance(tools, ToolRegistry) else ToolRegistry(tools)
        self._owns_store = not isinstance(store, Store)
        self.store = store if isinstance(store, Store) else Store(store)
        self._now = clock or (lambda: datetime.now(UTC))
        self._driver = Driver(
            store=self.store,
            clock=self._now,
            gate=policy_gate,
            checker=precondition_checker,
            sink=observation_sink,
            on_pending=on_pending,
            own_sandbox=sandbox,
            root=Path.cwd(),
            timeout=gate_timeout,
        )
        self._ledger = self._driver.ledger
        self._jobs: dict[
            str, Job
        ] = {}  # Of the latest unfinished actions, so that inputs are validated once.

    def propose(
        self,
        *,
        tool: str | Tool,
        inputs: Any,
        proposed_by: str,
        intent: str | None = None,
        contract: Contract = None,
        user_id: str | None = None,
        key: str | None = None,
        agents: Iterable[str] = (),
        labels: Mapping[str, str] | None = None,
    ) -> Action:
        """Validate and freeze a call, or raise ``InputError``. Nothing is recorded yet."""
        action, job, problem = propose(
            self._tools,
            tool,
            inputs,
            self._now(),
            proposed_by,
            intent,
            contract,
            user_id,
            key,
            agents,
            labels,
        )
        if problem:
            raise InputError(problem)
        return self._keep(action, job)

    async def arbitrate(self, action: Action) -> Action:
        """Ask the gate about a proposal, and record both: "approved", "rejected" or "pending_approval"."""

        async def step(current: Action, job: Job) -> Action:
            decided = await self._driver.commit(await self._driver.decide(current, job))
            job.allowed_at_seq = len(decided._entries) if decided.phase == "approved" else None
            return decided

        return await self._step(action, "arbitrated", ("proposed",), step)

    async def execute(
        self, action: Action, *, deps: Any = None, extras: Mapping[str, Any] | None = None
    ) -> Action:
        """Run an action that the ledger says is approved. Of several callers, one runs it."""
        return await self._step(
            action,
            "executed",
            ("approved",),
            lambda current, job: self._driver.run(current, job, deps, extras),
        )

    async def call(
        self,
        tool: str | Tool,
        inputs: Any,
        *,
        proposed_by: str,
        key: str | None = None,
        user_id: str | None = None,
        intent: str | None = None,
        contract: Contract = None,
        agents: Iterable[str] = (),
        labels: Mapping[str, str] | None = None,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
    ) -> Action:
        """Take a call as far as it can go, or only through the gate if not ``execute``.

        A ``key`` names one action of one user: calling again continues it, or returns its outcome. An unknown
        tool or invalid inputs are recorded, and come back "rejected" with a reason that a model can act on.
        """
        action, job, problem = propose(
            self._tools,
            tool,
            inputs,
            self._now(),
            proposed_by,
            intent,
            contract,
            user_id,
            key,
            agents,
            labels,
        )
        if key is not None and (recorded := await self._ledger.find(action.id)):
            check_same(recorded, action)
            action = await self._ledger.refresh(recorded)
        elif problem:
            action = then(action, "rejected", self._now(), "kernel", problem)
        return self._keep(
            await self._driver.drive(action, job, execute=execute, deps=deps, extras=extras), job
        )

    def call_sync(self, tool: str | Tool, inputs: Any, *, proposed_by: str, **options: Any) -> Action:
        """``call`` for plain code."""
        return run_blocking(lambda: self.call(tool, inputs, proposed_by=proposed_by, **options))

    async def advance(
        self,
        action_id: str,
        *,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
    ) -> Action:
        """``call`` for an action that is already recorded."""
        action = await self._ledger.get(action_id)
        while action.replaced_by:
            action = await self._ledger.get(action.replaced_by)
        job = self._job(action, needed=self._driver.may_run(action) or action.phase == "executing")
        return self._keep(
            await self._driver.drive(action, job, execute=execute, deps=deps, extras=extras), job
        )

    def guard(
        self, fn: F, *, proposed_by: str = "guard", user_id: str | None = None, **declaration: Any
    ) -> F:
        """``fn`` behind the gate, declared with ``Tool``'s options or else undeclared.

        A call that is refused or waits raises ``ActionNotRunError``. Once approved, the same call runs it.
        """
        declared = "sandbox" in declaration or "effects" in declaration
        tool = Tool(function=fn, **declaration) if declared else Tool.from_function(fn, **declaration)
        labels = {"guard": tool.fingerprint}

        async def call(inputs: dict[str, Any]) -> tuple[Action, Job]:
            action, job, problem = propose(
                self._tools, tool, inputs, self._now(), proposed_by, None, None, user_id, None, (), labels
            )
            if problem:
                action = then(action, "rejected", self._now(), "kernel", problem)
            else:
                action = await find_waiting(self._ledger, action) or action
            action = await self._driver.drive(action, job, execute=True, deps=None, extras=None)
            return self._keep(action, job), job

        return cast(F, guarded(fn, call))

    async def approve(
        self, action_id: str, *, approver_id: str, reason: str | None = None, inputs: Any = None
    ) -> Action:
        """Approve a pending action. Other ``inputs`` make and return a new one, which meets the gate anew."""
        if inputs is None:
            return await _approvals.approve(self._ledger, action_id, approver_id, reason)
        new = await _approvals.edit(
            self._ledger, action_id, approver_id, reason, inputs, lambda action: self._job(action).tool
        )
        job = Job(self._job(new).tool)
        if job.tool is None or self._driver.gate is None:
            return new
        return self._keep(await self._driver.drive(new, job, execute=False, deps=None, extras=None), job)

    async def deny(self, action_id: str, *, approver_id: str, reason: str | None = None) -> Action:
        """Reject a pending action."""
        return await _approvals.deny(self._ledger, action_id, approver_id, reason)

    async def settle(self, action_id: str, *, happened: bool, by: str, reason: str | None = None) -> Action:
        """Close an "unknown" action: "completed" if its effect happened, else "failed". It is over."""
        return await _approvals.settle(self._ledger, action_id, happened, by, reason)

    async def cancel(self, action_id: str, *, by: str, reason: str | None = None) -> Action:
        """Withdraw an action that a later call would run. Any other comes back as it is."""
        return await _approvals.cancel(self._ledger, action_id, by, reason)

    async def hand_off(self, action: Action, *, timeout: float = 3600.0) -> Action:
        """Decide and claim an action whose tool a host runs itself. The host may run it if it is "executing".

        Without a ``report`` in ``timeout`` seconds, it becomes "unknown".
        """
        return await self._step(
            action,
            "handed off",
            ("proposed", "approved"),
            lambda current, job: self._driver.hand_off(current, job, timeout),
        )

    async def report(self, action_id: str, *, result: Any = None, error: str | None = None) -> Action:
        """Record, from any process, what came of an action that was handed off."""
        action = await self._ledger.load(action_id)
        claims = [entry for entry in action._entries if entry.type == "claimed"]
        if not claims or not claims[-1].data.get("handed_off"):
            raise PhaseError(
                f"Action {action.id} was not handed off, so it has no outcome to report.", action
            )
        outcome = (
            await _outcome.of_value(action, result, None)
            if error is None
            else _outcome.Outcome("failed", error)
        )
        action, moved = await _outcome.record(self._ledger, action, _outcome.lease_of(action), outcome)
        if moved:
            await self._driver.announce(action)
        return action

    async def get(self, action_id: str) -> Action:
        """An action as it is now, or ``ActionNotFoundError``."""
        return await self._ledger.get(action_id)

    async def pending(self) -> list[Action]:
        """The actions that need a person, "pending_approval" and "unknown", oldest first."""
        return (await self._ledger.search(("pending_approval", "unknown")))[::-1]

    async def actions(
        self,
        *,
        phase: str | Iterable[str] = (),
        tool: str | None = None,
        user_id: str | EllipsisType | None = ...,
        labels: Mapping[str, str] | None = None,
        limit: int | None = 100,
        before: str | None = None,
    ) -> list[Action]:
        """Recorded actions, newest first. For the next page, pass the last one's id as ``before``."""
        phases = (phase,) if isinstance(phase, str) else tuple(phase or ())
        for name in phases:
            check_choice("phase", name, PHASES)
        return await self._ledger.search(
            phases, tool=tool, user_id=user_id, labels=labels, limit=limit, before=before
        )

    async def history(self, action_id: str) -> list[Event]:
        """An action's events, with who, when and why. Secrets are redacted."""
        return await self.store.read(PREFIX + (await self.get(action_id)).id)

    async def aclose(self) -> None:
        """Close the store, if this kernel opened it."""
        if self._owns_store:
            await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()

    async def _step(
        self,
        held: Action,
        verb: str,
        phases: tuple[str, ...],
        step: Callable[[Action, Job], Awaitable[Action]],
    ) -> Action:
        """One step from one of ``phases``. Of the object in the caller's hand, only the proposal counts."""
        if not isinstance(held, Action) or not held._entries:
            raise DeclarationError(f"Only an action from propose, call or get can be {verb}.")
        id, user_id = held._identity
        while True:
            action = await self._ledger.find(id)
            if action and not held._saved:
                check_same(action, held)
            if action is None and held._saved:
                action = await self._ledger.load(id)
            before = action or fold(id, user_id, held._entries[:1], 0)
            action = await self._ledger.refresh(before)
            if action.phase == "expired" and before.phase in phases:
                return action
            if action.phase not in phases:
                raise wrong_phase(action, verb, *phases)
            job = self._job(action, needed=True)
            try:
                return self._keep(await step(action, job), job)
            except Overtaken:
                continue

    def _job(self, action: Action, *, needed: bool = False) -> Job:
        job = self._jobs.get(action.id) or self._jobs.get(action.replaces or "")
        if job is None or job.tool is None or job.tool.name != action.tool:
            job = Job(self._tools.lookup(action.tool))
        if needed and job.tool is None:  # The action is left for a process that has the tool.
            raise DeclarationError(f"This kernel has no tool named {action.tool!r}. Add it to tools=.")
        return replace(job)

    def _keep(self, action: Action, job: Job) -> Action:
        self._jobs.pop(action.id, None)
        if action.phase in ("proposed", "pending_approval", "approved", "unknown"):
            self._jobs[action.id] = job
            if len(self._jobs) > _JOBS_KEPT:
                self._jobs.pop(next(iter(self._jobs.copy())), None)  # A copy, as other threads may add to it.
        return action
