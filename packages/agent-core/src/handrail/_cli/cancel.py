"""``handrail cancel``."""

from __future__ import annotations

import argparse

import anyio

from handrail._cli import options
from handrail._journal.ids import root_of
from handrail._journal.signals import POLL_SECONDS
from handrail._run.runs import Runs
from handrail_action_kernel.internal import block_on

_WAIT_SECONDS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the run's id")
    options.add_store(parser)


def run(args: argparse.Namespace) -> int:
    runs, run_id = Runs(options.open_store(args)), root_of(args.run)

    async def cancel() -> str:
        await runs.cancel(run_id, by=options.login_name())
        with anyio.move_on_after(_WAIT_SECONDS):
            while not (state := await runs.get(run_id)).finished:
                await anyio.sleep(POLL_SECONDS)
            return state.status
        return "cancelling"

    status = block_on(cancel())
    if args.json:
        options.print_json({"run_id": run_id, "status": status})
    else:
        print(f"Run {run_id}: {status}.")
    return 0
