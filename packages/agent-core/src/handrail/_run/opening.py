"""Starting a run in the store, or taking up one that is there."""

from __future__ import annotations

import dataclasses
import logging

import anyio

from handrail._base.errors import RunError
from handrail._base.files import user_storage
from handrail._journal import sessions
from handrail._journal.events import ModelReplied, RunContinued, RunStarted, TaskChanged
from handrail._journal.ids import stream_of
from handrail._journal.journal import Journal
from handrail._journal.reading import fold, no_such_run, read_tree
from handrail._journal.sealing import unseal
from handrail._journal.sessions import Session
from handrail._journal.signals import POLL_SECONDS
from handrail._journal.state import Conversation, RunState
from handrail._models.prices import recorded_cost
from handrail._run import attachments, turns
from handrail._run.blueprint import Blueprint
from handrail._run.closing import cancelled
from handrail._run.model_step import update_tools
from handrail._run.request import RunRequest
from handrail._run.runs import Runs
from handrail._run.scope import Scope
from handrail._run.voided import voided, withdraw
from handrail_action_kernel import Lease, PrunedError

log = logging.getLogger("handrail")


async def open_run(
    blueprint: Blueprint, runs: Runs, request: RunRequest, lease: Lease, secrets: frozenset[str] = frozenset()
) -> Journal:
    """Return the journal of the run that a request names, and start the run if it is new.

    ``secrets`` are those that a sub-agent's message may quote.
    """
    store, run_id = runs.store, request.run_id
    if stored := await store.read(stream_of(run_id)):
        state = fold(run_id, stored)
        check_same_run(blueprint, request, state)
        if state.start.session_id is not None and not state.finished:
            state = await sessions.fold_with_history(store, run_id, stored)
        journal = Journal(store, lease, state, runs.listeners.notify)
        journal.hide(secrets)
        return journal
    if request.message is None:
        raise no_such_run(run_id)
    if request.key is not None:  # The first write would refuse too, but only after files and cancelling.
        head = await store.view(lambda reader: reader.head(stream_of(run_id)))
        if head and head.pruned:
            raise PrunedError(head.name, head.phase, None)
    start = RunStarted(
        agent=blueprint.name,
        message=await attachments.put_away(user_storage(store, request.user_id), request.message),
        context=request.context,
        session_id=request.session_id,
        parent_action_id=request.parent_action_id,
        source=blueprint.source,
        key=request.key,
        skills=blueprint.skill_digests,
    )
    if request.session_id is None:
        state = RunState(run_id, request.user_id, start, Conversation(secrets=secrets))
        journal = Journal(store, lease, state, runs.listeners.notify)
        await journal.write(start)
        return journal
    session = await turns.open_session(runs, request.session_id, request.user_id)
    await turns.make_way(runs, session, run_id, request.if_waiting)
    async with turns.next_turn(runs, session, run_id) as turn:
        start = dataclasses.replace(
            start, previous=turn.session.before_last, previous_seq=turn.previous_seq, preface=turn.preface
        )
        state = RunState(run_id, request.user_id, start, turn.conversation)
        journal = Journal(store, lease, state, runs.listeners.notify)
        await journal.write_with(start, turn.session.save)
    return journal


def check_same_run(blueprint: Blueprint, request: RunRequest, state: RunState) -> None:
    start = state.start
    if (request.message or request.user_id is not None) and state.user_id != request.user_id:
        raise RunError(f"Run {state.id} belongs to another user. Pass that user's user_id to continue it.")
    if start.agent != blueprint.name and not request.parent_action_id:  # A sub-agent goes by its call.
        raise RunError(
            f"Run {state.id} belongs to the agent {start.agent!r}, not {blueprint.name!r}. "
            "Continue it with that agent, or use another key."
        )
    is_same = (request.message, request.session_id) == (start.message, start.session_id)
    if request.message and not request.parent_action_id and not is_same:
        raise RunError(
            f"This key already names run {state.id}, with another message or session. Use a new key."
        )


