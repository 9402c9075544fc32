"""What an approver needs to know before deciding. Nothing here is recorded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._actions.action import Action
from .._actions.decision import Ask, Balance, Decision
from .._actions.history import History
from .._gate import budgets, votes
from .._gate.facts import Facts
from .._gate.protocol import Gate
from .._gate.tracker import Tracker
from .histories import Histories
from .judging import judge

if TYPE_CHECKING:
    from .._policy.policy import Policy

_READ_NO_FILES = frozenset({"said", "sum", "from_json", "only_runs", "may_run", "shell_words"})


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Where the approval of an action stands, and what the question rests on. Secrets are redacted."""

    signed: tuple[str, ...]
    """The people whose yes counts."""
    quorum: int
    asks: tuple[Ask, ...]
    """Each rule or budget that asks, with its condition and its approvers."""
    read: Mapping[str, Any]
    """What the rules read, under names such as ``inputs.amount`` and ``memory.order["A-1"]``."""
    budgets: tuple[Balance, ...]
    """As they are now for an action that waits, else as the action found them."""


async def approval_of(histories: Histories, action: Action) -> Approval:
    """The approval of an action. The store is read only if it waits and has budgets."""
    decision = action.decision or Decision.ask()
    named = [name for ask in decision.asks for name in ask.inputs if name in action.shown_inputs]
    balances, now = decision.budgets, histories.now()
    if balances and action.phase == "pending_approval":
        balances = await histories.store.view(
            lambda reader: tuple(budgets.look(reader, each, now, with_more=True) for each in decision.budgets)
        )
    return Approval(
        signed=tuple(votes.signers(action, decision, action.repeats)),
        quorum=decision.quorum,
        asks=decision.asks,
        read={f"inputs.{name}": action.shown_inputs[name] for name in named} | dict(decision.facts or {}),
        budgets=balances,
    )


async def refusal(
    histories: Histories, gate: Gate | None, old: History, new: History, timeout: float
) -> str | None:
    """Why the gate would deny ``new``, an edit of ``old``. With no gate, the policy that asked is asked."""
    tracker = histories.tracker
    if gate is None:
        gate = policy = await _policy_that_asked(histories, old.snapshot())
        if policy is None:
            return None
        tracker = Tracker(policy.rulebooks)
    decision = await judge(histories, gate, tracker, new, Facts(now=histories.now(), said=new.said), timeout)
    if decision.verdict != "deny":
        return None
    return decision.reason or "The gate denies it."


async def _policy_that_asked(histories: Histories, action: Action) -> Policy | None:
    """The policy from the store, unless it only observed, or would look at another process's files."""
    decision = action.decision
    if decision is None or not decision.policies or decision.observed:
        return None
    policy = _policy(await histories.store.view(lambda reader: tuple(map(reader.text, decision.policies))))
    conditions = [rule.condition for book in policy.rulebooks for rule in book.plan(action.tool).rules]
    if any(condition and condition.added_functions - _READ_NO_FILES for condition in conditions):
        return None
    return policy


@lru_cache(maxsize=16)
def _policy(texts: tuple[str, ...]) -> Policy:
    from .._policy.policy import stored_policy  # YAML and CEL are slow to import.

    return stored_policy(texts)
