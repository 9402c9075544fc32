"""A policy held against calls that do not run: one call rule by rule, or all that a ledger has."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .._actions.contract import NEEDS_A_PERSON, NEVER
from .._actions.decision import Decision

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._policy.policy import Policy
    from .ledger import Ledger

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Answer:
    """What one rule says to a call. ``problem`` is why its condition failed, if it did."""

    id: str
    line: int
    decision: str
    when: str | None
    matches: bool
    problem: str | None


def answers(policy: Policy, call: Action) -> list[Answer]:
    """The answer of each rule that names the call's tool, the strictest first."""
    found = []
    for rule in policy._rules_for(call.tool):
        outcome = True if rule.condition is None else rule.condition.judge(call)
        when = rule.condition.source if rule.condition else None
        problem = outcome if isinstance(outcome, str) else None
        found.append(Answer(rule.id, rule.line, rule.decision.verdict, when, outcome is True, problem))
    return found


def enforced(policy: Policy, call: Action) -> Decision:
    """What a kernel would decide with this policy, were it not in observe mode."""
    return _under_trust(policy._decide(call), call)


def recorded(action: Action) -> Decision | None:
    """The decision in the ledger; from observe mode, the one that would have held."""
    decision = action.decision
    if decision is None or decision.observed is None:
        return decision
    verdict: Any = decision.observed
    return _under_trust(replace(decision, verdict=verdict), action)


async def past_actions(kernel: Ledger, **filters: Any) -> AsyncIterator[Action]:
    """The ledger's actions, newest first, with one page in memory."""
    before = None
    while page := await kernel.actions(limit=_PAGE, before=before, **filters):
        for action in page:
            yield action
        before = page[-1].id


def _under_trust(decision: Decision, call: Action) -> Decision:
    level = call.contract.required_level
    if level >= NEVER:
        return Decision.deny("Trust level 5 overrides every policy")
    if level == NEEDS_A_PERSON and decision.verdict == "allow":
        return Decision.ask("Trust level 4 overrides an allow", rule=decision.rule)
    return decision
