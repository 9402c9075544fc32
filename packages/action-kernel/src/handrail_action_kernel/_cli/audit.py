"""``handrail-gate audit``. It lists actions only: other streams hold conversations, and are only verified."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from .._actions.phases import MOVES, PHASES
from .._base.errors import ActionNotFoundError, KernelError, StoreError
from .._base.printable import printable
from .._ledger.verify import verify
from .._store.database import Database
from .._store.rows import Event, check_names, stamp
from .._store.streams import ACTIONS, EVENT_COLUMNS, to_event
from .display import moment, readable
from .options import add_json, add_store, open_store

_PAGE = 200
_WIDEST = 200
_TESTS = {
    "id": "s.name = ?",
    "tool": "s.tool = ?",
    "user": "s.user_id = ?",
    "phase": "s.phase = ?",
    "type": "e.type = ?",
    "by": "e.actor = ?",
    "since": "e.at >= ?",
    "until": "e.at < ?",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID", nargs="?", type=lambda id: ACTIONS + id.strip(), help="only this action"
    )
    parser.add_argument("--tool", help="only calls of this tool")
    parser.add_argument("--user", help="only this user's actions")
    parser.add_argument(
        "--phase", choices=PHASES, metavar="PHASE", help="only actions that are in this phase"
    )
    parser.add_argument("--type", choices=["proposed", *MOVES], metavar="TYPE", help="only such events")
    parser.add_argument("--by", metavar="NAME", help="only events by this agent or person")
    parser.add_argument(
        "--since", metavar="TIME", type=_time, help="such as 2026-04-12T14:30; UTC by default"
    )
    parser.add_argument("--until", metavar="TIME", type=_time, help="only events before this time")
    parser.add_argument(
        "--verify", action="store_true", help="check every hash chain; status 1 if one breaks"
    )
    add_store(parser)
    add_json(parser, "print whole events as JSON Lines")


def run(args: argparse.Namespace) -> int:
    filters = {name: getattr(args, name) for name in _TESTS if getattr(args, name) is not None}
    check_names(**filters)
    if args.verify and filters:
        raise KernelError("--verify checks the whole store. Leave out the ID and the filters.")
    with closing(open_store(args.store, may_be_missing=not args.verify)._database) as database:
        if args.verify:
            return _verify(database, as_json=args.json)
        if args.id and not any(_events(database, {"id": args.id})):
            raise ActionNotFoundError(
                f"The store {database.name} has no action {args.id.removeprefix(ACTIONS)!r}. "
                "Check the id, and that this is the right store."
            )
        for event, tool in _events(database, filters):
            print(json.dumps(event.to_json() | {"tool": tool}) if args.json else _line(event, tool))
    return 0


def _verify(database: Database, *, as_json: bool) -> int:
    verdict = database.blocking(verify, write=False)
    if as_json:
        print(json.dumps({"ok": not verdict.problems, **asdict(verdict)}, indent=2))
    else:
        for problem in verdict.problems:
            print(printable(problem))
        finding = "The store is damaged" if verdict.problems else "Every chain holds"
        print(f"{finding}: {verdict.events:,} events in {verdict.streams:,} streams were checked.")
    return 1 if verdict.problems else 0


def _events(database: Database, filters: dict[str, str]) -> Iterator[tuple[Event, str]]:
    """The events that fit, oldest first, each with its action's tool."""
    tests = " AND ".join(["s.phase IS NOT NULL", *(_TESTS[name] for name in filters), "e.id > ?"])
    # CROSS JOIN makes SQLite walk the events in order, where it would sort all that fit for every page.
    join = "," if "id" in filters else "CROSS JOIN"
    query = (
        f"SELECT {EVENT_COLUMNS}, s.tool, e.id FROM handrail_events e {join} handrail_streams s "
        f"WHERE s.id = e.stream_id AND {tests} ORDER BY e.id LIMIT {_PAGE}"
    )

    def page(after: int) -> list[Any]:
        return database.blocking(lambda sql: sql.rows(query, [*filters.values(), after]), write=False)

    rows = page(0)
    while rows:
        for row in rows:
            try:
                yield to_event(row), row[8]
            except (TypeError, ValueError):
                raise StoreError(f"An event of {row[0]} is damaged. Run this again with --verify.") from None
        rows = page(rows[-1][9]) if len(rows) == _PAGE else []


def _line(event: Event, tool: str) -> str:
    data = event.data
    values = [readable(data[name]) for name in ("inputs", "check_id", "payload") if name in data]
    rule = data.get("decision", {}).get("rule")
    detail = " ".join(filter(None, [*values, rule and f"[{rule}]", data.get("reason"), data.get("intent")]))
    if len(detail) > _WIDEST:
        detail = f"{detail[:_WIDEST]}... (--json has it all)"
    columns = [
        moment(event.at),
        event.stream.removeprefix(ACTIONS),
        tool,
        f"{event.type:<9}",
        event.by,
        detail,
    ]
    return printable("  ".join(filter(None, columns)))


def _time(text: str) -> str:
    try:
        at = datetime.fromisoformat(text.strip())
        return stamp(at if at.tzinfo else at.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError("write a time as 2026-04-12 or 2026-04-12T14:30+02:00") from None
