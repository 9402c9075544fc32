"""Budgets in the store.

A bucket is one share of one budget. Its row has the sum of its charges from ``since`` on, so a decision
reads only the charges that have left the window since the last claim, however many are stored.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Context, Decimal
from typing import Any, NamedTuple

from .._actions.decision import Balance
from .._base.errors import ConflictError
from .._base.json import dumps, parse
from .._store.errors import DamagedError
from .._store.rows import stamp
from .._store.transaction import Reader, Transaction

logger = logging.getLogger("handrail_action_kernel")
_EXACT = Context(prec=100)  # An amount has at most 60 digits.
_ZERO = Decimal(0)
_BUCKET = "budget = ? AND bucket = ?"
_CHARGES = f"FROM handrail_charges WHERE {_BUCKET}"


class _Sum(NamedTuple):
    spent: Decimal
    since: str


def look(reader: Reader, wanted: Balance, now: datetime, *, with_more: bool = False) -> Balance:
    """``wanted`` with what is spent and left now and, if that is too little, with when more comes."""
    row = _row(reader, wanted)
    total = _aged(reader, wanted, row, now) if row else _Sum(_ZERO, "")
    balance = wanted._replace(spent=total.spent, left=_left(wanted, total))
    return _with_more(reader, balance, total) if with_more or balance.is_over else balance


def is_charged(reader: Reader, action_id: str, account: str) -> bool:
    """Whether an earlier try of the action has paid."""
    query = "SELECT 1 FROM handrail_charges WHERE action = ? AND budget = ?"
    return bool(reader.sql.rows(query, (action_id, account)))


def charge(
    tx: Transaction, balances: Sequence[Balance], now: datetime, *, action_id: str, user_id: str | None
) -> None:
    """Take an action's amounts, or raise ``ConflictError`` if a balance that decided it no longer holds."""
    for seen in sorted(balances, key=lambda balance: balance.account):  # One order of locks for everybody.
        if seen.amount is None:
            continue
        place = (seen.account, seen.bucket)
        row = _row(tx, seen, tx.sql.for_update)
        if row is None:
            statement = "INSERT INTO handrail_buckets (budget, bucket, spent, since) VALUES (?, ?, '0', ?)"
            tx.sql.change(f"{statement} ON CONFLICT DO NOTHING", (*place, stamp(now)))
            row = _row(tx, seen, tx.sql.for_update)
        total = _aged(tx, seen, row, now)
        left = _left(seen, total)
        if (seen.amount > left and not seen.is_over) or (seen.is_read and left != seen.left):
            raise ConflictError(f"The budget {seen.id!r} has changed since the gate saw it.")
        at = max(stamp(now), total.since)  # Another machine's clock may be ahead.
        expires = stamp(now + timedelta(seconds=seen.window)) if seen.window else None
        is_new = tx.sql.change(
            "INSERT INTO handrail_charges (budget, bucket, action, amount, at, expires) "
            "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (*place, action_id, f"{seen.amount:f}", at, expires),
        )
        spent = _EXACT.add(total.spent, seen.amount) if is_new else total.spent
        label = tx.encrypt(dumps([seen.by, f"{seen.max:f}", seen.window]), "buckets", *place)
        tx.sql.change(
            f"UPDATE handrail_buckets SET spent = ?, since = ?, label = ?, user_id = ? WHERE {_BUCKET}",
            (f"{spent:f}", total.since, label, None if seen.by is None else user_id, *place),
        )


def let_through(balance: Balance) -> Balance:
    """``balance`` such that ``charge`` takes its amount whatever is left."""
    return balance._replace(left=_ZERO, is_read=False)


def give_back(tx: Transaction, action_id: str) -> None:
    """Undo the charges of an action that surely had no effect."""
    query = "SELECT budget, bucket, amount, at FROM handrail_charges WHERE action = ?"
    for account, bucket, amount, at in sorted(tx.sql.rows(query, (action_id,))):
        locking = f"SELECT spent, since FROM handrail_buckets WHERE {_BUCKET}{tx.sql.for_update}"
        ((spent, since),) = tx.sql.rows(locking, (account, bucket))
        statement = "DELETE FROM handrail_charges WHERE action = ? AND budget = ?"
        if tx.sql.change(statement, (action_id, account)) and at >= since:
            rest = _EXACT.subtract(Decimal(spent), Decimal(amount))
            tx.sql.change(
                f"UPDATE handrail_buckets SET spent = ? WHERE {_BUCKET}", (f"{rest:f}", account, bucket)
            )


def shares(reader: Reader) -> list[Balance]:
    """Each share that has been drawn on, under the limit of its last charge. A deleted user's is left out."""
    found = []
    query = "SELECT budget, bucket, label FROM handrail_buckets WHERE label IS NOT NULL"
    for account, bucket, label in reader.sql.rows(query):
        name = account.partition("#")[0]
        try:
            by, most, window = parse(reader.decrypt(label, "buckets", account, bucket))
            found.append(
                Balance(id=name, account=account, bucket=bucket, by=by, max=Decimal(most), window=window)
            )
        except (DamagedError, ValueError, TypeError, ArithmeticError):
            logger.warning("A share of the budget %r is damaged, and is left out.", name)
    return found


def _row(reader: Reader, balance: Balance, lock: str = "") -> Any:
    query = f"SELECT spent, since, label FROM handrail_buckets WHERE {_BUCKET}{lock}"
    rows = reader.sql.rows(query, (balance.account, balance.bucket))
    return rows[0] if rows else None


def _left(balance: Balance, total: _Sum) -> Decimal:
    return max(_ZERO, _EXACT.subtract(balance.max, total.spent))


def _aged(reader: Reader, balance: Balance, row: Sequence[Any], now: datetime) -> _Sum:
    """The sum of the charges that are inside the window now."""
    spent, since, label = Decimal(row[0]), row[1], row[2]
    place = (balance.account, balance.bucket)
    start = stamp(now - timedelta(seconds=balance.window)) if balance.window else ""
    if since <= start:
        spent = _EXACT.subtract(spent, _total(reader, "at >= ? AND at <= ?", (*place, since, start)))
        since = stamp(now)
    elif label is None or parse(reader.decrypt(label, "buckets", *place))[2] != balance.window:
        # A window that has been lengthened takes older charges in again.
        spent = _EXACT.add(spent, _total(reader, "at > ? AND at < ?", (*place, start, since)))
    else:
        return _Sum(spent, since)
    ((oldest,),) = reader.sql.rows(f"SELECT min(at) {_CHARGES} AND at > ?", (*place, start))
    return _Sum(spent, min(since, oldest or since))


def _total(reader: Reader, test: str, values: Sequence[str]) -> Decimal:
    total = _ZERO
    for amount, count in reader.sql.rows(
        f"SELECT amount, count(*) {_CHARGES} AND {test} GROUP BY amount", values
    ):
        total = _EXACT.fma(Decimal(amount), count, total)
    return total


def _with_more(reader: Reader, balance: Balance, total: _Sum) -> Balance:
    """The balance with the next moment at which charges leave the window."""
    if balance.window is None:
        return balance
    place = (balance.account, balance.bucket)
    query = f"SELECT at {_CHARGES} AND at >= ? AND amount <> '0' ORDER BY at LIMIT 1"
    for (oldest,) in reader.sql.rows(query, (*place, total.since)):
        more_at = datetime.fromisoformat(oldest) + timedelta(seconds=balance.window)
        return balance._replace(more=_total(reader, "at = ?", (*place, oldest)), more_at=more_at)
    return balance
