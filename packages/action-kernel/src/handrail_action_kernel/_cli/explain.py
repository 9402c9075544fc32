"""``handrail-gate explain``: which rules decide a call, and on what facts."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

from .._actions.action import Action, shown_decision
from .._actions.decision import Decision
from .._actions.values import freeze
from .._base.errors import InputError
from .._base.printable import printable_lines
from .._gate.facts import Facts
from .._gate.tracker import Tracker
from .._ledger.review import Answer, answers, enforced, recorded, recorded_facts
from .._policy import Policy
from .._policy.examples import imagined_call
from .._policy.policy import stored_policy
from .budgets import in_words
from .check import add_root
from .display import readable
from .options import add_json, add_store, with_kernel

_EXAMPLE = """such as '{"amount": 900}'"""
_CALLER = ("user", "agent", "session", "said", "context")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", nargs="?", help="the policy file (default: the one that decided --action)"
    )
    parser.add_argument("tool", metavar="TOOL", nargs="?", help="the tool's name")
    parser.add_argument("inputs", metavar="INPUTS", nargs="?", default="{}", help=f"JSON, {_EXAMPLE}")
    parser.add_argument("--user", help="the user who makes the call")
    parser.add_argument("--agent", action="append", default=[], help="a calling agent; repeat, root first")
    parser.add_argument("--session", help="the session whose memory the call sees")
    parser.add_argument("--said", action="append", default=[], help="a message of the user's; repeat")
    parser.add_argument("--context", help="the call's context, as JSON")
    parser.add_argument("--action", metavar="ID", type=str.strip, help="explain this call from the ledger")
    add_root(parser)
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    has_caller = any(getattr(args, name) for name in _CALLER)
    if bool(args.action) == bool(args.tool) or (args.action and has_caller):
        raise InputError(
            "Name one call: either POLICY TOOL with its inputs and caller, or --action ID alone."
        )
    policy, call, facts = _from_ledger(args) if args.action else _imagined(args)
    decision = Tracker(policy.rulebooks).with_facts(enforced(policy, call, facts), call, facts)
    rules = answers(policy, call, facts)
    past = recorded(call.decision, call) if args.action and call.decision else None
    observes = any(book.observes for book in policy.rulebooks)
    if args.json:
        report = {
            "tool": call.tool,
            "decision": shown_decision(decision.to_json(), call.secrets),
            "recorded": past and shown_decision(past.to_json(), call.secrets),
            "observe": observes,
            "rules": [asdict(rule) for rule in rules],
        }
        print(json.dumps(report, indent=2))
        return 0
    lines = [f"{call.tool}: {_summary(decision)}", *_terms(decision)]
    if past:
        lines.append(f"The ledger has: {_summary(past)}")
    lines += _grounds(past or decision, decision)
    if observes:
        lines.append("What a file in observe mode says is recorded and not enforced.")
    lines += ["", *(line for rule in rules for line in _lines(rule))]
    if not rules:
        lines.append("No rule names this tool.")
    print(printable_lines(call.redact(lines)))
    return 0


def _from_ledger(args: argparse.Namespace) -> tuple[Policy, Action, Facts]:
    policy = Policy.from_file(args.policy, root=args.root) if args.policy else None
    action = with_kernel(args, lambda ledger: ledger.get(args.action))
    if action.decision is None:
        raise InputError(f"Action {action.id} never reached the policy. {action.reason}")
    if policy is None:
        digests = action.decision.policies
        if not digests:
            raise InputError(f"Action {action.id} records no policy. Name a policy file.")
        texts = with_kernel(args, lambda ledger: ledger.store.view(lambda it: list(map(it.text, digests))))
        policy = stored_policy(texts, args.root)
    tracker = Tracker(policy.rulebooks)
    facts = with_kernel(
        args, lambda ledger: ledger.store.view(lambda it: recorded_facts(it, tracker, action))
    )
    return policy, action, facts


def _imagined(args: argparse.Namespace) -> tuple[Policy, Action, Facts]:
    policy = Policy.from_file(args.policy, root=args.root)
    call = imagined_call(
        {"name": args.tool},
        _object(args.inputs, "INPUTS"),
        user_id=args.user,
        agents=args.agent,
        session_id=args.session,
        context=_object(args.context or "{}", "--context"),
    )
    tracker, given = Tracker(policy.rulebooks), Facts(said=args.said)
    needs = tracker.needs(call.tool)
    if not (needs.memory or needs.budgets):
        return policy, call, given
    facts = with_kernel(
        args,
        lambda ledger: ledger.store.view(lambda reader: tracker.gather(reader, call, given)),
        may_be_missing=True,
    )
    return policy, call, facts


def _object(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON ({error}). Write an object, {_EXAMPLE}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object, {_EXAMPLE}.")
    freeze(value, [])  # Refuses what a kernel would, before any gate.
    return value


def _summary(decision: Decision) -> str:
    source = f", by rule {decision.rule}" if decision.rule else ""
    return f"{decision.verdict}{source} ({decision.reason})"


def _terms(decision: Decision) -> list[str]:
    lines = [
        decision.approvers and f"Approvers: {', '.join(decision.approvers)}",
        decision.quorum > 1 and f"Quorum: {decision.quorum}",
        not decision.self_approval and "The call's own user may not approve",
        decision.expires_in and f"Expires in {decision.expires_in:,.10g} s",
    ]
    return [line for line in lines if isinstance(line, str)]


def _grounds(decision: Decision, now: Decision) -> list[str]:
    """The policy and the facts behind ``decision``. ``now`` is the decision of the policy at hand."""
    lines = []
    if decision.policies:
        other = "" if decision.policies == now.policies else f" (this one is {', '.join(now.policies)})"
        lines.append(f"Policy digest: {', '.join(decision.policies)}{other}")
    lines += [f"Read {name}: {readable(value)}" for name, value in (decision.facts or {}).items()]
    return lines + [f"Budget {in_words(balance)}" for balance in decision.budgets]


def _lines(rule: Answer) -> list[str]:
    outcome = "failed" if rule.problem else "matches" if rule.matches else "no match"
    lines = [f"{outcome:<10}{rule.decision:<8}{rule.id} ({rule.path}:{rule.line})"]
    details = (rule.when and f"when {' '.join(rule.when.split())}", rule.problem)
    return lines + [f"{'':<18}{detail}" for detail in details if detail]
