"""``handrail-gate explain``: which rules decide a call."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

from .._actions.decision import Decision
from .._actions.values import freeze
from .._base.errors import InputError
from .._base.printable import printable_lines
from .._ledger.review import Answer, answers, enforced, recorded
from .._policy import Policy
from .._policy.rules import imagined_call
from .check import add_root
from .options import add_json, add_store, with_kernel

_EXAMPLE = """such as '{"amount": 900}'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help="the policy file")
    parser.add_argument("tool", metavar="TOOL", nargs="?", help="the tool's name")
    parser.add_argument("inputs", metavar="INPUTS", nargs="?", default="{}", help=f"JSON, {_EXAMPLE}")
    parser.add_argument("--user", help="the user who makes the call")
    parser.add_argument("--agent", action="append", default=[], help="a calling agent; repeat, root first")
    parser.add_argument("--action", metavar="ID", type=str.strip, help="explain this call from the ledger")
    add_root(parser)
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    policy = Policy.from_file(args.policy, root=args.root)
    call = _call(args)
    decision, rules = enforced(policy, call), answers(policy, call)
    past = recorded(call) if args.action else None
    if args.json:
        report = {
            "tool": call.tool,
            "decision": decision.to_json(),
            "recorded": past and past.to_json(),
            "observe": policy._observe,
            "rules": [asdict(rule) for rule in rules],
        }
        print(json.dumps(report, indent=2))
        return 0
    lines = [f"{call.tool}: {_summary(decision)}"]
    if decision.approvers:
        lines.append(f"Approvers: {', '.join(decision.approvers)}")
    if decision.expires_in:
        lines.append(f"Expires in {decision.expires_in:,.10g} s")
    if past:
        lines.append(f"The ledger has: {_summary(past)}")
    if policy._observe:
        lines.append("The policy is in observe mode, so this is recorded and not enforced.")
    lines += ["", *(line for rule in rules for line in _lines(rule, args.policy))]
    if not rules:
        lines.append("No rule names this tool.")
    print(printable_lines(lines))
    return 0


def _call(args: argparse.Namespace) -> Any:
    if bool(args.action) == bool(args.tool) or (args.action and (args.user or args.agent)):
        raise InputError("Name one call: either TOOL with its inputs, user and agents, or --action ID alone.")
    if args.action:
        action = with_kernel(args, lambda kernel: kernel.get(args.action))
        if action.phase == "rejected" and action.decision is None:
            raise InputError(f"Action {action.id} never reached the policy. {action.reason}")
        return action
    try:
        inputs = json.loads(args.inputs)
    except (ValueError, RecursionError) as error:
        raise InputError(f"INPUTS is not JSON ({error}). Write an object, {_EXAMPLE}.") from None
    if not isinstance(inputs, dict):
        raise InputError(f"INPUTS must be a JSON object, {_EXAMPLE}.")
    freeze(inputs, [])  # Refuses what a kernel would, before any gate.
    return imagined_call({"name": args.tool}, inputs, contract={}, user_id=args.user, agents=args.agent)


def _summary(decision: Decision) -> str:
    source = f", by rule {decision.rule}" if decision.rule else ""
    return f"{decision.verdict}{source} ({decision.reason})"


def _lines(rule: Answer, path: str) -> list[str]:
    outcome = "failed" if rule.problem else "matches" if rule.matches else "no match"
    lines = [f"{outcome:<10}{rule.decision:<7}{rule.id} ({path}:{rule.line})"]
    details = (rule.when and f"when {' '.join(rule.when.split())}", rule.problem)
    return lines + [f"{'':<17}{detail}" for detail in details if detail]
