"""``handrail runs``."""

from __future__ import annotations

import argparse

from handrail._cli import options
from handrail._views.runs import STATUSES, list_runs
from handrail_action_kernel import block_on, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--status", choices=STATUSES)
    parser.add_argument("--user", help="only this user's runs")
    parser.add_argument("--limit", type=int, default=20, help="how many, newest first (default: 20)")
    options.add_store(parser)


def run(args: argparse.Namespace) -> int:
    runs = block_on(list_runs(options.open_store(args), args.status, args.user, args.limit))
    if args.json:
        options.print_json([{**vars(each), "updated_at": each.updated_at.isoformat()} for each in runs])
        return 0
    for each in runs:
        when = f"{each.updated_at.astimezone():%Y-%m-%d %H:%M}"
        print(
            printable(
                f"{each.run_id}  {when}  {each.status:<13}  {each.agent}  {each.user_id or ''}".rstrip()
            )
        )
    if not runs:
        print("No runs.")
    return 0
