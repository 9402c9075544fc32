"""A session as a person reads it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from handrail._base.errors import RunError
from handrail._journal.reading import find_all
from handrail._journal.sessions import find_session
from handrail._journal.state import as_text
from handrail._run.runs import Runs
from handrail._views.events import RunEvent, Viewer
from handrail_action_kernel import Query

_SHOWN = ("run_started", "model_replied", "tool_returned", "question_answered")


@dataclass(frozen=True, kw_only=True)
class SessionMessage:
    """One thing that was said, or one call's result. Secret inputs are redacted."""

    role: Literal["user", "assistant", "tool"]
    text: str
    run_id: str
    seq: int
    """The place in its run of the event that it comes from."""
    timestamp: datetime
    details: dict[str, Any] = field(repr=False)
    """That event's, such as an assistant's ``calls`` or a tool's ``name``, ``inputs`` and ``phase``."""

    def to_json(self) -> dict[str, Any]:
        """Return the message as JSON, with secret inputs redacted."""
        return {**vars(self), "timestamp": self.timestamp.isoformat()}


async def messages_of(runs: Runs, session_id: str, user_id: str | None) -> list[SessionMessage]:
    """Return what was said in a session, in the order in which it was. Compaction takes nothing from it."""
    session = await find_session(runs.store, session_id)
    if session is None:
        return []
    if session.user_id != user_id:
        raise RunError(f"Session {session_id!r} belongs to another user. Pass that user's user_id.")
    rows = await find_all(runs.store, Query(kind="run", session_id=session_id, user_id=user_id))
    streams = await runs.store.view(lambda reader: reader.read_many(row.name for row in rows))
    stored = [(row.id, event) for row in rows for event in streams.get(row.name, ()) if event.type in _SHOWN]
    viewer = Viewer(runs, await runs.ledger.actions(session_id=session_id, user_id=user_id, limit=None))
    found = []
    for run_id, event in sorted(stored, key=lambda pair: pair[1].position):
        found += _messages(await viewer.show(run_id, event))
    return found


def _messages(event: RunEvent) -> list[SessionMessage]:
    def message(role: Literal["user", "assistant", "tool"], text: str) -> SessionMessage:
        return SessionMessage(
            role=role,
            text=text,
            run_id=event.run_id,
            seq=event.seq,
            timestamp=event.timestamp,
            details=details,
        )

    details = event.details
    match event.type:
        case "run_started":
            return [message("user", details["message"])]
        case "question_answered":
            return [message("assistant", details["question"]), message("user", as_text(details["answer"]))]
        case "model_replied":
            return [message("assistant", details["text"])]
    return [message("tool", details["text"])]
