"""What a gate answers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["allow", "deny", "ask"]


@dataclass(frozen=True, slots=True)
class Decision:
    """A gate's verdict on one action, with its reason."""

    verdict: Verdict
    reason: str = ""
    rule: str | None = None
    """The id of the rule that decided."""
    approvers: tuple[str, ...] | None = None
    """Who may answer an ask. ``None`` means anyone but the agents that made the call."""
    expires_in: float | None = None
    """Seconds from the ask until it, and an approval of it, expire."""
    approver_id: str | None = None
    """The name under which the gate decided."""
    observed: str | None = None
    """In observe mode, the verdict that would have held."""

    def __post_init__(self) -> None:
        if self.verdict not in ("allow", "deny", "ask"):
            raise ValueError(f"A verdict is 'allow', 'deny' or 'ask', not {self.verdict!r}.")
        if not isinstance(self.reason, str):
            raise TypeError(f"A decision's reason is text, not {type(self.reason).__name__}.")
        if self.expires_in is not None and not 0 <= self.expires_in < 1e10:
            raise ValueError(f"expires_in is a number of seconds from now, not {self.expires_in!r}.")
        if self.approvers is not None:
            names = (self.approvers,) if isinstance(self.approvers, str) else tuple(self.approvers)
            object.__setattr__(self, "approvers", names)
        for name in (self.rule, self.approver_id, self.observed, *(self.approvers or ())):
            if name is not None and not isinstance(name, str):
                raise TypeError(
                    f"A decision names rules and approvers as text, not as {type(name).__name__}."
                )

    @classmethod
    def allow(
        cls,
        reason: str = "",
        *,
        rule: str | None = None,
        approver_id: str | None = None,
        observed: str | None = None,
    ) -> Decision:
        """Let the action run."""
        return cls("allow", reason, rule, approver_id=approver_id, observed=observed)

    @classmethod
    def deny(cls, reason: str = "", *, rule: str | None = None, approver_id: str | None = None) -> Decision:
        """Refuse the action."""
        return cls("deny", reason, rule, approver_id=approver_id)

    @classmethod
    def ask(
        cls,
        reason: str = "",
        *,
        rule: str | None = None,
        approvers: Iterable[str] | None = None,
        expires_in: float | None = None,
    ) -> Decision:
        """Hold the action until a person approves or denies it."""
        if approvers is not None:
            approvers = (approvers,) if isinstance(approvers, str) else tuple(approvers)
        return cls("ask", reason, rule, approvers, expires_in)
