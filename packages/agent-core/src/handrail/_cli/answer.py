"""``handrail answer``."""

from __future__ import annotations

import argparse

from handrail._cli import options
from handrail._run.questions import typed_answer
from handrail._run.runs import Runs
from handrail_action_kernel.internal import block_on


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("question", help="the question's id")
    parser.add_argument("answer", help="text, a number, yes or no, or JSON, as the question needs")
    parser.add_argument("--user", help="who answers; it must be the run's user")
    options.add_store(parser)


def run(args: argparse.Namespace) -> int:
    runs = Runs(options.open_store(args))
    _, question = block_on(runs.question(args.question))
    answer = typed_answer(options.typed(args.answer), question.schema)
    run_id = str(block_on(runs.answer(question.id, answer, user_id=args.user)).run_id)
    if args.json:
        options.print_json({"id": question.id, "run_id": run_id})
    else:
        print(f"Answered. To go on: {options.command_line(args, 'continue', run_id)}")
    return 0
