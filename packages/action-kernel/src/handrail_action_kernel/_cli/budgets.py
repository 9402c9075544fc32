"""``handrail-gate budgets``: what is spent and left of each budget."""

from __future__ import annotations

import argparse
import json
from datetime import UTC, datetime

from .._actions.decision import Balance
from .._base.printable import printable_lines
from .._gate import budgets
from .._gate.tracker import Tracker
from .._policy import Policy
from .._policy.budgets import shown
from .._store.transaction import Reader
from .display import moment, readable
from .options import add_json, add_store, with_kernel

_FIELDS = ("id", "by", "max", "window", "spent", "left", "more", "more_at")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", nargs="?", help="show this policy's budgets (default: all in the store)"
    )
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    policy = Policy.from_file(args.policy) if args.policy else None
    found = with_kernel(
        args,
        lambda ledger: ledger.store.view(lambda reader: _balances(reader, policy)),
        may_be_missing=policy is not None,
    )
    found.sort(key=lambda balance: (balance.account, balance.by or ""))
    if args.json:
        print(json.dumps([{name: each.to_json()[name] for name in _FIELDS} for each in found], indent=2))
    elif found:
        print(printable_lines([in_words(balance) for balance in found]))
    else:
        print("The policy has no budgets." if policy else "Nothing has been charged to a budget.")
    return 0


def in_words(balance: Balance) -> str:
    """A balance on one line."""
    share = "" if balance.by is None else f" for {readable(balance.by)}"
    words = f"{balance.id}{share}: {shown(balance.spent)} spent, "
    words += f"{shown(balance.left)} of {shown(balance.max)} left"
    if balance.more is not None and balance.more_at:
        words += f", {shown(balance.more)} more at {moment(balance.more_at)}"
    return words


def _balances(reader: Reader, policy: Policy | None) -> list[Balance]:
    """Under the policy's limits if there is one, else under those of each share's last charge."""
    now, shares = datetime.now(UTC), budgets.shares(reader)
    if policy:
        names, stored, shares = Tracker(policy.rulebooks).names, shares, []
        for budget in (each for book in policy.rulebooks for each in book.budgets.values()):
            account = names[budget.definition]
            unused = Balance(id=budget.id, account=account, by=None, max=budget.max, window=budget.window)
            own = [share for share in stored if share.account == account] or [unused]
            shares += [share._replace(max=budget.max, window=budget.window) for share in own]
    return [budgets.look(reader, share, now, with_more=True) for share in shares]
