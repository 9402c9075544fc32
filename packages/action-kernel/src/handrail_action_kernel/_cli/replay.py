"""``handrail-gate replay``: the past decisions that a policy would change."""

from __future__ import annotations

import argparse
import json
from collections import Counter

from .._actions.action import Action
from .._actions.decision import Decision
from .._base.printable import printable_lines
from .._kernel import ActionKernel
from .._ledger.review import enforced, past_actions, recorded
from .._policy import Policy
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
    changes: Counter[str] = Counter()

    async def replay(kernel: ActionKernel) -> int:
        total = 0
        async for action in past_actions(kernel, tool=args.tool, user_id=args.user):
            if (old := recorded(action)) is None:  # It never reached a gate.
                continue
            total += 1
            new = enforced(policy, action)
            if change := _change(old, new):
                changes[change] += 1
                print(_as_json(action, old, new) if args.json else _as_text(action, change, new))
        return total

    total = with_kernel(args, replay)
    if not args.json:
        kinds = "".join(f"\n  {count:,} {change}" for change, count in changes.most_common())
        print(f"{changes.total():,} of {counted(total, 'decision')} would change.{kinds}")
    return 1 if args.check and changes else 0


def _change(old: Decision, new: Decision) -> str | None:
    if old.verdict != new.verdict:
        return f"{old.verdict} -> {new.verdict}"
    # Observe mode does not record who would have been asked.
    if old.verdict == "ask" and not old.observed and set(old.approvers or ()) != set(new.approvers or ()):
        return "ask -> ask, with other approvers"
    return None


def _as_text(action: Action, change: str, new: Decision) -> str:
    inputs = readable(action.shown_inputs)
    lines = [
        f"{action.id}  {moment(action.created_at)}  {action.tool}  {change}",
        f"  inputs  {inputs[:_INPUTS_WIDTH]}{'...' if len(inputs) > _INPUTS_WIDTH else ''}",
        f"  now     {new.rule or 'default'}: {new.reason}",
    ]
    return printable_lines(lines)


def _as_json(action: Action, old: Decision, new: Decision) -> str:
    call = {"id": action.id, "tool": action.tool, "user_id": action.user_id, "inputs": action.shown_inputs}
    return json.dumps(
        call | {"at": action.created_at.isoformat(), "old": old.to_json(), "new": new.to_json()}
    )
