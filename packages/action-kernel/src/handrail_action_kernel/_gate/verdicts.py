"""Several decisions as one: of rules, of policy files, or of gates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._actions.decision import GROUP, Ask, Decision

# Where no gate has a verdict, a person or the host decides. So another gate's allow cannot end that.
_STRICTNESS = {"allow": 0, "abstain": 1, "ask": 2, "deny": 3, None: -1}


def strictest_of(decisions: Sequence[Decision]) -> Decision:
    """The strictest decision, with what all of them read and require."""
    if len(decisions) == 1:
        return decisions[0]
    held = max(decisions, key=lambda each: (_STRICTNESS[each.verdict], _STRICTNESS.get(each.observed, 0)))
    if held.verdict == "ask":
        held = all_ask([each for each in decisions if each.verdict == "ask"])
    return replace(
        held,
        keep_output=keeps_output([each.keep_output for each in decisions]),
        facts={name: value for each in decisions for name, value in (each.facts or {}).items()} or None,
        policies=tuple(dict.fromkeys(digest for each in decisions for digest in each.policies)),
    )


def keeps_output(wishes: Sequence[bool | None]) -> bool | None:
    """No beats yes, which beats silence."""
    return min((wish for wish in wishes if wish is not None), default=None)


def all_ask(decisions: Sequence[Decision]) -> Decision:
    """One ask that meets all of these, or a denial if nobody could answer it."""
    first = decisions[0]
    if len(decisions) == 1:
        return first
    reason = "; ".join(dict.fromkeys(each.reason.removesuffix(".") for each in decisions if each.reason))
    quorum = max(each.quorum for each in decisions)
    approvers = _shared([each.approvers for each in decisions if each.approvers is not None])
    if approvers is not None and not names_a_group(approvers) and len(set(approvers)) < quorum:
        few = "no approver" if not approvers else f"fewer than {quorum} approvers"
        return Decision.deny(f"Those that ask have {few} in common: {reason}", rule=first.rule)
    return replace(
        first,
        reason=reason,
        approvers=approvers,
        expires_in=min((each.expires_in for each in decisions if each.expires_in is not None), default=None),
        quorum=quorum,
        self_approval=all(each.self_approval for each in decisions),
        asks=tuple(ask for each in decisions for ask in each.asks or [Ask(each.rule, each.approvers)]),
    )


def names_a_group(approvers: Sequence[str]) -> bool:
    """Whether it takes the host to tell who the approvers are."""
    return any(name.startswith(GROUP) for name in approvers)


def _shared(lists: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    """Who may be in every list. Lists with groups are held against each person when they sign."""
    closed = [names for names in lists if not names_a_group(names)]
    if not closed:
        return lists[0] if lists else None
    return tuple(name for name in closed[0] if all(name in names for names in closed))
