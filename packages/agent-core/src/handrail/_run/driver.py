"""Driving a run: take its lease, start or pick it up, run the loop, and leave it in a known state."""

from __future__ import annotations

import contextlib
import logging

import anyio

from handrail._base.errors import HandrailError, RunError
from handrail._journal import events, sessions
from handrail._journal.journal import (
    ROSTER,
    Journal,
    enlist,
    fold,
    no_such_run,
    read_conversation,
    read_events,
    read_state,
)
from handrail._journal.signals import POLL_SECONDS, Control
from handrail._journal.state import RunState
from handrail._journal.waits import pending_of
from handrail._run import closing
from handrail._run.blueprint import Blueprint
from handrail._run.loop import loop
from handrail._run.model_step import update_tools
from handrail._run.result import RunResult, result_of
from handrail._run.scope import Order, Scope
from handrail._tracing import spans as traces
from handrail_action_kernel import ActionKernel, KernelError, Lease, LeaseHeldError, LeaseLostError

log = logging.getLogger("handrail")


async def drive(blueprint: Blueprint, control: Control, order: Order) -> RunResult:
    """Take a run as far as it can go. If someone else is driving it, wait for them."""
    store, run_id = control.store, order.run_id
    warnings: list[str] = []
    with traces.run_span(blueprint.name, blueprint.model, run_id, order.session_id) as span:
        while True:
            try:
                async with store.lease(events.stream_of(run_id)) as lease:
                    state = await _drive_leased(blueprint, control, order, lease, warnings)
                break
            except (LeaseHeldError, LeaseLostError):
                if order.on_recorded and (state := await read_state(store, run_id)).seq:
                    check_same_run(blueprint, order, state)
                    order.on_recorded()
                await anyio.sleep(POLL_SECONDS)
                if control.destroyed:
                    raise _destroyed(run_id) from None
        # A cancel that came as the run stopped found the lease taken, and left the closing to us.
        late = order.parent is None and not state.finished and await control.wish(run_id) == "cancel"
        if late and await closing.close_if_idle(control, run_id, "cancelled", closing.CANCELLED):
            state = await read_state(store, run_id)
        traces.note_status(span, state.status)
    control.notify(run_id)
    pending = await pending_of(ActionKernel(None, store=store), state) if state.status == "waiting" else []
    return result_of(state, pending, blueprint.answer_type, warnings)


async def record(blueprint: Blueprint, control: Control, order: Order) -> RunState | None:
    """Put a run's start in the store, for the fleet to drive. If the run is there already, return it."""
    store, run_id = control.store, order.run_id
    stream = events.stream_of(run_id)
    while not (state := await read_state(store, run_id)).seq:
        try:
            async with store.lease(stream) as lease:
                if await store.read(stream):
                    continue
                # The roster first: workers find a run there if this process gets no further than its start.
                await enlist(store, run_id, blueprint.name, order.user_id)
                try:
                    await _open(blueprint, control, order, lease)
                except RunError:
                    if not await store.read(stream):
                        await store.delete(ROSTER, run_id)
                    raise
            return None
        except (LeaseHeldError, LeaseLostError):
            await anyio.sleep(POLL_SECONDS)
    check_same_run(blueprint, order, state)
    return state


async def _drive_leased(
    blueprint: Blueprint, control: Control, order: Order, lease: Lease, warnings: list[str]
) -> RunState:
    journal = await _open(blueprint, control, order, lease)
    state = journal.state
    if order.on_recorded:
        order.on_recorded()
    if state.finished:
        await closing.settle_index(control, journal)  # Its last driver may have died just before this.
        return state
    if order.lift_pause and state.status == "paused":
        await control.lift_pause(state.id)
    try:
        await _work(Scope(blueprint, control, order, journal, warnings))
    except LeaseLostError:
        raise
    except BaseException as error:
        if isinstance(error, HandrailError):
            error.run_id = state.id
        elif isinstance(error, Exception) and order.parent is None:
            error.add_note(f"Run {state.id} can be continued.")
        # Only our own messages are known to hold no secret.
        cause = str(error) if isinstance(error, HandrailError) else type(error).__name__
        with anyio.CancelScope(shield=True), contextlib.suppress(KernelError):
            await journal.catch_up()
            if state.status == "running":
                await journal.write(("run_interrupted", {"error": cause}))
            await closing.settle_index(control, journal)
        raise
    await closing.settle_index(control, journal)
    return state


