"""``handrail-gate audit``. It lists actions only: other streams hold conversations, and are only verified."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime

from .._actions.phases import MOVES, PHASES
from .._base.errors import ActionNotFoundError, KernelError
from .._base.printable import printable
from .._ledger.verify import verify
from .._store.chain import EventRow, to_event
from .._store.errors import DamagedError
from .._store.leases import ACTIONS
from .._store.rows import Event, check_names, stamp
from .._store.search import action_events
from .._store.store import Store
from .display import moment, readable
from .options import add_json, add_store, open_store

_PAGE = 200
_WIDEST = 200
_FILTERS = ("stream", "tool", "user", "phase", "type", "by", "since", "until")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "stream", metavar="ID", nargs="?", type=lambda id: ACTIONS + id.strip(), help="only this action"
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
    filters = {name: getattr(args, name) for name in _FILTERS if getattr(args, name) is not None}
    check_names(**filters)
    if args.verify and filters:
        raise KernelError("--verify checks the whole store. Leave out the ID and the filters.")
    store = open_store(args.store, may_be_missing=not args.verify)
    with closing(store._database):
        if args.verify:
            return _verify(store, as_json=args.json)
        if args.stream:
            _check_is_there(store, args.stream)
        status = 0
        for event, tool in _events(store, filters):
            if isinstance(event, DamagedError):
                print(printable(f"{args.prog}: {event}"), file=sys.stderr)
                status = 1
            else:
                print(json.dumps(event.to_json() | {"tool": tool}) if args.json else _line(event, tool))
        return status


def _check_is_there(store: Store, stream: str) -> None:
    head = store.view_sync(lambda reader: reader.head(stream))
    id = stream.removeprefix(ACTIONS)
    if head is None:
        raise ActionNotFoundError(
            f"The store {store.name} has no action {id!r}. Check the id, and that this is the right store."
        )
    if head.pruned:
        raise ActionNotFoundError(f"Action {id} ended as {head.phase}, and has been pruned or deleted.")


def _verify(store: Store, *, as_json: bool) -> int:
    verdict = store._database.blocking(verify, write=False)
    if as_json:
        print(json.dumps({"ok": not verdict.problems, **asdict(verdict)}, indent=2))
    else:
        for problem in verdict.problems:
            print(printable(problem))
        finding = "No fault was found" if verdict.unopened else "Every chain holds"
        if verdict.problems:
            finding = "The store is damaged"
        print(f"{finding}: {verdict.events:,} events in {verdict.streams:,} streams were checked.")
        if verdict.unopened:
            print(
                f"{verdict.unopened:,} are encrypted, and can be checked whole only with HANDRAIL_STORE_KEYS."
            )
    return 1 if verdict.problems else 0


def _events(store: Store, filters: dict[str, str]) -> Iterator[tuple[Event | DamagedError, str]]:
    """The events that fit, in the order in which they were written, each with its action's tool."""

    def page(after: int) -> list[tuple[EventRow, str]]:
        return store.view_sync(lambda reader: action_events(reader.sql, filters, after, _PAGE))

    cipher = store.view_sync(lambda reader: reader.sql.cipher)
    rows = page(0)
    while rows:
        for row, tool in rows:
            try:
                yield to_event(cipher, row), tool
            except DamagedError as error:
                yield error, tool
        rows = page(rows[-1][0].id) if len(rows) == _PAGE else []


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
