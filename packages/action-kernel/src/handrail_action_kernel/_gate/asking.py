"""Asking the gate, and noting its answer. Whatever goes wrong with a gate, the answer is no."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from .._actions import events as on
from .._actions.action import Action
from .._actions.contract import NEEDS_A_PERSON, NEVER
from .._actions.decision import Decision
from .._actions.history import History
from .._actions.secrets import redact
from .._base.json import dumps
from .._base.printable import printable
from .callbacks import failure, within
from .facts import Facts
from .protocol import Gate, to_decision
from .votes import signers


async def ask_gate(
    gate: Gate | None, history: History, action: Action, facts: Facts, timeout: float
) -> Decision:
    """The gate's decision on ``action``, a snapshot of ``history``. Trust levels override it."""
    level = history.contract.required_level
    if level >= NEVER:
        return Decision.deny("Trust level 5: this action may never run.")
    if gate is None:
        return Decision.deny("This kernel has no gate, so it allows nothing.")
    try:
        decision = to_decision(await within(timeout, lambda: gate.decide(action, facts)))
        if dumps(action.inputs) != history.inputs.text:
            return Decision.deny("The gate changed the inputs. A gate only decides; the call is denied.")
    except (Exception, SystemExit) as error:
        return Decision.deny(failure("The gate", error, history))
    if level == NEEDS_A_PERSON and decision.verdict in ("allow", "abstain"):
        return replace(decision, verdict="ask", reason="Trust level 4: this action always needs a person.")
    if history.inputs.secrets:
        return replace(decision, reason=redact(decision.reason, history.inputs.secrets))
    return decision


def event_for(
    decision: Decision, history: History, now: datetime, texts: Sequence[str], *, host_decides: bool
) -> on.Judged:
    """The event that notes ``decision`` and its policy's ``texts``. An ask with enough signatures is met.

    Where the gate abstains, a person is asked, unless ``host_decides`` by permissions of its own.
    """
    by, reason = printable(decision.approver_id or "gate")[:200], decision.reason
    if decision.verdict == "deny":
        return on.Rejected(
            at=now, by=by, reason=reason or "The gate denied it.", decision=decision, texts=texts
        )
    if decision.verdict == "ask" or (decision.verdict == "abstain" and not host_decides):
        people = signers(history.snapshot(), decision)
        if len(people) < decision.quorum:
            return replace(asking(decision, now), texts=texts)
        reason = f"Approved by {' and '.join(people)}."
    return on.Allowed(at=now, by=by, reason=reason, decision=decision, texts=texts)


def asking(decision: Decision, now: datetime) -> on.Asked:
    """The event that puts ``decision``'s question to a person."""
    expires_at = None if decision.expires_in is None else now + timedelta(seconds=decision.expires_in)
    by = printable(decision.approver_id or "gate")[:200]
    return on.Asked(at=now, by=by, reason=decision.reason, decision=decision, expires_at=expires_at)
