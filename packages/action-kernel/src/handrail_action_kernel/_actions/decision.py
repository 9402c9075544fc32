"""What a gate answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

Verdict = Literal["allow", "deny", "ask", "abstain"]
GROUP = "group:"
"""Among approvers, the start of a group's name."""


@dataclass(frozen=True, slots=True)
class Ask:
    """One of the rules or budgets that ask about an action. Whoever signs must satisfy them all."""

    rule: str | None = None
    approvers: tuple[str, ...] | None = None
    when: str | None = None
    """The rule's condition."""
    inputs: tuple[str, ...] = ()
    """The inputs that the condition names."""
    over_budget: bool = False
    once: str | None = None
    """If one yes covers the rule for the session, the key under which that yes is kept."""


class Balance(NamedTuple):
    """A budget as an action found it, before its own charge."""

    id: str
    by: str | None
    """Whose share this is, if the budget is divided."""
    max: Decimal
    window: float | None
    """In seconds. ``None`` means for ever."""
    amount: Decimal | None = None
    """What the action costs. ``None`` if a rule only looked."""
    spent: Decimal = Decimal(0)
    left: Decimal = Decimal(0)
    more: Decimal | None = None
    more_at: datetime | None = None
    """When ``more`` comes back, as the oldest charges leave the window."""
    is_read: bool = False
    """Whether a rule reads what is left."""
    account: str = ""
    """The name under which the store keeps it: ``id``, unless an outer policy has that for another budget."""
    bucket: str = ""
    """The store's digest of ``by``."""

    @property
    def is_over(self) -> bool:
        """Whether the action costs more than is left."""
        return self.amount is not None and self.amount > self.left

    def to_json(self) -> dict[str, Any]:
        """The balance as JSON, with its amounts as exact text."""
        data = self._asdict()
        for name in _AMOUNTS:
            if data[name] is not None:
                data[name] = f"{data[name]:f}"
        if self.more_at:
            data["more_at"] = self.more_at.isoformat()
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Balance:
        """The balance that ``to_json`` wrote."""
        values: dict[str, Any] = dict(data)
        values |= {name: Decimal(data[name]) for name in _AMOUNTS if data[name] is not None}
        values["more_at"] = data["more_at"] and datetime.fromisoformat(data["more_at"])
        return cls(**values)


_AMOUNTS = ("max", "amount", "spent", "left", "more")


@dataclass(frozen=True, slots=True)
class Decision:
    """A gate's verdict on one action, with its reason."""

    verdict: Verdict
    reason: str = ""
    rule: str | None = None
    """The id of the rule that decided."""
    approvers: tuple[str, ...] | None = None
    """Who may answer an ask, by name or as ``group:NAME``. ``None`` means anyone but the calling agents."""
    expires_in: float | None = None
    """Seconds from the ask until it, and an approval of it, expire."""
    approver_id: str | None = None
    """The name under which the gate decided."""
    observed: str | None = None
    """In observe mode, the verdict that would have held."""
    quorum: int = 1
    """How many different people must approve."""
    self_approval: bool = True
    """Whether the action's own user may approve."""
    keep_output: bool | None = None
    """Whether the ledger keeps what the tool returns. ``None`` leaves that to the host."""
    asks: tuple[Ask, ...] = field(default=(), repr=False)
    budgets: tuple[Balance, ...] = field(default=(), repr=False)
    """The budgets that the action draws on, or that its rules read."""
    facts: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    """What the rules read of ``now``, ``memory`` and ``said``, with secrets redacted."""
    policies: tuple[str, ...] = field(default=(), repr=False)
    """The digest of each policy file behind the gate. The store has its text."""

    def __post_init__(self) -> None:
        if self.verdict not in ("allow", "deny", "ask", "abstain"):
            raise ValueError(f"A verdict is 'allow', 'deny', 'ask' or 'abstain', not {self.verdict!r}.")
        if not isinstance(self.reason, str):
            raise TypeError(f"A decision's reason is text, not {type(self.reason).__name__}.")
        if self.expires_in is not None and not 0 <= self.expires_in < 1e10:
            raise ValueError(f"expires_in is a number of seconds from now, not {self.expires_in!r}.")
        if type(self.quorum) is not int or self.quorum < 1:
            raise ValueError(f"A quorum is a whole number of people, 1 or more, not {self.quorum!r}.")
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
        quorum: int = 1,
        self_approval: bool = True,
    ) -> Decision:
        """Hold the action until ``quorum`` people approve it, or one denies it."""
        if approvers is not None:
            approvers = (approvers,) if isinstance(approvers, str) else tuple(approvers)
        return cls("ask", reason, rule, approvers, expires_in, quorum=quorum, self_approval=self_approval)

    def to_json(self, *, short: bool = False) -> dict[str, Any]:
        """The decision as JSON. ``short`` leaves out what has its default value."""
        data = {
            name: value
            for name, default in _DEFAULTS.items()
            if (value := getattr(self, name)) != default or not short
        }
        for name in ("approvers", "policies"):
            if data.get(name) is not None:
                data[name] = list(data[name])
        if "asks" in data:
            data["asks"] = [_ask_to_json(ask) for ask in self.asks]
        if "budgets" in data:
            data["budgets"] = [balance.to_json() for balance in self.budgets]
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Decision:
        """The decision that ``to_json`` wrote."""
        values = dict(data)
        values["policies"] = tuple(data.get("policies", ()))
        values["asks"] = tuple(map(_ask_from_json, data.get("asks", ())))
        values["budgets"] = tuple(map(Balance.from_json, data.get("budgets", ())))
        return cls(**values)


_DEFAULTS = {item.name: item.default for item in fields(Decision)}


def _ask_to_json(ask: Ask) -> dict[str, Any]:
    data = {item.name: getattr(ask, item.name) for item in fields(ask)}
    return data | {"approvers": ask.approvers and list(ask.approvers), "inputs": list(ask.inputs)}


def _ask_from_json(data: Mapping[str, Any]) -> Ask:
    tuples = {"approvers": data["approvers"] and tuple(data["approvers"]), "inputs": tuple(data["inputs"])}
    return Ask(**{**data, **tuples})
