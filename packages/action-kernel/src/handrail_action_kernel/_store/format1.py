"""Format 1, whose events have no header: how they are listed, and the step to format 2."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from . import schema, secret
from .chain import SELECTED, EventRow, to_event
from .database import Sql, insert_all
from .errors import DamagedError
from .leases import ACTIONS
from .listing import COLUMNS, Changes, Listing, inputs_digest, to_header
from .rows import Event
from .streams import add_labels_and_actors

_BATCH = 200
_RUNS = "run/"
_DECISIONS = {
    "approved": "approved",
    "denied": "denied",
    "replaced": "edited",
    "rejected": "refused",
    "expired": "expired",
    "cancelled": "withdrawn",
    "abandoned": "withdrawn",
    "settled_happened": "settled",
    "settled_not_happened": "settled",
}
_STATUSES = {
    "run_waiting": "waiting",
    "run_paused": "paused",
    "run_interrupted": "interrupted",
    "run_continued": "running",
}


def header_of(sql: Sql, event: Event) -> dict[str, Any]:
    """The header that an event of format 1 would have today."""
    listing = Listing()
    with suppress(LookupError, TypeError, AttributeError):  # A user's own stream may be named like a run's.
        if event.stream.startswith(ACTIONS):
            listing = _of_action(event)
        elif event.stream.startswith(_RUNS):
            listing = _of_run(event)
        return to_header(listing, lambda text: secret.keyed(sql, text))
    return {}


def _of_action(event: Event) -> Listing:
    data = event.data
    decision = data.get("decision")
    listing = Listing(
        phase=data["phase"],
        doubt="1" if data["phase"] in ("executing", "unknown") else "",
        rule=decision and (decision.get("rule") or ""),
        decision=_DECISIONS.get(event.type),
    )
    if "expires_at" in data:
        listing = listing._replace(expires_at=data["expires_at"] or "")
    if event.type in ("proposed", "validated"):
        listing = listing._replace(digest=inputs_digest(event.real("inputs")))
    if event.type == "proposed":
        listing = listing._replace(
            tool=data["declaration"]["name"],
            agent=event.by,
            run_id=data.get("labels", {}).get("root_run_id"),
            replaces=data.get("replaces"),
            key=data.get("key"),
            labels=data.get("labels"),
        )
    return listing


def _of_run(event: Event) -> Listing:
    if event.type == "run_finished":
        return Listing(phase=event.data["status"])
    if event.type != "run_started":
        return Listing(phase=_STATUSES.get(event.type))
    run_id = event.stream.removeprefix(_RUNS)
    return Listing(
        phase="running",
        agent=event.data["agent"],
        session_id=event.data["session_id"],
        run_id=run_id.partition(".")[0],
        parent=run_id.rpartition(".")[0] or None,
    )


def upgrade(sql: Sql) -> None:
    """List every stream. No event is rewritten, so every hash stays.

    The streams get a new table, in which a process of the older release can write nothing.
    """
    sql.change("ALTER TABLE handrail_streams RENAME TO handrail_old_streams")
    for index in ("user", "phase"):
        sql.change(f"DROP INDEX handrail_streams_{index}")
    for column in ("header", "salt", "digest"):
        sql.change(f"ALTER TABLE handrail_events ADD COLUMN {column} TEXT")
    schema.create(sql, "secret", "streams", "labels", "actors", "texts", "buckets", "charges", "memory")
    secret.create(sql)
    query = (
        "SELECT s.id, s.name, user_id, seq, hash, seq, token, holder, expires, phase, tool "
        "FROM handrail_old_streams s LEFT JOIN handrail_leases l ON l.name = s.name AND s.phase IS NOT NULL "
        f"WHERE s.id > ? ORDER BY s.id LIMIT {_BATCH}"
    )
    after = 0
    while heads := sql.rows(query, (after,)):
        _list(sql, heads)
        after = heads[-1][0]
    sql.change("DELETE FROM handrail_leases WHERE substr(name, 1, ?) = ?", (len(ACTIONS), ACTIONS))
    sql.change("DELETE FROM handrail_records WHERE space = 'run'")  # They listed the runs.
    sql.change("DROP TABLE handrail_old_streams")
    sql.continue_ids("handrail_streams")


def _list(sql: Sql, heads: Sequence[Any]) -> None:
    found = sql.scan(
        f"SELECT {SELECTED} FROM handrail_old_streams s JOIN handrail_events e ON e.stream_id = s.id "
        f"WHERE s.id BETWEEN {heads[0][0]} AND {heads[-1][0]} ORDER BY s.id, e.seq"
    )
    listed: dict[str, Changes] = {}
    for name, rows in groupby(map(EventRow._make, found), key=lambda row: row.stream):
        listed[name] = changes = Changes()
        for row in rows:
            header = {}
            with suppress(DamagedError):  # It must not keep the rest of the store from opening.
                header = header_of(sql, to_event(sql.cipher, row))
            changes.add(name, row.seq, row.at, row.actor, header)
    new = []
    for *head, phase, tool in heads:
        stream_id, name = head[:2]
        changes = listed.get(name, Changes())
        columns = {"phase": phase, "tool": tool, **changes.columns}
        new.append((*head, *map(columns.get, COLUMNS)))
        add_labels_and_actors(sql, stream_id, changes)
    kept = ("id", "name", "user_id", "seq", "last_hash", "format_1_events", "token", "holder", "expires")
    insert_all(sql, "streams", (*kept, *COLUMNS), new)
