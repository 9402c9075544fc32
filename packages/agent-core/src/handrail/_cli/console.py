"""A run at the terminal: show it, ask the person, and end with what the ledger says."""

from __future__ import annotations

import argparse
import getpass
import json
import sys
from typing import Any

from handrail._base.errors import RunError
from handrail._cli import lines
from handrail._cli.options import command_line, login_name, print_json, prints_aside, typed
from handrail._journal.reading import actions_of, secrets_around
from handrail._journal.state import as_text
from handrail._journal.waits import Pending
from handrail._run.outcomes import REFUSED
from handrail._run.questions import secrets_in_answer, typed_answer
from handrail._run.request import RunRequest
from handrail._run.result import RunResult
from handrail._run.runner import Runner
from handrail._run.runs import Runs
from handrail._views.events import RunEvent, stream
from handrail_action_kernel import Action, ApprovalError, InputError, PhaseError
from handrail_action_kernel.internal import block_on, printable, redact

_EXIT_STATUS = {"completed": 0, "waiting": 3, "paused": 3, "cancelled": 4, "limit_reached": 4}
_LABELS = {
    "completed": "ran",
    "failed": "failed",
    "pending_approval": "waiting",
    "approved": "not yet run",
    "executing": "running",
    **dict.fromkeys(REFUSED, "refused"),
}
_SHORT = 200


def call_text(tool: str, inputs: Any) -> str:
    if not isinstance(inputs, dict):
        return printable(f"{tool}({inputs or ''})")
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in inputs.items())
    return printable(f"{tool}({listed})")


def short(text: str) -> str:
    return printable(text if len(text) <= _SHORT else text[:_SHORT] + "…")


def carry_out(runner: Runner, request: RunRequest, args: argparse.Namespace) -> int:
    """Drive a run as far as it goes, report it, and return the exit status."""
    runs, run_id = runner.runs, request.run_id
    try:
        if args.json:
            with prints_aside():
                result = block_on(runner.drive(request))
        else:
            result = block_on(_show(runner, request))
            while sys.stdin.isatty() and any([put_to_person(runs, item) for item in result.pending]):  # noqa: C419
                result = block_on(_show(runner, runner.continuation(run_id, user_id=request.user_id)))
    except BaseException as error:
        state = block_on(runs.find(run_id))
        if state and not state.finished:
            if not args.json:
                print_ledger(runs, block_on(actions_of(runs.ledger, run_id)), only_if_any=True)
            error.add_note(f"Nothing is lost. To go on: {command_line(args, 'continue', run_id)}")
        raise
    actions = block_on(actions_of(runs.ledger, run_id))
    if args.json:
        shown = {**result.to_json(), "actions": [action.to_json() for action in actions]}
        print_json(redact(shown, block_on(secrets_around(runs.store, actions))))
    else:
        _print_stop(result, args)
        print_ledger(runs, actions)
    return _EXIT_STATUS[result.status]


async def _show(runner: Runner, request: RunRequest) -> RunResult[Any]:
    results: list[RunResult[Any]] = []
    state = await runner.runs.find(request.run_id)
    streamed = False
    async for event in stream(runner, request, state.seq if state else 0, results.append):
        if event.type == "text_delta":
            print(lines(event.details["text"]), end="", flush=True)
            streamed = True
        elif event.type == "model_replied":
            if event.details["text"] or streamed:
                print("" if streamed else lines(event.details["text"]), flush=True)
            streamed = False
        elif event.type == "tool_returned":
            _print_call(event)
    if state and state.finished:
        print(lines(results[0].to_json()["text"]))
    return results[0]


def _print_call(event: RunEvent) -> None:
    details = event.details
    verdict = " by rule ".join(filter(None, (details["decision"], details["rule"]))) or "not put to the gate"
    if details["decision"] == "ask" and details["approver_id"]:
        verdict += f"; answered by {details['approver_id']}"
    print(f"> {call_text(details['name'], details['inputs'])}  [{printable(verdict)}]")
    print(f"  {short(details['text'])}", flush=True)


