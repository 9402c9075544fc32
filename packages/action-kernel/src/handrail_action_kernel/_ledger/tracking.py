"""What an action's events do to budgets and memory, in the transaction that writes them.

All that is needed for it is in the action's own history, so any process can settle or approve without a gate.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from .._actions import events as on
from .._actions.history import History
from .._gate import budgets, memory, votes
from .._gate.tracked import Note, has_session
from .._gate.tracker import Tracker, covering
from .._store.holder import is_dead
from .._store.transaction import Reader, Transaction

logger = logging.getLogger("handrail_action_kernel")


def track(tx: Transaction, history: History, event: on.ActionEvent, learnt: Sequence[Note]) -> None:
    """Do what one new event of ``history`` implies. ``learnt`` is what was made of the tool's result."""
    if isinstance(event, on.Claimed):
        allowed = history.last(on.Allowed)
        if allowed and allowed.decision and allowed.decision.budgets:
            whose = history.proposal
            budgets.charge(tx, allowed.decision.budgets, event.at, action_id=whose.id, user_id=whose.user_id)
    elif isinstance(event, on.Outcome | on.SettledNotHappened):
        _track_outcome(tx, history, event, learnt)
    elif isinstance(event, on.Approved):
        _cover(tx, history, history.last(on.Asked), event.at)
    elif isinstance(event, on.Allowed) and history.proposal.edited_by and not history.last(on.Asked):
        _cover(tx, history, event, event.at)


def learn(tracker: Tracker | None, history: History, outcome: on.Outcome) -> list[Note]:
    """What the tool's result adds to memory, beyond what the claim has noted."""
    if tracker is None or not isinstance(outcome, on.Completed):
        return []
    if not any(note.awaits_result for note in _noted(history)) or (
        outcome.reason and outcome.payload is None
    ):
        return []
    try:
        return tracker.notes(history.snapshot(), outcome.at, outcome.payload, has_result=True)
    except Exception as error:  # The outcome is recorded all the same, and leaves the memory in doubt.
        logger.warning(
            "Action %s: memory cannot be made of its result (%s).", history.id, type(error).__name__
        )
        return []


def abandoned(reader: Reader, tools: Sequence[str]) -> list[str]:
    """Calls of these tools whose process has died unnoticed, and so have yet to leave their memory."""
    rows = reader.sql.rows(
        f"SELECT name, tool, holder, expires > {reader.sql.now} FROM handrail_streams "
        "WHERE kind = 'action' AND phase = 'executing' AND phase <> 'completed'"
    )
    return [
        name.partition("/")[2]
        for name, tool, holder, is_current in rows
        if any(tool == each or fnmatchcase(tool, each) for each in tools)
        and (not is_current or is_dead(holder))
    ]


def _track_outcome(tx: Transaction, history: History, event: on.ActionEvent, learnt: Sequence[Note]) -> None:
    notes = _noted(history)
    was_lost = history.last(on.Interrupted) is not None
    is_bad_output = isinstance(event, on.Failed) and event.bad_output
    is_late = on.is_late_result(event) and was_closed_unseen(history)
    if is_late and history.phase == "failed":
        _charge_again(tx, history, event.at)
    if isinstance(event, on.Completed) or is_late:
        if was_lost:
            memory.clear_marks(tx, notes, history.id)
        by_name = {note.name: note for note in learnt}
        _remember(tx, history, [by_name.get(note.name, note) for note in notes], event.at)
    elif isinstance(event, on.Interrupted) or is_bad_output:
        _remember(tx, history, notes, event.at)
    elif did_nothing(history, event):
        if was_lost:
            memory.clear_marks(tx, notes, history.id)
        decisions = [each.decision for each in history.events if isinstance(each, on.Allowed)]
        if any(decision and decision.budgets for decision in decisions):
            budgets.give_back(tx, history.id)


def was_closed_unseen(history: History) -> bool:
    """Whether the action was closed without the result of a tool that may have had its effect."""
    return history.is_partial or history.last(on.SettledHappened) is not None


def _charge_again(tx: Transaction, history: History, now: datetime) -> None:
    """Take what was given back."""
    decisions = [each.decision for each in history.events if isinstance(each, on.Allowed) and each.decision]
    owed = {
        balance.account: budgets.let_through(balance)
        for decision in decisions
        for balance in decision.budgets
        if balance.amount is not None
    }
    budgets.charge(tx, list(owed.values()), now, action_id=history.id, user_id=history.proposal.user_id)


def did_nothing(history: History, event: on.ActionEvent) -> bool:
    """Whether ``event`` ends a try that surely had no effect."""
    if isinstance(event, on.Released):
        return not (history.last(on.Interrupted) or history.last(on.Suspended))
    return isinstance(event, on.Failed | on.SettledNotHappened) and not history.is_partial


def _cover(tx: Transaction, history: History, asked: on.Judged | None, now: datetime) -> None:
    if asked and asked.decision and any(ask.once for ask in asked.decision.asks):
        action = history.snapshot()
        if has_session(action):
            people = " and ".join(votes.signers(action, asked.decision))
            _remember(tx, history, covering(asked.decision, action, people), now)


def _noted(history: History) -> list[Note]:
    claimed = history.last(on.Claimed)
    return [Note(**note) for note in claimed.notes] if claimed and claimed.notes else []


def _remember(tx: Transaction, history: History, notes: Sequence[Note], now: datetime) -> None:
    if notes:
        user_id, secrets = history.proposal.user_id, history.inputs.secrets
        memory.remember(tx, notes, now, action_id=history.id, user_id=user_id, secrets=secrets)
