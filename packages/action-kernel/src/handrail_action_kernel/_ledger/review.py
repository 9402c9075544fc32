"""A policy held against one call that does not run, rule by rule."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from .._actions import events as on
from .._actions.contract import NEEDS_A_PERSON, NEVER
from .._actions.decision import Balance, Decision
from .._actions.history import found_said
from .._base.json import parse
from .._gate.facts import Facts, Recalled
from .._gate.memory import recall
from .._gate.tracked import ONCE, Lookup
from .._gate.tracker import IN_DOUBT, NOT_SET, Tracker, label
from .._policy.said import listening

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._policy.policy import Policy
    from .._store.transaction import Reader
    from .ledger import Ledger

_PAGE = 200
_NO_VALUE = (NOT_SET, IN_DOUBT)


@dataclass(frozen=True, slots=True)
class Answer:
    """What one rule says to a call. ``problem`` is why its condition failed, if it did."""

    id: str
    path: str
    line: int
    decision: str
    when: str | None
    matches: bool
    problem: str | None


def answers(policy: Policy, call: Action, facts: Facts) -> list[Answer]:
    """The answer of each rule that names the call's tool: file by file, and in each the strictest first."""
    found = []
    for book in policy.rulebooks:
        for rule in book.plan(call.tool).rules:
            with listening(facts.said):
                outcome = book.judge(rule, call, facts)
            found.append(
                Answer(
                    id=rule.id,
                    path=rule.node.path,
                    line=rule.node.line,
                    decision=rule.decision.verdict,
                    when=rule.condition.source if rule.condition else None,
                    matches=outcome is True,
                    problem=outcome if isinstance(outcome, str) else None,
                )
            )
    return found


def enforced(policy: Policy, call: Action, facts: Facts) -> Decision:
    """What a kernel would decide with this policy, were it not in observe mode."""
    return _under_trust(policy.enforced(call, facts), call)


def recorded(decision: Decision, action: Action) -> Decision:
    """A decision from the ledger; from observe mode, the one that would have held."""
    verdict: Any = decision.observed
    if verdict is None:
        return decision
    return _under_trust(replace(decision, verdict=verdict), action)


def recorded_facts(reader: Reader, tracker: Tracker, action: Action) -> Facts:
    """The facts that the action's last decision recorded. What it did not read counts as not set."""
    last = max(
        at for at, event in enumerate(action.events) if isinstance(event, on.Judged) and event.decision
    )
    decision, now = action.decision, action.events[last].at
    assert decision
    memory = {
        definition: _covered(recall(reader, ONCE, lookup, now), decision)
        if definition == ONCE
        else _recalled(f"memory.{tracker.names[definition]}", action, lookup)
        for definition, lookup in tracker.lookups(action).items()
    }
    facts = Facts(now=now, said=recorded_said(action, last), memory=memory)
    spent = {balance.account: balance for balance in decision.budgets}
    was_claimed = any(isinstance(event, on.Claimed) for event in action.events[:last])
    budgets = {
        definition: _as_found(wanted, spent.get(tracker.names[definition]), was_claimed=was_claimed)
        for book in tracker.rulebooks
        for definition, wanted in book.spends(action, facts).items()
    }
    return replace(facts, budgets=budgets)


def recorded_said(action: Action, index: int) -> Sequence[str]:
    """The user's messages at the event ``index``, or else what is known of them: nothing said later."""
    for event in action.events[index + 1 :]:
        if isinstance(event, on.Noted) and event.said:
            return event.said
        if isinstance(event, on.Judged) and not (isinstance(event, on.Asked) and event.repeats):
            break
    events = action.events[: index + 1]
    kept = [message for event in events if isinstance(event, on.Noted) for message in event.said]
    return kept + found_said(events)


async def past_actions(ledger: Ledger, **filters: Any) -> AsyncIterator[Action]:
    """The ledger's actions, newest first, with one page in memory."""
    before = None
    while page := await ledger.actions(limit=_PAGE, before=before, **filters):
        for action in page:
            yield action
        before = page[-1].id


def _covered(today: Recalled, decision: Decision) -> Recalled:
    """The rules that a yes had covered. No decision records them, but it names those that still asked."""
    asked = {ask.once for ask in decision.asks}
    return Recalled({once: people for once, people in today.entries.items() if once not in asked})


def _recalled(name: str, action: Action, lookup: Lookup) -> Recalled:
    read = (action.decision and action.decision.facts) or {}
    entries = {parse(each[len(name) + 1 :]): read[each] for each in read if each.startswith(f"{name}[")}
    for key in lookup.keys or ():  # A key is recorded without its secrets.
        if (shown := label(name, action.redact(key))) in read:
            entries[key] = read[shown]
    whole = read.get(name, NOT_SET)
    if None in (lookup.keys or ()):
        entries[None] = whole
    problem = "it was when the call was decided"
    return Recalled(
        entries={key: value for key, value in entries.items() if value not in _NO_VALUE},
        doubts={key: problem for key, value in entries.items() if value == IN_DOUBT},
        problem=problem if whole == IN_DOUBT else None,
    )


def _as_found(wanted: Balance, found: Balance | None, *, was_claimed: bool) -> Balance:
    if found is None:
        return wanted
    if was_claimed and found.amount is None:  # An earlier try has paid.
        wanted = wanted._replace(amount=None)
    left = max(Decimal(0), wanted.max - found.spent)
    return wanted._replace(by=found.by, spent=found.spent, left=left, more=found.more, more_at=found.more_at)


def _under_trust(decision: Decision, call: Action) -> Decision:
    level = call.contract.required_level
    if level >= NEVER:
        return Decision.deny("Trust level 5 overrides every policy")
    if level == NEEDS_A_PERSON and decision.verdict in ("allow", "abstain"):
        return replace(decision, verdict="ask", reason="Trust level 4 always needs a person")
    return decision
