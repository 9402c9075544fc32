"""Taking recorded runs through the one loop again, on a store that is thrown away."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from handrail._journal.state import RunState, as_text
from handrail._rerun.playback import Difference, Playback, call_text
from handrail._rerun.recording import read_recording
from handrail._run.blueprint import Blueprint
from handrail._run.driver import drive
from handrail._run.request import RunRequest
from handrail._run.runs import Runs
from handrail._views.metrics import Metrics, metrics_of
from handrail_action_kernel import Listed, Store
from handrail_action_kernel.internal import redact


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One recorded run beside its rerun. Secret inputs are redacted."""

    run_id: str
    session_id: str | None
    message: str
    differences: list[Difference]
    stopped_at: str | None
    """The call that has no record."""
    is_whole: bool
    """Whether both came to their end, so that their costs can be compared."""
    was: Metrics
    now: Metrics


def conversation_of(row: Listed) -> tuple[str | None, str | None]:
    return (row.session_id, None) if row.session_id is not None else (None, row.id)


async def rerun(
    blueprint: Blueprint, store: Store, rows: Sequence[Listed]
) -> AsyncGenerator[Comparison | None, None]:
    """Yield a comparison for each of these root runs, or ``None`` if its conversation has been stopped.

    The rows come oldest first, so that budgets and memory pass from one conversation to the next.
    """
    rerunner = _Rerunner(blueprint, store)
    stopped = set()
    try:
        for row in rows:
            found = None if conversation_of(row) in stopped else await rerunner.compare(row.id)
            if found and found.stopped_at:
                stopped.add(conversation_of(row))
            yield found
    finally:
        await rerunner.scratch.store.aclose()


class _Rerunner:
    def __init__(self, blueprint: Blueprint, store: Store) -> None:
        self._blueprint, self._store = blueprint, store
        self._playback: Playback | None = None
        self.scratch = Runs(Store(":memory:"), self._now)

    def _now(self) -> datetime:
        return self._playback.now if self._playback else datetime.now(UTC)

    async def compare(self, run_id: str) -> Comparison:
        recording = await read_recording(self._store, run_id)
        was, scratch = recording.state, self.scratch
        playback = self._playback = Playback(recording, scratch.store)
        request = RunRequest(
            run_id=run_id,
            user_id=was.user_id,
            message=recording.message,
            session_id=was.start.session_id,
            if_waiting="cancel",
            context=was.start.context,
            make_kernel=playback.kernel,
        )
        with playback.stop:
            await drive(self._blueprint, scratch, request)
        now, differences = await scratch.get(run_id), playback.differences
        if now.finished:
            differences += [Difference("call", call_text(each.made), None) for each in playback.unmade]
        is_whole = recording.is_whole and now.finished
        if is_whole and _outcome(was) != _outcome(now):
            differences.append(Difference("answer", as_text(_outcome(was)), as_text(_outcome(now))))
        secrets = playback.secrets | now.conversation.secrets
        return Comparison(
            run_id=run_id,
            session_id=was.start.session_id,
            message=redact(recording.message.text, secrets),
            differences=[
                Difference(each.kind, *redact([each.was, each.now], secrets)) for each in differences
            ],
            stopped_at=redact(playback.stopped_at, secrets),
            is_whole=is_whole,
            was=await metrics_of(self._store, run_id),
            now=await metrics_of(scratch.store, run_id),
        )


def _outcome(state: RunState) -> object:
    """The answer, or why there is none."""
    assert state.end
    return state.end.output if state.end.reason is None else f"({state.end.reason})"
