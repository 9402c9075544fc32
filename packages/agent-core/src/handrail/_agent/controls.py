"""The half of an agent that acts on runs from outside: deciding, steering, inspecting and cleaning up."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, Self, TypeVar

import anyio

from handrail._base import background as _background
from handrail._base.errors import RunError
from handrail._journal.events import root_of, stream_of
from handrail._journal.journal import fold, read_events
from handrail._journal.signals import Control
from handrail._journal.state import RunState
from handrail._run import closing
from handrail._run.blueprint import Blueprint
from handrail._views.audit import AuditEntry, audit_of
from handrail._views.metrics import Metrics, metrics_of
from handrail_action_kernel import Action, ActionKernel, Store

Callback = TypeVar("Callback", bound=Callable[[], Any])
T = TypeVar("T")
_WIND_DOWN_SECONDS = 10

log = logging.getLogger("handrail")


def check_run_id(run_id: object) -> str:
    # An empty id, as from a form, must not come to mean every run.
    if not (isinstance(run_id, str) and run_id):
        raise RunError(f"A run's id is text, such as result.run_id, not {run_id!r:.40}.")
    return run_id


class Controls:
    """The plain methods work from any task or thread. With a ``run_id`` they reach any process."""

    def __init__(self, blueprint: Blueprint, store: Store, *, owns_store: bool) -> None:
        self._blueprint = blueprint
        self._control = Control(store)
        self._ledger = ActionKernel(None, store=store)
        self._owns_store = owns_store
        self._serves: Counter[str] = Counter()
        self._last_run_id: str | None = None
        self._cleanups: list[Callable[[], Any]] = []
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        return self._control.store

    @contextlib.contextmanager
    def _serving(self, run_id: str) -> Iterator[None]:
        if self._control.destroyed:
            raise RunError("This agent has been destroyed. Make a new one.")
        with self._lock:
            self._serves[run_id] += 1
            before, self._last_run_id = self._last_run_id, run_id
        try:
            yield
        except RunError as error:
            with self._lock:
                if error.run_id is None and self._last_run_id == run_id:  # It was refused, so it never began.
                    self._last_run_id = before
            raise
        finally:
            with self._lock:
                self._serves[run_id] -= 1
                if not self._serves[run_id]:
                    del self._serves[run_id]

    def _meant(self, run_id: str | None) -> list[str]:
        """The runs that a call means. With no ``run_id``: those under way, or else the last one."""
        if run_id is not None:
            return [check_run_id(run_id)]
        with self._lock:
            return list(self._serves) or ([self._last_run_id] if self._last_run_id else [])

    async def _root_state(self, run_id: str, *, missing_ok: bool = False) -> RunState:
        root_id = root_of(run_id)
        return fold(root_id, await read_events(self.store, root_id, missing_ok=missing_ok))

    @staticmethod
    def _log_failure(task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("A background run stopped, and can be continued: %s", error)

    async def approve(
        self,
        action_id: str,
        *,
        approver_id: str,
        reason: str | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Action:
        """Approve a pending action. Other ``inputs`` make a new one, which meets the gate again."""
        return await self._ledger.approve(action_id, approver_id=approver_id, reason=reason, inputs=inputs)

    async def deny(self, action_id: str, *, approver_id: str, reason: str | None = None) -> Action:
        """Refuse a pending action. The model is told the reason."""
        return await self._ledger.deny(action_id, approver_id=approver_id, reason=reason)

    async def settle(self, action_id: str, *, happened: bool, by: str, reason: str | None = None) -> Action:
        """Say whether an action whose outcome is unknown took effect."""
        return await self._ledger.settle(action_id, happened=happened, by=by, reason=reason)

    def pause(self, run_id: str | None = None) -> None:
        """Hold a run, or every run of this agent, before its next model call or tool call."""

        async def ask(run_id: str) -> None:
            state = await self._root_state(run_id)
            if not state.finished:
                await self._control.ask(state.id, state.user_id, "pause")

        if run_id is None:
            self._control.paused = True
        else:
            _background.block_on(ask(check_run_id(run_id)))

    def resume(self, run_id: str | None = None) -> None:
        """Lift a pause. A run that has already returned as ``"paused"`` needs ``continue_run`` as well."""

        async def lift() -> None:
            for each in self._meant(run_id):
                await self._control.lift_pause((await self._root_state(each)).id if run_id else each)

        if run_id is None or self._meant(None) == [run_id]:
            self._control.paused = False
        _background.block_on(lift())

    def cancel(self, run_id: str | None = None) -> None:
        """End a run with its sub-agents, cutting off what runs and withdrawing what waits.

        With no ``run_id``, end every run that this agent has under way, or else its last one.
        """

        async def end() -> None:
            for each in self._meant(run_id):
                state = await self._root_state(each, missing_ok=not run_id)
                if state.seq or each in self._serves:
                    await closing.cancel(self._control, state)

        _background.block_on(end())

    def is_running(self, run_id: str | None = None) -> bool:
        """Say whether any process is driving this run, or whether this agent is driving any."""
        if run_id is None:
            return bool(self._serves)
        return _background.block_on(self.store.is_leased(stream_of(check_run_id(run_id))))

    def is_paused(self, run_id: str | None = None) -> bool:
        async def paused() -> bool:
            for each in self._meant(run_id):
                state = await self._root_state(each, missing_ok=not run_id)
                if not state.finished and await self._control.wish(state.id) == "pause":
                    return True
            return False

        return (run_id is None and self._control.paused) or _background.block_on(paused())

    def get_metrics(self, run_id: str | None = None) -> Metrics:
        """Return the totals of a run, by default the one begun last, with its sub-agents."""
        return self._view(metrics_of, run_id) or Metrics()

    def get_audit_trail(self, run_id: str | None = None) -> list[AuditEntry]:
        """Return all that happened in a run, by default the one begun last, and in its sub-agents."""
        return self._view(audit_of, run_id) or []

    def _view(self, read: Callable[[Store, str], Coroutine[Any, Any, T]], run_id: str | None) -> T | None:
        if run_id is not None:
            return _background.block_on(read(self.store, check_run_id(run_id)))
        with contextlib.suppress(RunError):  # The last run is not recorded yet, or its user was deleted.
            if last := self._last_run_id:
                return _background.block_on(read(self.store, last))
        return None

    def on_cleanup(self, callback: Callback) -> Callback:
        """Have a plain or async function called once when the agent is destroyed. A failure is logged."""
        self._cleanups.append(callback)
        return callback

    def destroy(self) -> None:
        """Interrupt the agent's runs, which another agent can continue, and let go of all that it holds."""
        rest = self._release(self._begin_destroying())
        if self._serves:
            _background.submit(rest)  # The runs may need this very thread in order to wind down.
        else:
            _background.block_on(rest)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._release(self._begin_destroying())

    def _begin_destroying(self) -> list[Awaitable[Any]]:
        self._control.destroy()
        with self._lock:
            callbacks, self._cleanups = self._cleanups, []
        started = []
        for callback in callbacks:
            with _logged():
                started.append(callback())
        return [each for each in started if inspect.isawaitable(each)]

    async def _release(self, cleanups: list[Awaitable[Any]]) -> None:
        with anyio.move_on_after(_WIND_DOWN_SECONDS):
            while self._serves:
                await anyio.sleep(0.01)
        cleanups += [server._close() for server in self._blueprint.servers]
        cleanups.append(self._blueprint.model.aclose())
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
