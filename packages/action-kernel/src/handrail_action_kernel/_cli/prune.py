"""``handrail-gate prune``."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta

from .._ledger.prune import Pruning
from .display import Progress, moment
from .options import add_json, add_store, open_store

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_COUNTED = {
    "runs": "run",
    "sessions": "session",
    "actions": "action",
    "memories": "memory",
    "charges": "charge",
}


class PruneCommand:
    """The ``prune`` command of a program. ``prune_runs`` removes what that program adds to a store."""

    def __init__(self, prune_runs: Callable[[Pruning], object] | None = None) -> None:
        self._prune_runs = prune_runs

    def configure(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--older-than",
            metavar="AGE",
            required=True,
            type=_moment_ago,
            help="remove what ended longer ago than this, such as 90d or 12h",
        )
        parser.add_argument("--dry-run", action="store_true", help="only count what would be removed")
        add_store(parser)
        add_json(parser)

    def run(self, args: argparse.Namespace) -> int:
        store, progress = open_store(args.store), Progress()
        pruning = Pruning(
            store,
            args.older_than,
            dry_run=args.dry_run,
            progress=lambda counts: progress(f"So far: {_in_words(counts)}"),
        )
        with closing(store._database):
            if self._prune_runs:
                self._prune_runs(pruning)
            pruning.remove_actions()
            pruning.remove_expired()
            if not args.dry_run:
                store._database.forget()
        if args.json:
            counts = {name: pruning.counts[name] for name in _COUNTED}
            print(json.dumps({"dry_run": args.dry_run, "before": pruning.before.isoformat(), **counts}))
            return 0
        verb = "Would remove" if args.dry_run else "Removed"
        print(f"{verb} {_in_words(pruning.counts)} from before {moment(pruning.before)}.")
        if pruning.left_to_runs and not self._prune_runs:
            left = _in_words(Counter(actions=pruning.left_to_runs))
            print(f"Left in agents' runs: {left}. Use `handrail prune` for those.")
        return 0


def _in_words(counts: Counter[str]) -> str:
    some = [(counts[many], one if counts[many] == 1 else many) for many, one in _COUNTED.items()]
    return ", ".join(f"{count:,} {noun}" for count, noun in some if count) or "nothing"


def _moment_ago(age: str) -> datetime:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", age.strip())
    try:
        if found:
            return datetime.now(UTC) - timedelta(seconds=float(found[1]) * _SECONDS[found[2]])
    except OverflowError:
        pass
    raise argparse.ArgumentTypeError("write a number and one of s, m (minutes), h, d or w, such as 90d")


_command = PruneCommand()
configure, run = _command.configure, _command.run
