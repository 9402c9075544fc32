"""Who may answer an ask, and whether enough of them have."""

from __future__ import annotations

from collections.abc import Collection
from unicodedata import normalize

from .._actions import events as on
from .._actions.action import Action, Signature
from .._actions.decision import GROUP, Decision


def why_not(
    action: Action,
    decision: Decision | None,
    person: str,
    groups: Collection[str] = (),
    *,
    denying: bool = False,
) -> str | None:
    """Why ``person`` may not answer ``decision``, or ``None`` if they may."""
    # An undo is proposed by a person, in their own name.
    makers = action.agents if action.undoes else (action.proposed_by, *action.agents)
    if not denying and person in makers:
        return f"{person!r} made this call, and no agent decides its own action. Ask a person."
    if decision is None:
        return None
    requesters = [action.user_id, action.proposed_by if action.undoes else None]
    if not (denying or decision.self_approval) and any(is_same(person, each) for each in requesters):
        return f"This call was made for {person!r}, who may not approve it. Ask somebody else."
    names = {GROUP + group for group in groups} | ({person} if not person.startswith(GROUP) else set())
    for approvers in (decision.approvers, *(ask.approvers for ask in decision.asks)):
        if approvers is not None and names.isdisjoint(approvers):
            return f"{person!r} may not decide action {action.id}. Its approvers: {', '.join(approvers)}."
    return None


def signers(action: Action, decision: Decision, repeats: Collection[str] = ()) -> list[str]:
    """The different people whose yes counts for ``decision``, in order.

    A yes does not cover what the person could not have known: a budget that ran out afterwards, or the
    equal calls in ``repeats``.
    """
    needed = {*over_budgets(decision), *repeats}
    seen: set[str] = set()
    signatures = []
    for event in action.events:
        if isinstance(event, on.Asked):
            seen = {*over_budgets(event.decision), *event.repeats}
        elif isinstance(event, on.Signed) and needed <= seen:
            signatures.append(Signature(event.by or "", event.groups))
        elif isinstance(event, on.Proposed) and event.edited_by and needed <= set(event.over_budgets or ()):
            signatures.append(Signature(event.edited_by, event.groups))
    people: list[str] = []
    for person, groups in signatures:
        if not why_not(action, decision, person, groups) and not any(is_same(person, p) for p in people):
            people.append(person)
    return people


def over_budgets(decision: Decision | None) -> list[str]:
    """The budgets about which a decision asks."""
    return [ask.rule for ask in decision.asks if ask.over_budget and ask.rule] if decision else []


def is_same(person: str, other: str | None) -> bool:
    """Whether two names are one person's, however they were typed."""
    return other is not None and _folded(person) == _folded(other)


def _folded(name: str) -> str:
    return normalize("NFKC", name).strip().casefold()


def times_asked(action: Action) -> int:
    """A form or a host keeps this, so that its yes cannot answer a question that was put later."""
    return sum(event.type == "asked" for event in action.events)
