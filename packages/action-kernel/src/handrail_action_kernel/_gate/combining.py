"""One gate from several."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Sequence
from dataclasses import replace

from .._actions.action import Action
from .._actions.decision import Decision
from .._base.errors import DeclarationError
from .facts import Facts
from .protocol import Gate, GateLike, as_gate, to_decision


def strictest(*gates: GateLike) -> Strictest:
    """One gate from several: deny beats ask beats allow, approvers intersect, the shortest expiry holds."""
    if not gates:
        raise DeclarationError("strictest takes one or more gates.")
    return Strictest([as_gate(gate) for gate in gates])


class Strictest:
    """Asks each of its gates in turn. It answers at once if they all do."""

    def __init__(self, gates: Sequence[Gate]) -> None:
        self.gates = gates
        self.files = [file for gate in gates for file in gate.files]

    def __call__(self, action: Action) -> Decision | Awaitable[Decision]:
        return self.decide(action, Facts())

    def decide(self, action: Action, facts: Facts) -> Decision | Awaitable[Decision]:
        """The strictest of the gates' decisions."""
        decisions: list[Decision] = []
        for gate in self.gates:
            answer = gate.decide(action, facts)
            if inspect.isawaitable(answer):
                return self._finish(decisions, answer, action, facts)
            decisions.append(to_decision(answer))
        return _strictest(decisions)

    async def _finish(
        self, decisions: list[Decision], awaited: Awaitable[Decision], action: Action, facts: Facts
    ) -> Decision:
        decisions.append(to_decision(await awaited))
        for gate in self.gates[len(decisions) :]:
            answer = gate.decide(action, facts)
            decisions.append(to_decision(await answer if inspect.isawaitable(answer) else answer))
        return _strictest(decisions)


def _strictest(decisions: Sequence[Decision]) -> Decision:
    for decision in decisions:
        if decision.verdict == "deny":
            return decision
    asks = [decision for decision in decisions if decision.verdict == "ask"]
    if not asks:
        return max(
            decisions, key=lambda d: (d.verdict == "abstain", d.observed == "deny", d.observed == "ask")
        )
    lists = [ask.approvers for ask in asks if ask.approvers is not None]
    approvers = tuple(name for name in lists[0] if all(name in other for other in lists)) if lists else None
    if approvers == ():
        return Decision.deny("The gates that ask have no approver in common.", rule=asks[0].rule)
    return replace(
        asks[0],
        reason=" ".join(dict.fromkeys(ask.reason for ask in asks if ask.reason)),
        approvers=approvers,
        expires_in=min((ask.expires_in for ask in asks if ask.expires_in is not None), default=None),
    )
