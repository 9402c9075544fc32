"""The kernel: the one way from a tool call to its effect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

from ._actions import events as on
from ._actions.action import Action, Observation
from ._actions.contract import Precondition
from ._actions.errors import wrong_phase
from ._actions.history import History
from ._base.blocking import CallerThread
from ._base.errors import DeclarationError, InputError
from ._execute.checks import Checks, tool_change
from ._execute.guard import GuardOptions, find_waiting, guarded
from ._execute.listeners import Listeners
from ._execute.reports import report
from ._execute.retries import may_retry, new_try
from ._execute.runtime import Runtime
from ._execute.steps import Driver, Overtaken
from ._execute.undo import undo_request
from ._gate.callbacks import Callbacks, callbacks_of
from ._gate.protocol import GateLike, as_gate
from ._gate.tracked import rulebooks_of
from ._gate.tracker import Tracker
from ._ledger import approvals
from ._ledger.ledger import Ledger, StoreLike
from ._sandbox.config import Sandbox
from ._tools.proposal import Job, check_same, propose
from ._tools.registry import ToolRegistry, default_registry
from ._tools.request import Request, RequestOptions
from ._tools.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])
_JOBS_KEPT = 1024


class ActionKernel(Ledger):
    """Decides, runs and records tool calls. No call skips the gate, runs twice or goes unrecorded.

    ``on_pending`` hears of each action that comes to need a person. It, the checker and the sink may each be
    a list. ``gate_timeout`` bounds each call of those and of the gate.
    """

    def __init__(
        self,
        policy_gate: GateLike | None,
        precondition_checker: Callbacks[Precondition] = None,
        observation_sink: Callbacks[Observation] = None,
        *,
        tools: ToolRegistry | Iterable[Tool | Callable[..., Any]] | None = None,
        store: StoreLike = None,
        on_pending: Callbacks[Action] = None,
        sandbox: Sandbox | None = None,
        gate_timeout: float = 10.0,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        self._gate = None if policy_gate is None else as_gate(policy_gate)
        checkers = callbacks_of("precondition_checker", precondition_checker)
        sinks = callbacks_of("observation_sink", observation_sink)
        if not isinstance(gate_timeout, int | float) or not gate_timeout > 0:
            raise DeclarationError(f"gate_timeout is a number of seconds above 0, not {gate_timeout!r}.")
        self._gate_timeout = gate_timeout
        super().__init__(store, clock=clock)
        tools = default_registry if tools is None else tools
        self._tools = tools if isinstance(tools, ToolRegistry) else ToolRegistry(tools)
        self._guarded: dict[str, Tool] = {}  # For going on with recorded actions. No call can name them.
        self._own_sandbox = sandbox
        self._root = sandbox.root if sandbox else Path.cwd()
        listeners = Listeners(sinks, callbacks_of("on_pending", on_pending), gate_timeout)
        self._histories.on_unknown = listeners.announce
        if rulebooks := rulebooks_of(self._gate):
            self._histories.tracker = Tracker(rulebooks)
        checks = Checks(self._histories, self._gate, checkers, self._sandbox, gate_timeout)
        self._driver = Driver(self._histories, checks, listeners)
        self._jobs: dict[str, Job] = {}  # Of the latest open actions, so that inputs are validated once.

    async def call(
        self,
        tool: str | Tool,
        inputs: Any,
        *,
        proposed_by: str,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
        **options: Unpack[RequestOptions],
    ) -> Action:
        """Take a call as far as it can go, or only through the gate if not ``execute``.

        A ``key`` names one action of one user: calling again continues it, or returns its outcome. An unknown
        tool or invalid inputs are recorded, and come back "rejected" with a reason that a model can act on.
        """
        request = Request(tool=tool, inputs=inputs, proposed_by=proposed_by, **options)
        return await self.submit(request, Runtime(deps=deps, extras=extras, execute=execute))

    def call_sync(
        self,
        tool: str | Tool,
        inputs: Any,
        *,
        proposed_by: str,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
        **options: Unpack[RequestOptions],
    ) -> Action:
        """``call`` for plain code. A plain tool without a ``timeout`` runs on the caller's thread."""
        request = Request(tool=tool, inputs=inputs, proposed_by=proposed_by, **options)
        thread = CallerThread()
        runtime = Runtime(deps=deps, extras=extras, execute=execute, thread=thread)
        return thread.wait_for(self.submit(request, runtime))

    async def submit(self, request: Request, runtime: Runtime | None = None) -> Action:
        """Take a ``Request`` as far as it can go, as ``call`` does. It is for hosts."""
        action, _ = await self._submit(request, runtime or Runtime())
        return action

    async def advance(
        self,
        action_id: str,
        *,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
        runtime: Runtime | None = None,
    ) -> Action:
        """``call`` for an action that is already recorded. A ``runtime`` stands for the other options."""
        history = await self._histories.follow(await self._histories.get(action_id))
        job = self._job(history, needed=self._driver.may_run(history) or history.phase == "executing")
        history = await self._withdrawn_if_changed(history, job)
        runtime = runtime or Runtime(deps=deps, extras=extras, execute=execute)
        return self._keep(await self._driver.drive(history, job, runtime), job)

    def advance_sync(
        self,
        action_id: str,
        *,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        execute: bool = True,
    ) -> Action:
        """``advance`` for plain code."""
        thread = CallerThread()
        runtime = Runtime(deps=deps, extras=extras, execute=execute, thread=thread)
        return thread.wait_for(self.advance(action_id, runtime=runtime))

    async def undo(
        self,
        action_id: str,
        *,
        by: str,
        reason: str | None = None,
        deps: Any = None,
        runtime: Runtime | None = None,
    ) -> Action:
        """Make the call that the tool's ``undo`` names for a completed action, and return that new action.

        Calling again continues it or returns its outcome, and tries anew only if nothing of it happened.
        """
        request = await self.undo_request(action_id, by=by, reason=reason)
        return await self.submit(request, runtime or Runtime(deps=deps))

    async def undo_request(self, action_id: str, *, by: str, reason: str | None = None) -> Request:
        """The call that ``undo`` would make, for a host to add to and ``submit``."""
        done = await self._histories.follow(await self._histories.get(action_id))
        tool = self._job(done, needed=True).tool
        assert tool
        return undo_request(done.snapshot(), tool, by, reason, self._named)

    def undo_sync(self, action_id: str, *, by: str, reason: str | None = None, deps: Any = None) -> Action:
        """``undo`` for plain code."""
        thread = CallerThread()
        return thread.wait_for(
            self.undo(action_id, by=by, reason=reason, runtime=Runtime(deps=deps, thread=thread))
        )

    async def why_void(self, action: Action) -> str | None:
        """Why this kernel would not run a waiting action, even if approved: its tool or policy has changed.

        It is ``None`` too if the kernel lacks the tool, which another process may have.
        """
        history = History.of(action.events)
        tool = self._tool_of(history)
        return await self._driver.checks.why_void(history, tool) if tool else None

    @overload
    def guard(self, fn: F, **options: Unpack[GuardOptions]) -> F: ...

    @overload
    def guard(self, fn: None = None, **options: Unpack[GuardOptions]) -> Callable[[F], F]: ...

    def guard(self, fn: Callable[..., Any] | None = None, **options: Unpack[GuardOptions]) -> Any:
        """``fn`` behind the gate, or a decorator that puts it there. It takes ``Tool``'s options.

        ``key``, ``user_id`` and ``session_id`` are text, or functions of the call's arguments. A call that is
        refused or waits raises ``ActionNotRunError``. Once approved, the same call runs it.
        """
        if fn is None:
            return lambda function: self.guard(function, **options)
        tool, wrapper = guarded(fn, options, self._submit_guarded)
        if not tool._method:
            self._guarded[tool.name] = tool
        return wrapper

    def propose(
        self, *, tool: str | Tool, inputs: Any, proposed_by: str, **options: Unpack[RequestOptions]
    ) -> Action:
        """Validate and freeze a call, or raise ``InputError``. Nothing is recorded yet."""
        request = Request(tool=tool, inputs=inputs, proposed_by=proposed_by, **options)
        history, job, problem = propose(request, self._tools, self._histories.now())
        if problem:
            raise InputError(problem)
        return self._keep(history, job)

    async def arbitrate(self, action: Action) -> Action:
        """Ask the gate about a proposal, and record both: "approved", "rejected" or "pending_approval"."""

        async def step(history: History, job: Job) -> History:
            decided = await self._driver.arbitrate(history, job)
            job.allowed_at_seq = len(decided.events) if decided.phase == "approved" else None
            return decided

        return await self._step(action, "arbitrated", ("proposed",), step)

    async def execute(
        self, action: Action, *, deps: Any = None, extras: Mapping[str, Any] | None = None
    ) -> Action:
        """Run an action that the ledger says is approved. Of several callers, one runs it."""
        runtime = Runtime(deps=deps, extras=extras)
        return await self._step(
            action, "executed", ("approved",), lambda history, job: self._driver.run(history, job, runtime)
        )

    async def hand_off(
        self, action: Action, *, timeout: float = 3600.0, host_decides: bool = False
    ) -> Action:
        """Decide and claim an action whose tool a host runs itself. The host may run it if it is "executing".

        Without a ``report`` in ``timeout`` seconds, it becomes "unknown". If ``host_decides`` by permissions
        of its own, an action on which the gate abstains is handed off too, and one without a report becomes
        "unreported", which needs no person and holds up no equal call.
        """
        return await self._step(
            action,
            "handed off",
            ("proposed", "approved"),
            lambda history, job: self._driver.hand_off(history, job, timeout, host_decides),
        )

    async def report(
        self, action_id: str, *, result: Any = None, error: str | BaseException | None = None
    ) -> Action:
        """Record, from any process, what came of an action that was handed off.

        An ``error`` that is text is a sure failure. An exception counts as if the tool had raised it here.
        """
        history = await self._histories.load(action_id)
        history, moved = await report(self._histories, history, self._tool_of(history), result, error)
        if moved:
            await self._driver.listeners.announce(history)
        return history.snapshot()

    async def _submit(
        self, request: Request, runtime: Runtime, *, guarded: bool = False
    ) -> tuple[Action, Job]:
        history, job, problem = propose(request, self._tools, self._histories.now())
        if request.key is not None and not runtime.is_new:
            history = await self._under_its_key(history, request)
        elif guarded and job.tool and not problem:
            history = await find_waiting(self._histories, history, job.tool) or history
        history = await self._withdrawn_if_changed(history, job)
        if problem and not history.saved:
            history = self._driver.checks.reject(history, problem)
        return self._keep(await self._driver.drive(history, job, runtime), job), job

    async def _submit_guarded(self, request: Request, runtime: Runtime) -> tuple[Action, Job]:
        return await self._submit(request, runtime, guarded=True)

    async def _withdrawn_if_changed(self, history: History, job: Job) -> History:
        """Nobody is left to approve a call that could not run afterwards."""
        if history.phase == "pending_approval" and job.tool and (why := tool_change(history, job.tool)):
            return await approvals.cancel(self._histories, history.id, "handrail", why)
        return history

    async def _under_its_key(self, proposed: History, request: Request) -> History:
        """The action that a keyed call goes on with."""
        recorded = await self._histories.find(proposed.id)
        if recorded is None:
            return proposed
        check_same(recorded, proposed)
        latest = await self._histories.follow(await self._histories.refresh(recorded))
        return new_try(latest, proposed) if request.retry_failed and may_retry(latest) else latest

    async def _step(
        self,
        held: Action,
        verb: str,
        phases: tuple[str, ...],
        step: Callable[[History, Job], Awaitable[History]],
    ) -> Action:
        """One step from one of ``phases``. Of the object in the caller's hand, only the proposal counts."""
        if not isinstance(held, Action) or not held.events or not isinstance(held.events[0], on.Proposed):
            raise DeclarationError(f"Only an action from propose, call or get can be {verb}.")
        proposed = History.of(held.events[:1])
        was_recorded = len(held.events) > 1 or proposed.proposal.replaces is not None
        while True:
            before = await self._histories.find(proposed.id)
            if was_recorded and before is None:
                raise self._histories.not_found(proposed.id)
            if before and not was_recorded:
                check_same(before, proposed)
            before = before or proposed
            history = await self._histories.refresh(before)
            if history.phase == "expired" and before.phase in phases:
                return history.snapshot()
            if history.phase not in phases:
                raise wrong_phase(history.snapshot(), verb, *phases)
            job = self._job(history, needed=True)
            try:
                return self._keep(await step(history, job), job)
            except Overtaken:
                continue

    async def _after_edit(self, new: History) -> Action:
        job = Job(self._tool_of(new))
        if job.tool is None or self._gate is None:
            return new.snapshot()
        return self._keep(await self._driver.drive(new, job, Runtime(execute=False)), job)

    def _named(self, name: str) -> Tool | None:
        return self._tools.lookup(name) or self._guarded.get(name)

    def _tool_of(self, history: History) -> Tool | None:
        return self._job(history).tool

    def _job(self, history: History, *, needed: bool = False) -> Job:
        name = history.declaration.name
        job = self._jobs.get(history.id) or self._jobs.get(history.proposal.replaces or "")
        if job is None or job.tool is None or job.tool.name != name:
            job = Job(self._named(name))
        if needed and job.tool is None:  # The action is left for a process that has the tool.
            raise DeclarationError(f"This kernel has no tool named {name!r}. Add it to tools=.")
        return replace(job)

    def _keep(self, history: History, job: Job) -> Action:
        self._jobs.pop(history.id, None)
        is_open = history.phase in ("proposed", "pending_approval", "approved", "unknown")
        if is_open or (history.declaration.undoable and self._named(history.declaration.name) is None):
            self._jobs[history.id] = job
            if len(self._jobs) > _JOBS_KEPT:
                self._jobs.pop(next(iter(self._jobs.copy())), None)  # A copy, as other threads may add to it.
        return history.snapshot()

    def _sandbox(self) -> Sandbox:
        """The caller's sandbox, with the store hidden and the policy read-only."""
        base = self._own_sandbox or Sandbox(root=self._root)
        file = self.store.path and self.store.path.resolve()
        hidden = [Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")] if file else []
        protected = self._gate.files if self._gate else ()
        return replace(base, hidden=(*base.hidden, *hidden), protected=(*base.protected, *protected))
