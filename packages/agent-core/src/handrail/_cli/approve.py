"""``handrail approve``: the kernel's command, which refuses a call that can no longer run."""

from __future__ import annotations

import argparse

from handrail._base.errors import RunError
from handrail._cli import options
from handrail._cli.void_calls import void_among
from handrail._run.runs import Runs
from handrail_action_kernel.internal import approve, block_on

configure = approve.configure


def run(args: argparse.Namespace) -> int:
    runs = Runs(options.existing_store(args))
    action = block_on(runs.ledger.get(args.id))
    if advice := void_among(args, runs, [action]).get(action.id):
        raise RunError(advice)
    return approve.run(args)
