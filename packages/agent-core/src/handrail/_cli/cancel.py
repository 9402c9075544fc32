"""``handrail cancel``."""

from __future__ import annotations

import argparse

import anyio

from handrail._cli import options
from handrail._journal.events import root_of
from handrail._journal.journal import fold, read_events, read_state
from handrail._journal.signals import POLL_SECONDS, Control
from handrail._run import closing

_WAIT_SECONDS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the run's id")
    options.add_store(parser)


def run(args: argparse.Namespace) -> int:
    store, run_id = options.open_store(args), root_of(args.run)

    async def cancel() -> str:
        await closing.cancel(Control(store), fold(run_id, await read_events(store, run_id)))
        with anyio.move_on_after(_WAIT_SECONDS):
            while not (state := await read_state(store, run_id)).finished:
                await anyio.sleep(POLL_SECONDS)
            return state.status
        return "cancelling"

    status = anyio.run(cancel)
    if args.json:
        options.print_json({"run_id": run_id, "status": status})
    else:
        print(f"Run {run_id}: {status}.")
    return 0
