"""``handrail-gate replay``: the past decisions that a policy would change."""

from __future__ import annotations

import argparse
import json
from collections import Counter

from .._actions.action import shown_decision
from .._base.printable import printable_lines
from .._ledger.ledger import Ledger
from .._ledger.replay import Replayed, replay
from .._policy import Policy
from .._store.query import Query
from .check import add_root, counted
from .display import moment, readable
from .options import add_json, add_store, with_kernel

_INPUTS_WIDTH = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help="the policy to try")
    parser.add_argument("--tool", help="only calls of this tool")
    parser.add_argument("--user", default=..., help="only this user's calls")
    parser.add_argument("--check", action="store_true", help="exit with 1 if any decision would change")
    add_root(parser)
    add_store(parser)
    add_json(parser, "print JSON Lines, one line a change")


def run(args: argparse.Namespace) -> int:
    policy = Policy.from_file(args.policy, root=args.root)
    query = Query(tool=args.tool, user_id=args.user, order="oldest")
    changes: Counter[str] = Counter()
    entries = []

    async def count(ledger: Ledger) -> int:
        total = 0
        async for found in replay(ledger.store, policy, query):
            total += 1
            if found.change:
                changes[found.change] += 1
                entries.append((found.action.created_at, total, (_as_json if args.json else _as_text)(found)))
        return total

    total = with_kernel(args, count)
    for *_, entry in sorted(entries, reverse=True):
        print(entry)
    if not args.json:
        kinds = "".join(f"\n  {count:,} {change}" for change, count in changes.most_common())
        print(f"{changes.total():,} of {counted(total, 'decision')} would change.{kinds}")
    return 1 if args.check and changes else 0


def _as_text(found: Replayed) -> str:
    action, new = found.action, found.new
    inputs = readable(action.shown_inputs)
    lines = [
        f"{action.id}  {moment(action.created_at)}  {action.tool}  {found.change}",
        f"  inputs  {inputs[:_INPUTS_WIDTH]}{'...' if len(inputs) > _INPUTS_WIDTH else ''}",
        f"  now     {new.rule or 'default'}: {action.redact(new.reason)}",
    ]
    return printable_lines(lines)


def _as_json(found: Replayed) -> str:
    action = found.action
    call = {"id": action.id, "tool": action.tool, "user_id": action.user_id, "inputs": action.shown_inputs}
    old, new = (shown_decision(decision.to_json(), action.secrets) for decision in (found.old, found.new))
    return json.dumps(call | {"at": action.created_at.isoformat(), "old": old, "new": new})
