"""A run at the terminal: show it, ask the person, and end with what the ledger says."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from handrail._agent.agent import Agent
from handrail._base.background import block_on
from handrail._cli import lines
from handrail._cli.options import command_line, login_name, print_json, prints_aside
from handrail._journal.journal import read_state
from handrail._journal.waits import Pending
from handrail._run.outcomes import REFUSED, as_text
from handrail._run.result import RunResult
from handrail._run.scope import Order
from handrail._views.audit import actions_of
from handrail._views.events import RunEvent
from handrail_action_kernel import Action, ApprovalError, PhaseError, printable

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


def carry_out(agent: Agent, order: Order, args: argparse.Namespace) -> int:
    """Drive a run as far as it goes, report it, and return the exit status."""
    try:
        if args.json:
            with prints_aside():
                result = block_on(agent._drive(order))
        else:
            result = block_on(_show(agent, order))
            while sys.stdin.isatty() and any([_ask(agent, item) for item in result.pending]):  # noqa: C419
                result = block_on(_show(agent, agent._continuation(order.run_id, user_id=order.user_id)))
    except BaseException as error:
        state = block_on(read_state(agent.store, order.run_id))
        if state.seq and not state.finished:
            if not args.json:
                print_ledger(block_on(actions_of(agent.store, order.run_id)), only_if_any=True)
            error.add_note(f"Nothing is lost. To go on: {command_line(args, 'continue', order.run_id)}")
        raise
    actions = block_on(actions_of(agent.store, order.run_id))
    if args.json:
        print_json({**result.to_json(), "actions": [action.to_json() for action in actions]})
    else:
        _print_stop(result, args)
        print_ledger(actions)
    return _EXIT_STATUS[result.status]


async def _show(agent: Agent, order: Order) -> RunResult:
    results: list[RunResult] = []
    state = await read_state(agent.store, order.run_id)
    streamed = False
    async for event in agent._stream(order, state.seq, results.append):
        if event.type == "text_delta":
            print(lines(event.details["text"]), end="", flush=True)
            streamed = True
        elif event.type == "model_replied":
            if event.details["text"] or streamed:
                print("" if streamed else lines(event.details["text"]), flush=True)
            streamed = False
        elif event.type == "tool_returned":
            _print_call(event)
    if state.finished:
        print(lines(results[0].text))
    return results[0]


def _print_call(event: RunEvent) -> None:
    details = event.details
    verdict = " by rule ".join(filter(None, (details["decision"], details["rule"]))) or "not put to the gate"
    if details["decision"] == "ask" and details["approver_id"]:
        verdict += f"; answered by {details['approver_id']}"
    print(f"> {call_text(details['name'], details['inputs'])}  [{printable(verdict)}]")
    print(f"  {short(details['text'])}", flush=True)


def _describe(item: Pending) -> str:
    rule = f" by rule {item.rule}" if item.rule and item.kind == "approval" else ""
    what = "ask" if item.kind == "approval" else item.kind
    return f"> {call_text(item.tool, item.inputs)}  [{printable(what + rule)}]\n  {printable(item.reason)}"


def _ask(agent: Agent, item: Pending) -> bool:
    """Put one pending action to the person, and say whether it is decided now."""
    questions = {"approval": "Approve?", "unknown": "Did it take effect?"}
    if item.kind not in questions:
        return False
    print(_describe(item))
    answer = None
    while answer not in ("y", "yes", "n", "no", ""):
        try:
            answer = (
                input(f"  {questions[item.kind]} [y]es, [n]o, or Enter to decide later: ").strip().lower()
            )
        except EOFError:
            answer = ""
    if not answer:
        return False
    yes, person = answer.startswith("y"), login_name()
    if person is None:
        print("  This account has no login name. Decide with the command below, and add --by NAME.")
        return False
    try:
        if item.kind == "unknown":
            block_on(agent.settle(item.id, happened=yes, by=person))
        else:
            block_on((agent.approve if yes else agent.deny)(item.id, approver_id=person))
    except (ApprovalError, PhaseError) as error:
        print(f"  {printable(str(error))}")
        return isinstance(error, PhaseError)
    return True


def _print_stop(result: RunResult, args: argparse.Namespace) -> None:
    for item in result.pending:
        print(_describe(item))
        if item.kind == "approval":
            print(f"  {command_line(args, 'approve', item.id)}\n  {command_line(args, 'deny', item.id)}")
        elif item.kind == "unknown":
            print(f"  {command_line(args, 'settle', item.id, '--happened')}  (or --not-happened)")
        elif item.url:
            print(f"  Sign in at {printable(item.url)}")
    if result.status in ("waiting", "paused"):
        print(f"\nRun {result.run_id} is {result.status}. To go on:")
        print(f"  {command_line(args, 'continue', result.run_id)}")
    else:
        print(f"\nRun {result.run_id}: {result.status}. {lines(result.reason or '')}".rstrip())


def print_ledger(actions: list[Action], *, only_if_any: bool = False) -> None:
    if actions:
        print("From the ledger:")
    elif not only_if_any:
        print("From the ledger: no tool ran.")
    for action in actions:
        why = "" if action.phase == "completed" else f": {short(as_text(action.reason or ''))}"
        chain = printable("".join(f"{agent} / " for agent in action.agents[1:]))
        label = _LABELS.get(action.phase, action.phase)
        print(f"  {label:<8} {chain}{short(call_text(action.tool, action.shown_inputs))}{why}")
