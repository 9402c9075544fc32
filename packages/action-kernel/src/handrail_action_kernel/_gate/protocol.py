"""What a gate is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from .._actions.action import Action
from .._actions.decision import Decision
from .._base.errors import DeclarationError
from .._base.threads import invoke
from .facts import Facts

Answer = Decision | Mapping[str, Any]


class Gate(Protocol):
    """Decides whether an action may run."""

    @property
    def files(self) -> Sequence[Path]:
        """The files that it decides by, which no sandbox may change."""

    def decide(self, action: Action, facts: Facts, /) -> Decision | Awaitable[Decision]:
        """The verdict. A plain method is called on the event loop, so one that does I/O is to be async."""


GateLike = Gate | Callable[[Action], Answer | Awaitable[Answer]]
"""A gate, or a plain or async function of an action. A plain one gets a thread, so it may block."""


def as_gate(gate: GateLike) -> Gate:
    """The gate itself, or one that asks the function."""
    if callable(getattr(gate, "decide", None)) and hasattr(gate, "files"):
        return cast(Gate, gate)
    if not callable(gate):
        raise DeclarationError(
            "A gate is a Policy, such as Policy.from_file(path), a function of an action, "
            "or an object with files and decide(action, facts)."
        )
    return _FunctionGate(gate)


def to_decision(answer: Any) -> Decision:
    """A gate's answer as a decision, or ``TypeError``."""
    if isinstance(answer, Decision):
        return answer
    if not isinstance(answer, Mapping) or not isinstance(answer.get("approved"), bool):
        raise TypeError(
            f"it returned {type(answer).__name__}, not a Decision or {{'approved': True or False}}"
        )
    verdict = Decision.allow if answer["approved"] else Decision.deny
    return verdict(answer.get("reason") or "", approver_id=answer.get("approver_id"))


class _FunctionGate:
    files: Sequence[Path] = ()

    def __init__(self, function: Callable[[Action], Any]) -> None:
        self._function = function

    async def decide(self, action: Action, facts: Facts) -> Decision:
        return to_decision(await invoke(self._function, action))