async def pick_up(scope: Scope) -> bool:
    """Make a run ready for its next step, and say whether it has one."""
    state, request = scope.state, scope.request
    await scope.equip()
    if scope.parent is None and state.open_calls and await scope.runs.pending(state):
        await withdraw(scope.runs, await voided(scope.blueprint, scope.runs, state))
    is_retasked = request.parent_action_id != state.called_by
    is_fresh = state.seq == 1 and request.message is not None  # Else it lay in a queue, which is no work.
    if not _warn_of_changes(scope) and not is_retasked and await _waits_as_before(scope):
        return False
    if state.step:
        await _recall_spending(scope)
    session = await _session_of(scope)
    if session and state.id in session.aside:
        session = await _rejoin(scope, session)
    elif not is_fresh:
        await scope.journal.write(RunContinued())
    if is_retasked:
        await _change_task(scope)
    if not is_fresh:
        await update_tools(scope)
        await scope.journal.write()
    for other_id in session.aside if session else ():
        other = await scope.runs.find(other_id)
        if other and not other.finished:
            await scope.repeats.note_waiting(other_id)
    return True


def _warn_of_changes(scope: Scope) -> bool:
    state = scope.state
    differ = scope.equipment.toolbox.unlike(state.conversation.tools) if state.step else []
    if differ:
        message = (
            f"These tools have changed since run {state.id} last ran: {', '.join(differ)}. "
            "No earlier approval holds for them."
        )
        log.warning(message)
        scope.warnings.append(message)
    return bool(differ)


async def _waits_as_before(scope: Scope) -> bool:
    state = scope.state
    if state.status != "waiting":
        return False
    pending = await scope.runs.pending(state)
    # Only a person ends these waits. For any other, it takes a try to find out.
    return [item.id for item in pending if item.kind in ("approval", "question")] == state.waits_for


async def _recall_spending(scope: Scope) -> None:
    for stream in (await read_tree(scope.runs.store, scope.state.id)).values():
        for stored in stream:
            if stored.type == ModelReplied.type and isinstance(event := unseal(stored), ModelReplied):
                cost = None if scope.limits.cost is None else recorded_cost(stored.data, stored.at)
                scope.spending.recall(dataclasses.replace(event.reply, cost=cost))


async def _session_of(scope: Scope) -> Session | None:
    session_id = scope.state.start.session_id
    return None if session_id is None else await sessions.find_session(scope.runs.store, session_id)


async def _rejoin(scope: Scope, session: Session) -> Session:
    """Take the session's next turn, once the run that has the present one has stopped."""
    state, runs = scope.state, scope.runs
    own = state.conversation
    while True:
        try:
            async with turns.next_turn(runs, session, state.id) as turn:
                event = RunContinued(
                    previous=turn.session.before_last,
                    previous_seq=turn.previous_seq,
                    preface=(*turn.preface, *turns.reminder(state)),
                )
                state.conversation = turn.conversation
                scope.journal.hide(own.secrets)
                await scope.journal.write_with(event, turn.session.save)
            await scope.equip()
            return turn.session
        except turns.SessionBusy:
            with scope.timer.stopped():
                await anyio.sleep(POLL_SECONDS)
            session = await turns.open_session(runs, session.id, state.user_id)


async def _change_task(scope: Scope) -> None:
    """Go on under an approver's edit. The model decides anew on each call that no person has approved."""
    journal, request, runs = scope.journal, scope.request, scope.runs
    assert request.message is not None and request.parent_action_id is not None
    results = []
    for opened in scope.state.open_calls.values():
        action = await runs.ledger.latest(opened.action_id)
        if action is None or not (action.phase == "unknown" or action.approver_id):
            end = cancelled("An approver changed the task, so this call was withdrawn.")
            results.append(await runs.closer.withdraw(journal, opened, end))
    await journal.write(*results, TaskChanged(action_id=request.parent_action_id, text=request.message.text))
