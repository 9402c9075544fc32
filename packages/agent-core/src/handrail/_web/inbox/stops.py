"""Why a run has stopped, and what a person can do about it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from handrail._journal.state import RunState
from handrail._journal.waits import Pending
from handrail._web.inbox.verdicts import WAITING, verdicts_of
from handrail_action_kernel import Action

_INTERRUPTIONS = ("CancelledError", "KeyboardInterrupt", "SystemExit")
_NOTHING_TWICE = "Nothing that is recorded happens again."
# A kind of wait -> what the run waits for, and what to do.
_WAITS = {
    "approval": ("It waits for an approval", "Approve, edit or deny"),
    "unknown": ("An outcome is unknown, and left to settle", "Find out whether it happened, and settle"),
    "question": ("It waits for its user to answer", "Only its user can answer the question of"),
    "sign_in": ("It waits for its user to sign in", "Once they have, continue the run to go on with"),
    "suspended": ("A tool is on hold", "Once it has what it needs, continue the run to go on with"),
}


@dataclass(frozen=True, kw_only=True)
class Stop:
    title: str
    why: str = ""
    advice: str
    tone: str = "bad"
    action_id: str | None = None
    """The action that ``advice`` ends with, under the name ``tool``."""
    tool: str | None = None
    can_continue: bool = False


def stops_of(
    state: RunState, status: str, pending: Sequence[Pending], awaited: Sequence[Action]
) -> list[Stop]:
    """``awaited`` are the actions that the run last said it waits for, as they are now."""
    if state.end:
        return _ended(state) if state.end.reason else []
    waits = [_waits(item) for item in pending]
    if status == "running":
        return waits
    if status == "paused":
        return [
            Stop(title="It is paused", advice="Continue it to go on.", tone="wait", can_continue=True),
            *waits,
        ]
    if status == "interrupted":
        return [_interrupted(state), *waits]
    decided = [_not_continued(action) for action in awaited if action.phase not in WAITING]
    if decided or waits:
        return decided + waits
    title = "What it waited for has come, but nobody has continued it"
    return [Stop(title=title, advice="Continue it to go on.", tone="wait", can_continue=True)]


def _ended(state: RunState) -> list[Stop]:
    end = state.end
    assert end and end.reason
    if end.status == "cancelled":
        title = f"It was cancelled by {end.by}" if end.by else "It was cancelled"
        advice = "What waited was withdrawn, and what had run stands. To try again, start a new run."
        return [Stop(title=title, why=end.reason.removeprefix("The run was cancelled."), advice=advice)]
    title = "It reached a limit" if end.status == "limit_reached" else "It ended without an answer"
    return [Stop(title=title, why=end.reason, advice="It cannot go on. To try again, start a new run.")]


def _interrupted(state: RunState) -> Stop:
    if state.status == "running":
        title, why = (
            "Its process died",
            "The process that drove it stopped in mid-run, as in a crash or a restart.",
        )
    elif state.error in _INTERRUPTIONS:
        title, why = "It was cut off", "The program that drove it was stopped, or stopped waiting for it."
    else:
        advice = f"Once the cause has passed or is mended, continue it. {_NOTHING_TWICE}"
        return Stop(title="An error stopped it", why=state.error or "", advice=advice, can_continue=True)
    return Stop(title=title, why=why, advice=f"Continue it. {_NOTHING_TWICE}", can_continue=True)


def _waits(item: Pending) -> Stop:
    title, advice = _WAITS[item.kind]
    return Stop(
        title=title,
        why=item.question or item.reason,
        advice=advice,
        tone="bad" if item.kind == "unknown" else "wait",
        action_id=item.action_id,
        tool=item.tool,
        can_continue=item.kind in ("sign_in", "suspended"),
    )


def _not_continued(action: Action) -> Stop:
    verdicts = verdicts_of(action)
    decision = verdicts[-1].label if verdicts else "Decided"
    return Stop(
        title=f"{decision}, but nobody has continued the run",
        why=action.reason,
        advice="Continue it to go on from",
        tone="wait",
        action_id=action.id,
        tool=action.tool,
        can_continue=True,
    )
