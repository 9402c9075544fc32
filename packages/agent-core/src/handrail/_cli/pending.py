"""``handrail pending``: the kernel's command, without the calls that can no longer run."""

from __future__ import annotations

import argparse
import sys

from handrail._cli import options
from handrail._cli.void_calls import void_among
from handrail._run.runs import Runs
from handrail_action_kernel.internal import pending, printable

configure = pending.configure


def run(args: argparse.Namespace) -> int:
    actions = pending.find(args)
    void = void_among(args, Runs(options.open_store(args)), actions)
    for advice in void.values():
        print(printable(advice), file=sys.stderr)
    return pending.show(args, [action for action in actions if action.id not in void])
