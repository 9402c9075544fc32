"""``handrail audit``."""

from __future__ import annotations

import argparse

from handrail._base.errors import RunError
from handrail._cli import options
from handrail._cli.console import call_text, print_ledger, short
from handrail._journal.reading import actions_of
from handrail._journal.state import as_text
from handrail._run.runs import Runs
from handrail._views.audit import AuditEntry, audit_of, audit_of_actions, versions_of
from handrail_action_kernel.internal import block_on, printable

_ROUTINE = ("instructions_set", "instructions_updated", "tool_returned")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="ID", help="a run's id, or an action's")
    options.add_store(parser)
    parser.epilog = "To filter, export or verify the whole ledger, use: handrail-gate audit"


def run(args: argparse.Namespace) -> int:
    runs = Runs(options.open_store(args))
    id = args.run.strip()
    versions = block_on(versions_of(runs, id))
    if not versions and not id.startswith("run_"):
        raise RunError(
            f"This store has no run or action {id!r}. `handrail runs` and `handrail pending` list them."
        )
    entries = block_on(audit_of_actions(runs, versions) if versions else audit_of(runs, id))
    if args.json:
        options.print_json([entry.to_json() for entry in entries])
        return 0
    for entry in entries:
        if entry.type not in _ROUTINE:
            when = f"{entry.timestamp.astimezone():%Y-%m-%d %H:%M:%S %Z}"
            what = entry.type.removeprefix("action_").replace("_", " ")
            print(f"{when}  {printable(' / '.join(entry.agents))}  {what:<14} {_describe(entry)}".rstrip())
    if not versions:
        print_ledger(runs, block_on(actions_of(runs.ledger, id)))
    elif versions[0].run_id:
        print(printable(f"Run: {versions[0].run_id}"))
    return 0


def _describe(entry: AuditEntry) -> str:
    details = entry.details
    match entry.type:
        case "run_started":
            user = f"{details['user_id']}: " if details["user_id"] else ""
            return short(user + details["message"])
        case "tools_changed":
            kinds = ("added", "removed", "changed")
            return short("; ".join(f"{kind} {', '.join(details[kind])}" for kind in kinds if details[kind]))
        case "model_replied":
            called = ", ".join(call["name"] for call in details["calls"])
            return short(f"calls {called}" if called else details["text"])
        case "run_finished":
            return short(f"{details['status']}. {details.get('reason') or ''}")
        case "question_answered":
            return short(f"{details['question']} {as_text(details['answer'])}")
        case "action_proposed":
            return f"{short(call_text(details['tool'], details['inputs']))} as {details['action_id']}"
        case kind if kind.startswith("action_"):
            rule = (details.get("decision") or {}).get("rule")
            who = f"rule {rule}" if rule else details["by"]
            why = f": {details['reason']}" if details.get("reason") else ""
            return short(f"{details['tool']} by {who}{why}")
    return short(str(details.get("error") or details.get("name") or ""))