def _describe(item: Pending) -> str:
    if item.question:
        choices = (item.schema or {}).get("enum")
        listed = f" ({', '.join(map(as_text, choices))})" if choices else ""
        return f"? {lines(item.question + listed)}"
    rule = f" by rule {item.rule}" if item.rule and item.kind == "approval" else ""
    what = "ask" if item.kind == "approval" else item.kind
    return f"> {call_text(item.tool, item.inputs)}  [{printable(what + rule)}]\n  {printable(item.reason)}"


def put_to_person(runs: Runs, item: Pending) -> bool:
    """Put one thing that waits to the person, and say whether it is decided now."""
    return _take_answer(runs, item) if item.kind == "question" else _take_decision(runs, item)


def _read_line(prompt: str, *, is_secret: bool = False) -> str:
    try:
        return (getpass.getpass(prompt) if is_secret else input(prompt)).strip()
    except EOFError:
        return ""


def _take_answer(runs: Runs, item: Pending) -> bool:
    print(_describe(item))
    is_secret = bool(secrets_in_answer("any text", item.schema or {}))
    while text := _read_line("  Your answer, or Enter to answer later: ", is_secret=is_secret):
        try:
            block_on(runs.answer(item.id, typed_answer(typed(text), item.schema or {}), user_id=None))
        except (InputError, RunError) as error:
            print(f"  {printable(str(error))}")
            if isinstance(error, InputError):
                continue
        return True
    return False


def _take_decision(runs: Runs, item: Pending) -> bool:
    questions = {"approval": "Approve?", "unknown": "Did it take effect?"}
    if item.kind not in questions:
        return False
    print(_describe(item))
    answer = None
    while answer not in ("y", "yes", "n", "no", ""):
        answer = _read_line(f"  {questions[item.kind]} [y]es, [n]o, or Enter to decide later: ").lower()
    if not answer:
        return False
    yes, person = answer.startswith("y"), login_name()
    if person is None:
        print("  This account has no login name. Decide with the command below, and add --by NAME.")
        return False
    try:
        if item.kind == "unknown":
            block_on(runs.ledger.settle(item.id, happened=yes, by=person))
        else:
            block_on((runs.ledger.approve if yes else runs.ledger.deny)(item.id, approver_id=person))
    except (ApprovalError, PhaseError) as error:
        print(f"  {printable(str(error))}")
        return isinstance(error, PhaseError)
    return True


def print_pending(pending: list[Pending], args: argparse.Namespace) -> None:
    for item in pending:
        print(_describe(item))
        if item.kind == "approval":
            print(f"  {command_line(args, 'approve', item.id)}\n  {command_line(args, 'deny', item.id)}")
        elif item.kind == "unknown":
            print(f"  {command_line(args, 'settle', item.id, '--happened')}  (or --not-happened)")
        elif item.kind == "question":
            print(f"  {command_line(args, 'answer', item.id, 'ANSWER')}")
        elif item.url:
            print(f"  Sign in at {printable(item.url)}")


def _print_stop(result: RunResult[Any], args: argparse.Namespace) -> None:
    print_pending(result.pending, args)
    if result.status in ("waiting", "paused"):
        print(f"\nRun {result.run_id} is {result.status}. To go on:")
        print(f"  {command_line(args, 'continue', result.run_id)}")
    else:
        print(f"\nRun {result.run_id}: {result.status}. {lines(result.to_json()['reason'] or '')}".rstrip())


def print_ledger(runs: Runs, actions: list[Action], *, only_if_any: bool = False) -> None:
    if actions:
        print("From the ledger:")
    elif not only_if_any:
        print("From the ledger: no tool ran.")
    secrets = block_on(secrets_around(runs.store, actions))
    for action in actions:
        inputs = redact(action.shown_inputs, secrets)
        why = "" if action.phase == "completed" else f": {short(redact(action.reason, secrets))}"
        chain = printable("".join(f"{agent} / " for agent in action.agents[1:]))
        label = _LABELS.get(action.phase, action.phase)
        print(f"  {label:<8} {chain}{short(call_text(action.tool, inputs))}{why}")