async def _open(blueprint: Blueprint, control: Control, order: Order, lease: Lease) -> Journal:
    store, run_id = control.store, order.run_id
    recorded = await read_events(store, run_id, missing_ok=True)
    if recorded:
        state = fold(run_id, recorded)
        check_same_run(blueprint, order, state)
        if state.start["previous"] and not state.finished:
            state = fold(run_id, recorded, await read_conversation(store, state.start["previous"]))
        return Journal(store, lease, state, control.notify)
    if order.message is None:
        raise no_such_run(run_id)
    previous = None
    if order.session_id is not None:
        previous = await sessions.join(control, order.session_id, run_id, order.user_id)
    state = RunState(run_id, await read_conversation(store, previous), user_id=order.user_id)
    start = {
        "agent": blueprint.name,
        "source": blueprint.source,
        "message": events.dump(order.message),
        "context": order.context,
        "session_id": order.session_id,
        "previous": previous,
        "parent_action_id": order.parent_action_id,
    }
    journal = Journal(store, lease, state, control.notify)
    await journal.index("running", start)
    await journal.write(("run_started", start))
    return journal


def check_same_run(blueprint: Blueprint, order: Order, state: RunState) -> None:
    if (order.message or order.user_id is not None) and state.user_id != order.user_id:
        raise RunError(f"Run {state.id} belongs to another user. Pass that user's user_id to continue it.")
    if state.start["agent"] != blueprint.name:
        raise RunError(
            f"Run {state.id} belongs to the agent {state.start['agent']!r}, not {blueprint.name!r}. "
            "Continue it with that agent, or use another key."
        )
    asked = order.message and (events.dump(order.message), order.session_id)
    if asked and not order.parent and asked != (state.start["message"], state.start["session_id"]):
        raise RunError(
            f"This key already names run {state.id}, with another message or session. Use a new key."
        )


def _destroyed(run_id: str) -> RunError:
    return RunError(f"The agent was destroyed during run {run_id}. Continue the run with a new one.")


async def _work(scope: Scope) -> None:
    state, control, limit = scope.state, scope.control, scope.limits.time
    stop = None
    with anyio.CancelScope() as cancelled, contextlib.ExitStack() as stack:
        if scope.parent is None:
            stack.enter_context(control.driving(state.id, cancelled))
        with anyio.move_on_after(None if limit is None else limit - state.seconds) as timer:
            scope.timer = timer
            await scope.open()
            if await _pick_up(scope):
                stop = await loop(scope)
    if cancelled.cancelled_caught and control.destroyed:
        raise _destroyed(state.id)
    if cancelled.cancelled_caught or stop == "cancel":
        await closing.close(control, scope.journal, "cancelled", closing.CANCELLED)
    elif timer.cancelled_caught:
        reason = f"The run reached its limit on time ({limit} s). Raise Limits(time=...) to allow more."
        await closing.close(control, scope.journal, "limit_reached", reason)


async def _pick_up(scope: Scope) -> bool:
    """Record that an earlier run goes on, unless there is nothing to go on with."""
    state = scope.state
    if state.seq == 1 and scope.order.message:  # Else it lay in a queue, which is not time at work.
        return True
    before, now = state.conversation.tools, scope.toolbox.fingerprints
    if state.step and (differ := sorted(n for n in {*before, *now} if before.get(n) != now.get(n))):
        message = (
            f"These tools have changed since run {state.id} last ran: {', '.join(differ)}. "
            "No earlier approval holds for them."
        )
        log.warning(message)
        scope.warnings.append(message)
    elif state.status == "waiting":
        pending = await pending_of(scope.kernel, state)
        if [item.id for item in pending if item.kind == "approval"] == state.waits_for:
            return False
    await scope.journal.index("running")
    await scope.journal.write(("run_continued", {}))
    await update_tools(scope)
    return True
