"""Append-only streams, each with a hash chain of its own."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quote
from typing import Any, NamedTuple

from .._base.errors import ConflictError
from .._base.json import parse
from .database import Sql
from .rows import Event

ACTIONS = "action/"
"""How the names of the kernel's own streams start."""
EVENT_COLUMNS = "s.name, e.seq, e.type, e.data, e.at, e.actor, e.user_id, e.hash"
EVENT_TABLES = "handrail_streams s JOIN handrail_events e ON e.stream_id = s.id"


class NewEvent(NamedTuple):
    """An event, encoded for writing."""

    type: str
    data: str
    at: str
    by: str | None
    sealed: str | None = None


class Listing(NamedTuple):
    """What an action's stream is found by."""

    phase: str | None = None
    tool: str | None = None
    labels: str | None = None


UNLISTED = Listing()


def link(previous: str, row: Sequence[Any]) -> str:
    """The hash of the event in ``row``, which starts with ``EVENT_COLUMNS``, after the hash before it."""
    stream, seq, type_, data, at, by, user_id = row[:7]
    # The same text as `dumps` gives for this list, in a third of the time.
    head = (
        f'["{previous}",{quote(stream)},{seq},{quote(type_)},{quote(at)},{_or_null(by)},{_or_null(user_id)}]'
    )
    return sha256((head + data).encode()).hexdigest()


def _or_null(text: str | None) -> str:
    return "null" if text is None else quote(text)


def to_event(row: Sequence[Any]) -> Event:
    """A row that starts with ``EVENT_COLUMNS``."""
    return Event(row[0], row[1], row[2], parse(row[3]), datetime.fromisoformat(row[4]), *row[5:8])


def append(
    sql: Sql,
    stream: str,
    events: Sequence[NewEvent],
    expected_seq: int | None,
    user_id: str | None,
    listing: Listing = UNLISTED,
) -> list[tuple[Any, ...]]:
    """Add ``events`` if the stream ends at ``expected_seq``, and return them as rows."""
    head = None if expected_seq == 0 and events else _head(sql, stream)
    stream_id, owner, seq, previous = head or (None, None, 0, "")
    if expected_seq not in (None, seq):
        raise ConflictError(f"The stream {stream!r} ends at {seq}, not {expected_seq}. Read it again.")
    if owner is not None and user_id not in (None, owner):
        raise ConflictError(f"The stream {stream!r} belongs to another user.")
    if not events:
        return []
    owner = user_id if owner is None else owner
    rows = []
    for event in events:
        seq += 1
        row = (stream, seq, event.type, event.data, event.at, event.by, owner)
        previous = link(previous, row)
        rows.append((*row, previous, event.sealed))
    if head:
        sql.change(
            "UPDATE handrail_streams SET seq = ?, hash = ?, phase = ? WHERE id = ?",
            (seq, previous, listing.phase, stream_id),
        )
        if owner != head[1]:
            sql.change("UPDATE handrail_streams SET user_id = ? WHERE id = ?", (owner, stream_id))
    else:
        stream_id = sql.insert(
            "INSERT INTO handrail_streams (name, user_id, seq, hash, phase, tool, labels) "
            "VALUES (?,?,?,?,?,?,?)",
            (stream, owner, seq, previous, *listing),
        )
        if stream_id is None and expected_seq is None:
            return append(sql, stream, events, None, user_id, listing)
        if stream_id is None:
            raise ConflictError(f"The stream {stream!r} already exists. Read it again.")
    sql.many(
        "INSERT INTO handrail_events (stream_id, seq, type, data, at, actor, user_id, hash, sealed) "
        "VALUES (?,?,?,?,?,?,?,?,?)",
        [(stream_id, *row[1:]) for row in rows],
    )
    return rows


def read(sql: Sql, stream: str, after: int = 0) -> list[Any]:
    """The rows of a stream's events: ``EVENT_COLUMNS``, then the sealed values."""
    return sql.rows(
        f"SELECT {EVENT_COLUMNS}, e.sealed FROM {EVENT_TABLES} WHERE s.name = ? AND e.seq > ? ORDER BY e.seq",
        (stream, after),
    )


def _head(sql: Sql, stream: str) -> Any:
    found = sql.rows(
        f"SELECT id, user_id, seq, hash FROM handrail_streams WHERE name = ?{sql.for_update}", (stream,)
    )
    return found[0] if found else None
