"""The ``budgets`` section: what a call costs, and what is said when too little is left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._actions.decision import Ask, Balance, Decision
from .._base.json import canonical
from .document import Node
from .reading import CALL, Reader, checked_name, digest_of, seconds
from .rules import ASK_KEYS, ask_terms
from .variables import Unjudged

if TYPE_CHECKING:
    from .expressions import Expression

MAX_DIGITS = 30
"""Before the point, and after it."""
_KEYS = ("id", "tools", "amount", "by", "window", "max", "over", "reason", *ASK_KEYS)
_ROOTS = (*CALL, "memory")
_ONE = Decimal(1)


class Budget(NamedTuple):
    id: str
    node: Node
    definition: str
    tools: tuple[str, ...]
    amount: Expression | None
    by: Expression | None
    window: float | None
    max: Decimal
    over: Decision

    def spend(self, value_of: Callable[[Expression], Any], *, is_charged: bool, is_read: bool) -> Balance:
        """The share that a call draws on and what it costs, or ``Unjudged``."""
        amount = None
        if is_charged:
            amount = _amount(value_of(self.amount), self.amount) if self.amount else _ONE
        by = _share(value_of(self.by)) if self.by else None
        return Balance(
            id=self.id, by=by, max=self.max, window=self.window, amount=amount, left=self.max, is_read=is_read
        )

    def refusal(self, balance: Balance) -> Decision:
        """The decision for a call that costs more than is left."""
        assert balance.amount is not None
        words = f"Budget {self.id!r} has {shown(balance.left)} of {shown(self.max)} left, "
        words += f"and this call needs {shown(balance.amount)}. "
        if balance.more is not None and balance.more_at:
            words += (
                f"{shown(balance.more)} more comes at {balance.more_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
            )
        elif self.window is None:
            words += "No more comes"
        else:
            words += "That is more than it ever holds"
        reason = f"{self.over.reason.removesuffix('.')}. {words}" if self.over.reason else words
        return replace(self.over, reason=reason)


def read_budgets(nodes: list[Node], reader: Reader, digest: str) -> dict[str, Budget]:
    """The budgets, by id, of the file that has this ``digest``."""
    budgets: dict[str, Budget] = {}
    for node in nodes:
        fields = node.fields("a budget", _KEYS, required=["id", "tools", "max"])
        name = checked_name(fields["id"].text("'id'"), fields["id"], "a budget")
        if name in budgets:
            raise node.error(
                f"the id {name!r} is already used on line {budgets[name].node.line}. Rename one."
            )
        amount, by = (
            reader.expression(fields[key], f"{key!r} of the budget {name!r}", _ROOTS)
            if key in fields
            else None
            for key in ("amount", "by")
        )
        tools, most = fields["tools"].names("'tools'"), _maximum(fields["max"])
        window = seconds(fields["window"], "'window'") if "window" in fields else None
        verdict = fields["over"].choice("'over'", ("deny", "ask")) if "over" in fields else "deny"
        over = Decision(
            verdict=cast(Any, verdict),
            reason=fields["reason"].text("'reason'") if "reason" in fields else "",
            rule=name,
            policies=(digest,),
            **ask_terms(fields, verdict, reader, Ask(name, over_budget=True)),
        )
        # What it costs may rest on this file's memories, so no other file's budget is the same one.
        definition = digest_of("budgets", name, digest)
        budgets[name] = Budget(name, node, definition, tools, amount, by, window, most, over)
    return budgets


def shown(amount: Decimal) -> str:
    """An amount with no exponent and no trailing zeros."""
    text = f"{amount:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _maximum(node: Node) -> Decimal:
    text = node.text("'max'")
    try:
        return _decimal(text)
    except Unjudged:
        raise node.error(f"'max' is {text!r}. Write a number, 0 or more, such as 1500 or 99.95.") from None


def _amount(value: Any, expression: Expression) -> Decimal:
    if type(value) not in (int, float, str):
        raise Unjudged("its amount is not a number")
    if isinstance(value, float) and not expression.reads.is_path:
        return _decimal(f"{value:.15g}")  # In binary, 3 * 0.1 is a little over 0.3.
    return _decimal(str(value))


def _decimal(text: str) -> Decimal:
    try:
        amount = Decimal(text)
    except InvalidOperation:
        raise Unjudged("its amount is not a number") from None
    if not amount.is_finite() or amount < 0:
        raise Unjudged("its amount is negative or not finite")
    if amount.adjusted() >= MAX_DIGITS or int(amount.as_tuple().exponent) < -MAX_DIGITS:
        raise Unjudged(f"its amount has over {MAX_DIGITS} digits before or after the point")
    return amount.copy_abs()


def _share(value: Any) -> str:
    """7, 7.0 and "7" are one customer."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return value if isinstance(value, str) else canonical(value)
    except (TypeError, ValueError):
        raise Unjudged("'by' is not text, a number or a list of those") from None
