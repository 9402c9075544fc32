"""Ending a run early. It needs no agent, so any process with the store can do it."""

from __future__ import annotations

import anyio

from handrail._base.messages import ToolCall, ToolResult
from handrail._journal.events import child_run_id, root_of, stream_of
from handrail._journal.journal import INDEX, Journal, descendants, read_state
from handrail._journal.signals import WISHES, Control
from handrail._journal.state import RunState
from handrail._journal.waits import current_action
from handrail._run import outcomes
from handrail._run.answers import finished
from handrail._run.limits import Limits
from handrail_action_kernel import Action, ActionKernel, LeaseHeldError

CANCELLED = "The run was cancelled."


async def close(control: Control, journal: Journal, status: str, reason: str) -> None:
    """End a run and those below it. What waits is withdrawn, and every open call gets a result."""
    await journal.catch_up()
    state = journal.state
    if state.finished:
        return
    for child_id in await descendants(control.store, state.id):
        if child_id.rpartition(".")[0] == state.id:
            await close_if_idle(control, child_id, status, reason)
    ledger = ActionKernel(None, store=control.store)
    results = []
    for call in state.open_calls.values():
        action = await _withdraw(ledger, call.action_id, reason)
        result = await end_call(control, state.id, call.call, action)
        results.append(outcomes.returned(call, outcomes.clipped(result, Limits().result_chars), action))
    await journal.write(*results, finished(status, reason))


async def end_call(control: Control, run_id: str, call: ToolCall, action: Action | None) -> ToolResult:
    """Return the result of a call that will go no further. A sub-agent that it began ends with it."""
    if action and action.phase in outcomes.REFUSED:
        child_id = child_run_id(run_id, action.id)
        if await control.store.get(INDEX, child_id):
            await close_if_idle(control, child_id, "cancelled", f"Its call was refused. {action.reason}")
            return outcomes.half_done(call, action)
    return outcomes.result_of(call, action)


async def _withdraw(ledger: ActionKernel, action_id: str, reason: str) -> Action | None:
    action = await current_action(ledger, action_id)
    if action is None:
        return None
    if action.suspended and action.suspended.get("kind") == "actions":
        for nested in action.suspended["ids"]:
            await _withdraw(ledger, nested, reason)
    return await ledger.cancel(action.id, by="handrail", reason=reason)


async def close_if_idle(control: Control, run_id: str, status: str, reason: str) -> bool:
    """End a run unless someone is driving it, and say whether it is over now."""
    store = control.store
    try:
        async with store.lease(stream_of(run_id)) as lease:
            state = await read_state(store, run_id)
            if state.seq and not state.finished:
                journal = Journal(store, lease, state, control.notify)
                await close(control, journal, status, reason)
                await settle_index(control, journal)
            return True
    except LeaseHeldError:
        return False


async def settle_index(control: Control, journal: Journal) -> None:
    """List a run under the status at which it stopped. A finished run needs no more wishes."""
    with anyio.CancelScope(shield=True):
        listed = await control.store.get(INDEX, journal.state.id)
        if listed is None or listed.tag != journal.state.status:
            await journal.index(journal.state.status)
        if journal.state.finished and root_of(journal.state.id) == journal.state.id:
            await control.store.delete(WISHES, journal.state.id)


async def cancel(control: Control, state: RunState) -> None:
    """Cancel a root run, wherever it is driven."""
    if not state.finished:
        await control.ask(state.id, state.user_id, "cancel")
        if await close_if_idle(control, state.id, "cancelled", CANCELLED):
            await control.store.delete(WISHES, state.id)
