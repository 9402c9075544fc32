"""Driving a run: take its lease, start or pick it up, run the loop, and leave it in a known state."""

from __future__ import annotations

import contextlib
from typing import Any

import anyio

from handrail._base.errors import HandrailError, RunError
from handrail._journal import sessions
from handrail._journal.events import RunFinished, RunInterrupted
from handrail._journal.ids import stream_of
from handrail._journal.roster import ROSTER, enlist
from handrail._journal.signals import POLL_SECONDS
from handrail._journal.state import RunState
from handrail._run.blueprint import Blueprint
from handrail._run.closing import cancelled
from handrail._run.loop import loop
from handrail._run.opening import check_same_run, open_run, pick_up
from handrail._run.request import RunRequest
from handrail._run.result import RunResult, result_of
from handrail._run.runs import Runs
from handrail._run.scope import Scope
from handrail._tracing import spans as traces
from handrail_action_kernel import KernelError, Lease, LeaseHeldError, LeaseLostError
from handrail_action_kernel.internal import invoke


async def drive(
    blueprint: Blueprint, runs: Runs, request: RunRequest, parent: Scope | None = None
) -> RunResult[Any]:
    """Take a run as far as it can go. If someone else is driving it, wait for them."""
    run_id = request.run_id
    with traces.run_span(blueprint.name, blueprint.model, run_id, request.session_id) as span:
        while True:
            try:
                async with runs.store.lease(stream_of(run_id)) as lease:
                    state, warnings = await _drive_leased(blueprint, runs, request, lease, parent)
                break
            except (LeaseHeldError, LeaseLostError):
                if request.on_recorded and (found := await runs.find(run_id)):
                    check_same_run(blueprint, request, found)
                    request.on_recorded()
                await anyio.sleep(POLL_SECONDS)
                if runs.signals.destroyed:
                    raise _destroyed(run_id) from None
        # A cancel that came as the run stopped found the lease taken, and left the closing to us.
        signal = None if parent or state.finished else await runs.signals.get(run_id)
        if signal and signal.kind == "cancel":
            await runs.cancel(run_id, by=signal.by)
            state = await runs.get(run_id)
        traces.note_status(span, state.status)
    runs.listeners.notify(run_id)
    pending = await runs.pending(state) if state.status == "waiting" else []
    return result_of(state, pending, blueprint.answer_type, warnings)


async def record(blueprint: Blueprint, runs: Runs, request: RunRequest) -> RunState | None:
    """Put a run's start in the store, for the fleet to drive. If the run is there already, return it."""
    store, run_id = runs.store, request.run_id
    stream = stream_of(run_id)
    while (state := await runs.find(run_id)) is None:
        try:
            async with store.lease(stream) as lease:
                if await store.read(stream):
                    continue
                # The roster first: workers find a run there if this process gets no further than its start.
                await enlist(store, run_id, blueprint.name, request.user_id)
                try:
                    await open_run(blueprint, runs, request, lease)
                except (RunError, KernelError):
                    if not await store.read(stream):
                        await store.delete(ROSTER, run_id)
                    raise
            return None
        except (LeaseHeldError, LeaseLostError):
            await anyio.sleep(POLL_SECONDS)
    check_same_run(blueprint, request, state)
    return state


async def _drive_leased(
    blueprint: Blueprint, runs: Runs, request: RunRequest, lease: Lease, parent: Scope | None
) -> tuple[RunState, list[str]]:
    secrets = parent.state.conversation.secrets if parent else frozenset()
    journal = await open_run(blueprint, runs, request, lease, secrets)
    state = journal.state
    if request.on_recorded:
        request.on_recorded()
    if state.finished:
        return state, []
    if request.lift_pause and state.status == "paused":
        await runs.signals.lift_pause(state.id)
    try:
        scope = Scope(blueprint, runs, request, journal, parent)
        await _work(scope)
    except LeaseLostError:
        raise
    except BaseException as error:
        if isinstance(error, HandrailError):
            error.run_id = state.id
        elif isinstance(error, Exception) and parent is None:
            error.add_note(f"Run {state.id} can be continued.")
        # Only our own messages are known to hold no secret.
        cause = str(error) if isinstance(error, HandrailError) else type(error).__name__
        with anyio.CancelScope(shield=True), contextlib.suppress(KernelError):
            await journal.catch_up()
            if state.status == "running":
                await journal.write(RunInterrupted(error=cause))
        raise
    finally:
        if parent:
            parent.journal.hide(state.conversation.secrets)
    if state.finished and parent is None and journal.may_be_signalled():
        await runs.signals.clear(state.id)
    if state.finished and state.start.session_id is not None and journal.head:
        sessions.keep(state.start.session_id, journal.head, state.conversation)
    return state, scope.warnings


def _destroyed(run_id: str) -> RunError:
    return RunError(f"The agent was destroyed during run {run_id}. Continue the run with a new one.")


async def _work(scope: Scope) -> None:
    state, runs = scope.state, scope.runs
    signal = None
    with anyio.CancelScope() as cut_off, contextlib.ExitStack() as stack:
        if scope.parent is None:
            stack.enter_context(runs.signals.driving(state.id, cut_off))
        with scope.timer.scope:
            if await pick_up(scope):
                await _find_deps(scope)
                signal = await loop(scope)
    if cut_off.cancelled_caught:
        if runs.signals.destroyed:
            raise _destroyed(state.id)
        signal = await runs.signals.get(state.id)
    if cut_off.cancelled_caught or (signal and signal.kind == "cancel"):
        await runs.closer.close(scope.journal, cancelled(by=signal.by if signal else None))
    elif scope.timer.scope.cancelled_caught:
        limit = scope.limits.time
        reason = f"The run reached its limit on time ({limit} s). Raise Limits(time=...) to allow more."
        await runs.closer.close(scope.journal, RunFinished(status="limit_reached", reason=reason))


async def _find_deps(scope: Scope) -> None:
    """Those that the caller gave, else the agent's own, else its parent's."""
    own = scope.blueprint.deps
    if scope.deps is None and own is not None:
        scope.deps = await invoke(own, scope.info) if callable(own) else own
    elif scope.deps is None and scope.parent:
        scope.deps = scope.parent.deps
