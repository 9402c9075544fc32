"""``handrail continue``."""

from __future__ import annotations

import argparse

from handrail._agent.agent import load_folder, runner_of
from handrail._cli import console, options
from handrail._journal.ids import root_of
from handrail._run.runs import Runs
from handrail_action_kernel.internal import block_on


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the run's id")
    parser.add_argument("--agent", metavar="PATH", help="the agent's folder, if it is not where it was")
    options.add_store(parser)
    options.add_model(parser)


def run(args: argparse.Namespace) -> int:
    store, run_id = options.open_store(args), root_of(args.run)
    path, earlier = options.enter_folder(args, block_on(Runs(store).get(run_id)), "continue_run")
    given = options.model_flags(args)
    with options.prints_aside():
        agent = load_folder(path, {"store": store}, given if "connector" in given else {**earlier, **given})
    try:
        runner = runner_of(agent)
        return console.carry_out(runner, runner.continuation(run_id, lift_pause=True), args)
    finally:
        agent.destroy()
