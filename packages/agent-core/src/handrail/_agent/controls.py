"""The half of an agent that acts on runs from outside: deciding, steering, inspecting and cleaning up."""

from __future__ import annotations

import contextlib
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

import anyio

from handrail._base.checks import check_id
from handrail._journal.ids import check_run_id
from handrail._journal.signals import Signal
from handrail._journal.state import RunState
from handrail._run.runner import Runner
from handrail._run.undo import UndoResult
from handrail._views.audit import AuditEntry, audit_of
from handrail._views.conversation import SessionMessage, messages_of
from handrail._views.metrics import Metrics, metrics_of
from handrail_action_kernel import Action, Store
from handrail_action_kernel.internal import block_on, submit_to_loop

Callback = TypeVar("Callback", bound=Callable[[], Any])
_WIND_DOWN_SECONDS = 10

log = logging.getLogger("handrail")


class Controls:
    """The plain methods work from any task or thread, and each has an async form whose name starts with "a".

    With a ``run_id`` they reach any process.
    """

    def __init__(self, runner: Runner, *, owns_store: bool) -> None:
        self._runner = runner
        self._runs = runner.runs
        self._owns_store = owns_store
        self._cleanups: list[Callable[[], Any]] = []
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        """Where the agent's runs and actions are recorded."""
        return self._runs.store

    async def approve(
        self,
        action_id: str,
        *,
        approver_id: str,
        reason: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """Approve a pending action. Other ``inputs`` make a new one, which meets the gate again."""
        return await self._runs.ledger.approve(
            action_id, approver_id=approver_id, reason=reason, inputs=inputs, groups=groups
        )

    async def deny(
        self, action_id: str, *, approver_id: str, reason: str | None = None, groups: Iterable[str] = ()
    ) -> Action:
        """Refuse a pending action. The model is told the reason."""
        return await self._runs.ledger.deny(action_id, approver_id=approver_id, reason=reason, groups=groups)

    async def settle(
        self,
        action_id: str,
        *,
        happened: bool,
        by: str,
        reason: str | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """Say whether an action whose outcome is unknown took effect."""
        return await self._runs.ledger.settle(
            action_id, happened=happened, by=by, reason=reason, groups=groups
        )

    async def answer(self, question_id: str, answer: Any, *, user_id: str | None = None) -> Action:
        """Answer a pending question. The user, if one is named here or on the agent, must be the run's."""
        user_id = check_id("user_id", user_id) or self._runner.user_id
        return await self._runs.answer(question_id, answer, user_id=user_id)

    async def undo(self, run_id: str, *, by: str, reason: str | None = None, deps: Any = None) -> UndoResult:
        """Undo what a finished run and its sub-agents did, newest first. Each undo meets the gate.

        It stops at one that waits or fails. Call it again, from any process, to go on from there.
        """
        return await self._runner.undo(run_id, by=by, reason=reason, deps=deps)

    async def messages(self, session_id: str, *, user_id: str | None = None) -> list[SessionMessage]:
        """Return all of a session's messages for display, oldest first, with secrets redacted."""
        check_id("session_id", session_id)
        return await messages_of(self._runs, session_id, check_id("user_id", user_id) or self._runner.user_id)

    def pause(self, run_id: str | None = None) -> None:
        """Hold a run, or every run of this agent, before its next model call or tool call."""
        block_on(self.apause(run_id))

    async def apause(self, run_id: str | None = None) -> None:
        """``pause``, without blocking the event loop."""
        if run_id is None:
            self._runs.signals.paused = True
        else:
            await self._runs.pause(run_id)

    def resume(self, run_id: str | None = None) -> None:
        """Lift a pause. A run that has already returned as ``"paused"`` needs ``continue_run`` as well."""
        block_on(self.aresume(run_id))

    async def aresume(self, run_id: str | None = None) -> None:
        """``resume``, without blocking the event loop."""
        if run_id is None or self._current() == [run_id]:
            self._runs.signals.paused = False
        for state in await self._meant(run_id):
            await self._runs.signals.lift_pause(state.id)

    def cancel(self, run_id: str | None = None, *, by: str | None = None) -> None:
        """End a run with its sub-agents, cutting off what runs and withdrawing what waits.

        With no ``run_id``, end every run that this agent has under way, or else its last one.
        """
        block_on(self.acancel(run_id, by=by))

    async def acancel(self, run_id: str | None = None, *, by: str | None = None) -> None:
        """``cancel``, without blocking the event loop."""
        check_id("by", by)
        for each in self._current() if run_id is None else [run_id]:
            if run_id is not None or await self._runs.find(each):
                await self._runs.cancel(each, by=by)
            elif each in self._runner.under_way:  # It will find the signal once it is recorded.
                await self._runs.signals.send(each, None, Signal("cancel", by))

    def is_running(self, run_id: str | None = None) -> bool:
        """Say whether any process is driving this run, or whether this agent is driving any."""
        return bool(self._runner.under_way) if run_id is None else block_on(self.ais_running(run_id))

    async def ais_running(self, run_id: str | None = None) -> bool:
        """``is_running``, without blocking the event loop."""
        return bool(self._runner.under_way) if run_id is None else await self._runs.is_running(run_id)

    def is_paused(self, run_id: str | None = None) -> bool:
        """Say whether this run is paused or, with no ``run_id``, whether this agent's work is."""
        return block_on(self.ais_paused(run_id))

    async def ais_paused(self, run_id: str | None = None) -> bool:
        """``is_paused``, without blocking the event loop."""
        if run_id is None and self._runs.signals.paused:
            return True
        return any([await self._runs.is_paused(state) for state in await self._meant(run_id)])

    def get_metrics(self, run_id: str | None = None) -> Metrics:
        """Return the totals of a run, by default the one begun last, with its sub-agents."""
        return block_on(self.aget_metrics(run_id))

    async def aget_metrics(self, run_id: str | None = None) -> Metrics:
        """``get_metrics``, without blocking the event loop."""
        run_id = await self._viewed(run_id)
        return await metrics_of(self.store, run_id) if run_id else Metrics()

    def get_audit_trail(self, run_id: str | None = None) -> list[AuditEntry]:
        """Return all that happened in a run, by default the one begun last, and in its sub-agents."""
        return block_on(self.aget_audit_trail(run_id))

    async def aget_audit_trail(self, run_id: str | None = None) -> list[AuditEntry]:
        """``get_audit_trail``, without blocking the event loop."""
        run_id = await self._viewed(run_id)
        return await audit_of(self._runs, run_id) if run_id else []

    def _current(self) -> list[str]:
        """The runs under way, or else the last one."""
        last = self._runner.last_run_id
        return self._runner.under_way or ([last] if last else [])

    async def _meant(self, run_id: str | None) -> list[RunState]:
        if run_id is not None:
            return [await self._runs.root(run_id)]
        return [state for each in self._current() if (state := await self._runs.find(each))]

    async def _viewed(self, run_id: str | None) -> str | None:
        if run_id is not None:
            return check_run_id(run_id)
        last = self._runner.last_run_id
        # The last run may not be recorded yet, or its user may have been deleted.
        return last if last and await self._runs.find(last) else None

    def on_cleanup(self, callback: Callback) -> Callback:
        """Have a plain or async function called once when the agent is destroyed. A failure is logged."""
        self._cleanups.append(callback)
        return callback

    def destroy(self) -> None:
        """Interrupt the agent's runs, which another agent can continue, and let go of all that it holds."""
        rest = self._release(self._begin_destroying())
        if self._runner.under_way:
            submit_to_loop(rest)  # The runs may need this very thread in order to wind down.
        else:
            block_on(rest)

    async def adestroy(self) -> None:
        """``destroy``, without blocking the event loop."""
        with anyio.CancelScope(shield=True):
            await self._release(self._begin_destroying())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.adestroy()

    def _begin_destroying(self) -> list[Awaitable[Any]]:
        self._runs.signals.destroy()
        with self._lock:
            callbacks, self._cleanups = self._cleanups, []
        started = []
        for callback in callbacks:
            with _logged():
                started.append(callback())
        return [each for each in started if inspect.isawaitable(each)]

    async def _release(self, cleanups: list[Awaitable[Any]]) -> None:
        with anyio.move_on_after(_WIND_DOWN_SECONDS):
            while self._runner.under_way:
                await anyio.sleep(0.01)
        cleanups += [server._close() for server in self._runner.blueprint.servers]
        cleanups.append(self._runner.blueprint.model.aclose())
        if self._owns_store:
            cleanups.append(self.store.aclose())
        for cleanup in cleanups:
            with _logged():
                await cleanup


@contextlib.contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("A cleanup failed. The others still run.")
