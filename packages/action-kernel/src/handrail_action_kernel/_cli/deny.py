"""``handrail-gate deny``."""

from __future__ import annotations

import argparse

from .display import report
from .options import add_decision, person, with_kernel


def configure(parser: argparse.ArgumentParser) -> None:
    add_decision(parser)


def run(args: argparse.Namespace) -> int:
    action = with_kernel(
        args, lambda k: k.deny(args.id, approver_id=person(args), groups=args.group, reason=args.reason)
    )
    return report(args, action, "Denied. It will not run.")
