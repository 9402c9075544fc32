"""Which runs and sessions ``prune`` may remove."""

from __future__ import annotations

import logging
from collections import Counter
from functools import partial
from typing import get_args

from handrail._journal.events import Ending
from handrail._journal.ids import stream_of
from handrail._journal.sessions import SESSIONS, Session, last_turn, read_session
from handrail_action_kernel import ConflictError, DamagedError, Listed, Query, Reader, Transaction
from handrail_action_kernel.internal import Pruning

log = logging.getLogger("handrail")
_ENDED = get_args(Ending)
_UNFINISHED = ("running", "interrupted", "waiting", "paused")
_OPEN_ACTIONS = ("proposed", "pending_approval", "approved", "executing", "unknown")
_REMEMBERED = 10_000


def prune_runs(pruning: Pruning) -> None:
    """Remove the finished runs that no open session goes on from, and the sessions that are over."""
    needed: dict[str, set[str] | None] = {}

    def is_needed(run: Listed) -> bool:
        if run.session_id is None:
            return False
        if run.session_id not in needed:
            if len(needed) >= _REMEMBERED and not pruning.dry_run:
                needed.clear()
            needed[run.session_id] = _close_or_trace(pruning, run.session_id)
        runs = needed[run.session_id]
        return runs is None or run.id in runs

    for runs in pruning.pages(Query(kind="run", parent=None, until=pruning.before, order="oldest")):
        ended = [run for run in runs if run.phase in _ENDED and run.updated_at < pruning.before]
        pruning.remove_runs([run for run in ended if not is_needed(run)])


def _close_or_trace(pruning: Pruning, session_id: str) -> set[str] | None:
    """Remove a session that is over. Return the runs that it needs otherwise, or ``None`` if unsure."""
    try:
        is_over = partial(_is_over, pruning=pruning, session_id=session_id)
        if pruning.store.view_sync(is_over) and pruning.step(partial(_close, pruning, session_id)):
            return set()
        return pruning.store.view_sync(lambda reader: _traced(reader, read_session(reader, session_id)))
    except (DamagedError, LookupError, TypeError) as error:
        log.warning("Session %r is kept whole, as it cannot be read. %s", session_id, error)
        return None


def _is_over(reader: Reader, pruning: Pruning, session_id: str) -> bool:
    record = reader.get(SESSIONS, session_id)
    if record is None or record.updated_at >= pruning.before:
        return False
    latest = reader.search(Query(kind="run", session_id=session_id, order="updated"), 1).rows
    return not (
        any(run.updated_at >= pruning.before for run in latest)
        or reader.count(Query(kind="run", session_id=session_id, phases=_UNFINISHED))
        or reader.count(Query(session_id=session_id, phases=_OPEN_ACTIONS))
    )


def _close(pruning: Pruning, session_id: str, reader: Reader) -> Counter[str]:
    session = read_session(reader, session_id)
    if session is None or not _is_over(reader, pruning, session_id):
        return Counter()
    if isinstance(reader, Transaction):
        try:
            reader.delete(SESSIONS, session_id, expected_version=session.version)
        except ConflictError:  # A message has just come.
            return Counter()
    return Counter(sessions=1) + pruning.forget(reader, session.user_id, "session", session_id)


def _traced(reader: Reader, session: Session | None) -> set[str]:
    """Return the runs from which a session's conversation is rebuilt: those since its last compaction."""
    if session is None:
        return set()
    turns: set[tuple[str, int | None]] = set()
    # In format 1, the last run may have died before its first event.
    last = session.last if session.last and reader.head(stream_of(session.last)) else session.before_last
    waiting: list[tuple[str, int | None]] = [(run_id, None) for run_id in (last, *session.aside) if run_id]
    while waiting:
        turn = run_id, seq = waiting.pop()
        if turn not in turns and (stored := reader.read(stream_of(run_id))[:seq]):
            turns.add(turn)
            if previous := last_turn(stored).previous:
                waiting.append(previous)
    return {run_id for run_id, _ in turns}
