"""A session is a chain of runs, of which the record names the last."""

from __future__ import annotations

from handrail._base.errors import RunError
from handrail._journal.journal import is_driven, read_state
from handrail._journal.signals import Control
from handrail._journal.waits import describe, pending_of
from handrail._run.closing import close_if_idle
from handrail_action_kernel import ActionKernel, ConflictError

SESSIONS = "session"


async def join(control: Control, session_id: str, run_id: str, user_id: str | None) -> str | None:
    """Make a new run the session's last, and return the one before it."""
    store = control.store
    busy = RunError(f"Session {session_id!r} is busy with another message. Send this one when that is done.")
    record = await store.get(SESSIONS, session_id)
    previous: str | None = None
    if record is not None:
        if record.user_id != user_id:
            raise RunError(f"Session {session_id!r} belongs to another user. Choose another session_id.")
        previous = record.value["run_id"]
        assert previous is not None
        # Asked before the stream is read, as a run takes its lease before its first event.
        driven = previous != run_id and await is_driven(store, previous)
        last = await read_state(store, previous)
        if driven and not last.finished:
            raise busy
        if not last.seq:  # Its process died before the first event.
            previous = record.value["previous"]
        elif not last.finished:
            pending = await pending_of(ActionKernel(None, store=store), last)
            # A call that its own caller cut off is told to the model as unknown, and the talk goes on.
            if last.status == "interrupted":
                pending = [item for item in pending if item.kind != "unknown"]
            if pending or last.status in ("waiting", "paused"):
                what = {"paused": "resume", "running": "recovery from a crash"}.get(last.status)
                what = what or describe(pending) or "continue_run"
                raise RunError(
                    f"Session {session_id!r} waits for {what}. Continue or cancel run {previous} first."
                )
            if not await close_if_idle(control, previous, "cancelled", "A newer message took its place."):
                raise busy
    try:
        await store.put(
            SESSIONS,
            session_id,
            {"run_id": run_id, "previous": previous},
            expected_version=record.version if record else 0,
            user_id=user_id,
            durable=False,
        )
    except ConflictError:
        raise busy from None
    return previous
