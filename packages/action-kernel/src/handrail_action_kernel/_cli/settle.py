"""``handrail-gate settle``."""

from __future__ import annotations

import argparse

from .display import report
from .options import add_decision, person, with_kernel


def configure(parser: argparse.ArgumentParser) -> None:
    add_decision(parser)
    finding = parser.add_mutually_exclusive_group(required=True)
    finding.add_argument("--happened", action="store_true", help="you found that its effect took place")
    finding.add_argument("--not-happened", action="store_true", help="you found that it did not")


def run(args: argparse.Namespace) -> int:
    action = with_kernel(
        args,
        lambda k: k.settle(
            args.id, happened=args.happened, by=person(args), groups=args.group, reason=args.reason
        ),
    )
    return report(args, action, "Settled. It will not run again.")
