"""``handrail undo``."""

from __future__ import annotations

import argparse
import sys

from handrail._agent.agent import runner_of
from handrail._base.errors import RunError
from handrail._cli import console, options
from handrail._run.runner import Runner
from handrail._run.runs import Runs
from handrail._run.undo import UndoResult, plan_undo
from handrail_action_kernel.internal import block_on, printable, redact

_EXIT_STATUS = {"completed": 0, "waiting": 3, "failed": 4}
_LABELS = {"to_do": "to undo", "cannot": "stands"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="RUN", type=str.strip, help="a run's id, or that of one of its actions")
    parser.add_argument("--by", metavar="NAME", help="who undoes it (default: your login name)")
    parser.add_argument("--reason", help="why, for the ledger and for approvers")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be undone")
    parser.add_argument("--agent", metavar="PATH", help="the agent's folder, if it is not where it was")
    options.add_store(parser)
    parser.epilog = "Exit status: 0 all is undone that can be, 1 error, 3 an undo waits, 4 an undo failed."


def run(args: argparse.Namespace) -> int:
    runs = Runs(options.existing_store(args))
    run_id, only = block_on(_meant(runs, args.id))
    again = [word for name in ("by", "reason", "agent") for word in _flag(args, name)]
    path, _ = options.enter_folder(args, block_on(runs.root(run_id)), "undo")
    agent = options.load_without_model(path, store=runs.store)
    try:
        runner = runner_of(agent)
        if args.dry_run:
            result = block_on(plan_undo(runner.blueprint, runner.runs, run_id, only=only))
        else:
            result = _undo(runner, run_id, only, args)
    finally:
        agent.destroy()
    if args.json:
        options.print_json(result.to_json())
    else:
        _print(result, args, options.command_line(args, "undo", args.id, *again))
    return 0 if args.dry_run else _EXIT_STATUS[result.status]


def _flag(args: argparse.Namespace, name: str) -> list[str]:
    value = getattr(args, name)
    return [f"--{name}", value] if value else []


async def _meant(runs: Runs, id: str) -> tuple[str, str | None]:
    """Return the run, and the one action of it if the id is an action's."""
    action = await runs.ledger.latest(id) if id and not id.startswith("run_") else None
    if action is None:
        return id, None
    if "root_run_id" not in action.labels:
        raise RunError(f"No agent made action {id}. Call kernel.undo in the program that has its tool.")
    return action.labels["root_run_id"], action.undoes or action.id


def _undo(runner: Runner, run_id: str, only: str | None, args: argparse.Namespace) -> UndoResult:
    by = options.login_name() if args.by is None else args.by
    if by is None:
        raise RunError("This account has no login name. Say who undoes it with --by NAME.")
    while True:
        with options.prints_aside():
            result = block_on(runner.undo(run_id, by=by, reason=args.reason, only=only))
        can_ask = result.status == "waiting" and result.pending and sys.stdin.isatty() and not args.json
        if not (can_ask and console.put_to_person(runner.runs, result.pending[0])):
            return result
        result = block_on(plan_undo(runner.blueprint, runner.runs, run_id, only=only))
        if result.status == "failed":  # The person said no, and going on would ask again.
            return result


def _print(result: UndoResult, args: argparse.Namespace, again: str) -> None:
    secrets = result.secrets
    for step in result.steps:
        action = step.action
        chain = printable("".join(f"{agent} / " for agent in action.agents[1:]))
        call = console.short(console.call_text(action.tool, redact(action.shown_inputs, secrets)))
        print(f"{_LABELS.get(step.state, step.state):<8} {action.id}  {chain}{call}")
        if step.undo:
            undo = console.call_text(step.undo.tool, redact(step.undo.shown_inputs, secrets))
            print(f"         by {console.short(undo)}")
        if step.reason:
            print(f"         {printable(redact(step.reason, secrets))}")
    if not result.steps:
        print(f"Run {result.run_id} had no effect, so there is nothing to undo.")
    elif args.dry_run:
        print("\nThis is a dry run. Nothing was undone.")
    elif result.status == "completed":
        left = len(result.cannot_undo)
        print(f"\nUndone: {len(result.steps) - left}. Cannot be undone: {left}.")
    else:
        print()
        console.print_pending(result.pending, args)
        advice = "It waits. To go on:" if result.status == "waiting" else "It stopped. To try again:"
        print(f"{advice}\n  {printable(again)}")
