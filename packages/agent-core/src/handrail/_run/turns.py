"""Giving a run its turn in a session, and telling it of the session's runs that wait."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from dataclasses import dataclass

from handrail._base.errors import RunError
from handrail._base.messages import Message, ToolResult, UserMessage
from handrail._journal import sessions
from handrail._journal.events import ToolReturned
from handrail._journal.ids import stream_of
from handrail._journal.reading import read_events
from handrail._journal.roster import is_driven
from handrail._journal.sealing import unseal
from handrail._journal.sessions import Session
from handrail._journal.state import Conversation, OpenCall, RunState, late_results
from handrail._journal.waits import describe, pending_behind
from handrail._run import outcomes
from handrail._run.closing import cancelled
from handrail._run.request import IfWaiting
from handrail._run.runs import Runs
from handrail_action_kernel import ConflictError, LeaseHeldError


class SessionBusy(RunError):
    def __init__(self, session_id: str) -> None:
        super().__init__(
            f"Session {session_id!r} is busy with another message. Send this one when that is done."
        )


@dataclass(frozen=True)
class SessionTurn:
    """It is taken by saving ``session`` together with the run's event."""

    session: Session
    previous_seq: int | None
    preface: tuple[Message, ...]
    conversation: Conversation


async def open_session(runs: Runs, session_id: str, user_id: str | None) -> Session:
    session = await sessions.find_session(runs.store, session_id) or Session(id=session_id, user_id=user_id)
    if session.user_id != user_id:
        raise RunError(f"Session {session_id!r} belongs to another user. Choose another session_id.")
    return session


async def make_way(runs: Runs, session: Session, run_id: str, if_waiting: IfWaiting) -> None:
    """Deal with the session's unfinished runs as a new message asks, or raise ``RunError``."""
    for other_id in filter(None, (session.last, *session.aside)):
        # Asked before the stream is read, as a run takes its lease before its first event.
        driven = other_id != run_id and await is_driven(runs.store, other_id)
        other = await runs.find(other_id)
        if other is None or other.finished:
            continue
        if driven:
            raise SessionBusy(session.id)
        what = await _waits_for(runs, other)
        if what and if_waiting == "refuse":
            raise RunError(
                f"Session {session.id!r} waits for {what}. Continue or cancel run {other_id} first, or pass "
                'if_waiting="alongside".'
            )
        if what and if_waiting == "alongside":
            continue
        if not await runs.closer.close_if_idle(other_id, cancelled("A newer message took its place.")):
            raise SessionBusy(session.id)


async def _waits_for(runs: Runs, state: RunState) -> str | None:
    pending = await runs.pending(state)
    # A call that its own caller cut off is told to the model as unknown, and the talk goes on.
    if state.status == "interrupted":
        pending = [item for item in pending if item.kind != "unknown"]
    if not pending and state.status not in ("waiting", "paused"):
        return None
    what = {"paused": "resume", "running": "recovery from a crash"}.get(state.status)
    return what or describe(pending) or "continue_run"


@contextlib.asynccontextmanager
async def next_turn(runs: Runs, session: Session, run_id: str) -> AsyncIterator[SessionTurn]:
    """Yield the session's next turn, for the block to save. If another run has it, raise ``SessionBusy``."""
    try:
        async with contextlib.AsyncExitStack() as stack:
            last = await _last_run(runs, session)
            if last and not last.finished:
                # It must not go on while it is being set aside.
                await stack.enter_async_context(runs.store.lease(stream_of(last.id)))
                last = await _last_run(runs, session)
            yield await _turn_after(runs, session, last, run_id)
    except (ConflictError, LeaseHeldError):
        raise SessionBusy(session.id) from None


async def _last_run(runs: Runs, session: Session) -> RunState | None:
    # In format 1, a session could name a run whose process died before its first event.
    for run_id in filter(None, (session.last, session.before_last)):
        if stored := await runs.store.read(stream_of(run_id)):
            return await sessions.fold_with_history(runs.store, run_id, stored)
    return None


async def _turn_after(runs: Runs, session: Session, last: RunState | None, run_id: str) -> SessionTurn:
    preface: list[Message] = []
    aside = []
    if last and not last.finished:
        aside.append(last.id)
        preface += await _results_so_far(runs, last)
    for other_id in session.aside:
        other = await runs.find(other_id) if other_id != run_id else None
        if other and other.finished:
            preface += await _ending(runs, other)
        elif other:
            aside.append(other_id)
    after = dataclasses.replace(
        session, last=run_id, before_last=last.id if last else None, aside=tuple(aside)
    )
    if last is None:
        return SessionTurn(after, None, tuple(preface), Conversation())
    return SessionTurn(after, last.seq, tuple(preface), last.conversation)


async def _results_so_far(runs: Runs, state: RunState) -> list[Message]:
    """Every call needs a result before the next message, so each open one gets a word on its wait."""
    stand_ins = {
        position: await _stand_in(runs, state.id, opened) for position, opened in state.open_calls.items()
    }
    return state.results_so_far(stand_ins) if stand_ins else []


async def _stand_in(runs: Runs, run_id: str, opened: OpenCall) -> ToolResult:
    action = await runs.ledger.latest(opened.action_id)
    if action and (action.phase in outcomes.REFUSED or action.settled_by):  # A person has ended the wait.
        return await runs.closer.end_call(run_id, opened.call, action)
    return outcomes.still_waiting(opened.call, await pending_behind(runs.ledger, run_id, opened.action_id))


async def _ending(runs: Runs, state: RunState) -> list[Message]:
    """Return what the model is told of a run that was ended while it stood aside."""
    results = []
    for stored in reversed((await read_events(runs.store, state.id))[:-1]):
        if not isinstance(event := unseal(stored), ToolReturned):
            break
        results.append(event.result)
    return [late_results(results[::-1])] if results else []


def reminder(state: RunState) -> tuple[Message, ...]:
    """Return what a run that stood aside with no open call needs, for its model to know what to answer."""
    if state.open_calls or state.answer:
        return ()
    return (UserMessage(f"[Go on with this earlier request]\n{state.start.message.text}"),)
