"""``handrail runs``."""

from __future__ import annotations

import argparse
import functools
from datetime import datetime

from handrail._cli import options
from handrail._views.dates import bound
from handrail._views.runs import STATUSES, RunFilter, RunSummary, list_runs
from handrail_action_kernel.internal import block_on, printable

_MESSAGE_CHARS = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--status", choices=STATUSES)
    parser.add_argument("--user", help="only this user's runs")
    parser.add_argument("--session", help="only this session's runs")
    parser.add_argument("--key", help="only the runs that were begun with this key")
    parser.add_argument(
        "--since",
        metavar="DATE",
        type=functools.partial(_date, is_end=False),
        help="only runs begun from then on, such as 2026-04-12 or 2026-04-12T14:30, in local time",
    )
    parser.add_argument(
        "--until",
        metavar="DATE",
        type=functools.partial(_date, is_end=True),
        help="only runs begun by the end of this day, or before this time",
    )
    parser.add_argument("--text", metavar="WORDS", default="", help="words that the message must hold")
    parser.add_argument("--limit", type=int, default=20, help="how many, newest first (default: 20)")
    options.add_store(parser)


def run(args: argparse.Namespace) -> int:
    wanted = RunFilter(
        status=args.status,
        user_id=args.user,
        session_id=args.session,
        key=args.key,
        since=args.since,
        until=args.until,
        text=args.text,
    )
    runs, _ = block_on(list_runs(options.open_store(args), wanted, args.limit))
    if args.json:
        options.print_json([each.to_json() for each in runs])
        return 0
    for each in runs:
        print(printable(_line(each)))
    if not runs:
        print("No runs." if wanted == RunFilter() else "No runs match.")
    return 0


def _line(run: RunSummary) -> str:
    message = " ".join(run.message.split())
    if len(message) > _MESSAGE_CHARS:
        message = f"{message[:_MESSAGE_CHARS]}..."
    when = f"{run.updated_at.astimezone():%Y-%m-%d %H:%M}"
    columns = [run.run_id, when, f"{run.status:<13}", run.agent, run.user_id, f'"{message}"']
    return "  ".join(column for column in columns if column)


def _date(text: str, *, is_end: bool) -> datetime:
    try:
        return bound(text, is_end=is_end)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
