"""One gate from several."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from .._actions.action import Action
from .._actions.decision import Decision
from .._base.errors import DeclarationError
from .facts import Facts
from .protocol import Gate, GateLike, as_gate, to_decision
from .tracked import rulebooks_of
from .verdicts import strictest_of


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
        self.rulebooks = [book for gate in gates for book in rulebooks_of(gate)]

    def __call__(self, action: Action) -> Decision | Awaitable[Decision]:
        return self.decide(action, Facts())

    def check_tools(self, tools: Mapping[str, Mapping[str, Any] | None], *, strict: bool = True) -> None:
        """``Policy.check_tools`` for each of the gates that is a policy."""
        for gate in self.gates:
            if check_tools := getattr(gate, "check_tools", None):
                check_tools(tools, strict=strict)

    def decide(self, action: Action, facts: Facts) -> Decision | Awaitable[Decision]:
        """The strictest of the gates' decisions."""
        decisions: list[Decision] = []
        for gate in self.gates:
            answer = gate.decide(action, facts)
            if inspect.isawaitable(answer):
                return self._finish(decisions, answer, action, facts)
            decisions.append(to_decision(answer))
        return strictest_of(decisions)

    async def _finish(
        self, decisions: list[Decision], awaited: Awaitable[Decision], action: Action, facts: Facts
    ) -> Decision:
        decisions.append(to_decision(await awaited))
        for gate in self.gates[len(decisions) :]:
            answer = gate.decide(action, facts)
            decisions.append(to_decision(await answer if inspect.isawaitable(answer) else answer))
        return strictest_of(decisions)
