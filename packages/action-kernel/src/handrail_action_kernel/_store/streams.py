"""Append-only streams, each with a hash chain of its own."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from .._base.errors import ConflictError
from . import leases, records
from .chain import SELECTED, WIDTH, EventRow, digest_of, link, to_event
from .database import Head, Sql, in_batches, insert_all, marks
from .errors import DamagedError, PrunedError, RecordExistsError, damaged
from .holder import this_process
from .listing import Actor, Changes
from .rows import Event, Lease

logger = logging.getLogger("handrail_action_kernel")
_REMEMBERED = 10_000
_NO_HEAD = Head(0, None, 0, "")


class Draft(NamedTuple):
    """An event that is encoded, and has no place in its stream yet."""

    type: str
    at: str
    by: str | None
    header: dict[str, Any]
    header_text: str | None
    data: str
    sealed: str | None
    salt: str


@dataclass(slots=True)
class Append:
    """One write to a stream, with the conditions on it and what it does to the stream's claim."""

    stream: str
    drafts: Sequence[Draft]
    expected_seq: int | None
    user_id: str | None
    lease: Lease | None = None
    unless: tuple[str, str] | None = None
    claim: Lease | None = None
    outlives_process: bool = False
    release: Lease | None = None
    evict: bool = False


def append(sql: Sql, write: Append) -> tuple[int, list[EventRow]]:
    """Move the stream's head, and return the stream's id and the rows that the caller must insert."""
    head = sql.memo.heads.get(write.stream, _NO_HEAD)
    if rows := _try(sql, write, head):
        return head.id, rows
    _check_conditions(sql, write)
    if write.expected_seq == 0 and (created := _create(sql, write)):
        return created
    while (head := _locked_head(sql, write)) is _NO_HEAD:
        if not write.drafts:
            return 0, []
        if created := _create(sql, write):
            return created
    if write.evict and leases.is_live(sql, write.stream):
        raise leases.held(write.stream)
    rows, changes = _chain(write, head)
    while not _update(sql, write, head, rows, changes):
        _check_conditions(sql, write)  # On Postgres, the record can come and go between two statements.
    return head.id, rows


def _try(sql: Sql, write: Append, head: Head) -> list[EventRow]:
    """Append in one statement, if the stream still ends where this process last saw it end."""
    if head is _NO_HEAD or head.seq != write.expected_seq:
        return []
    if write.evict or write.user_id not in (None, head.user_id):
        return []
    rows, changes = _chain(write, head)
    return rows if rows and _update(sql, write, head, rows, changes) else []


def _check_conditions(sql: Sql, write: Append) -> None:
    if write.lease:
        leases.fence(sql, write.lease)
    if write.unless and (record := records.get(sql, *write.unless)):
        raise RecordExistsError(record)


def _locked_head(sql: Sql, write: Append) -> Head:
    """The stream's head, which must be what ``write`` expects."""
    stream = write.stream
    found = sql.rows(
        "SELECT id, user_id, seq, last_hash, pruned_at, phase, digest "
        f"FROM handrail_streams WHERE name = ?{sql.for_update}",
        (stream,),
    )
    head = _NO_HEAD
    for *ends, pruned_at, phase, digest in found:
        if pruned_at:
            again = write.drafts[0].header.get("digest") if write.drafts else None
            raise PrunedError(stream, phase, again == digest if again and digest else None)
        head = Head(*ends)
    if write.expected_seq not in (None, head.seq):
        raise ConflictError(
            f"The stream {stream!r} ends at {head.seq}, not {write.expected_seq}. Read it again."
        )
    if head.user_id is not None and write.user_id not in (None, head.user_id):
        raise ConflictError(f"The stream {stream!r} belongs to another user.")
    return head


def _chain(write: Append, head: Head) -> tuple[list[EventRow], Changes]:
    owner = write.user_id if head.user_id is None else head.user_id
    rows, changes, previous = [], Changes(), head.hash
    for seq, (type, at, by, header, header_text, data, sealed, salt) in enumerate(write.drafts, head.seq + 1):
        start = (write.stream, seq, type, at, by, owner)
        previous = link(previous, start, header_text, digest_of(salt + data))
        rows.append(EventRow._make((*start, previous, header_text, data, sealed, salt, None, 0)))
        if header or seq == 1:
            changes.add(write.stream, seq, at, by, header)
    return rows, changes


def _create(sql: Sql, write: Append) -> tuple[int, list[EventRow]] | None:
    """Start the stream, unless its name is taken."""
    rows, changes = _chain(write, _NO_HEAD)
    if not rows:
        return None
    last = rows[-1]
    row: dict[str, Any] = {
        "name": write.stream,
        "user_id": last.user_id,
        "seq": last.seq,
        "last_hash": last.hash,
    }
    row.update(changes.columns)
    expires = "NULL"
    values = []
    if write.claim:
        row.update(token=write.claim.token, holder=_holder(write))
        expires, values = f"{sql.now} + ?", [write.claim.ttl]
    statement = f"INSERT INTO handrail_streams (expires, {', '.join(row)}) VALUES ({expires}, {marks(row)})"
    stream_id = sql.insert(statement, [*values, *row.values()])
    if stream_id is None:
        return None
    _moved(sql, stream_id, last, changes, is_new=True)
    return stream_id, rows


def _update(sql: Sql, write: Append, head: Head, rows: Sequence[EventRow], changes: Changes) -> bool:
    """Move the head if it is at ``head`` and the write's conditions hold."""
    columns: dict[str, Any] = {"seq": head.seq, **changes.columns}
    if rows:
        columns.update(seq=rows[-1].seq, last_hash=rows[-1].hash)
        if rows[-1].user_id != head.user_id:
            columns["user_id"] = rows[-1].user_id
    if write.claim:
        columns.update(token=write.claim.token, holder=_holder(write))
    elif write.evict:
        columns.update(token=None, holder=None)
    statement = "UPDATE handrail_streams SET " + " = ?, ".join(columns) + " = ?"
    values = list(columns.values())
    if write.claim:
        statement += f", expires = {sql.now} + ?"
        values.append(write.claim.ttl)
    elif write.release and not write.evict:
        statement += ", holder = CASE WHEN token <> ? THEN holder END, token = nullif(token, ?)"
        values += [write.release.token] * 2
    statement += " WHERE id = ? AND last_hash = ? AND pruned_at IS NULL"
    values += (head.id, head.hash)
    if write.lease:
        statement += (
            f" AND EXISTS (SELECT 1 FROM handrail_leases WHERE name = ? AND token = ?{sql.for_update})"
        )
        values += (write.lease.name, write.lease.token)
    if write.unless:
        statement += " AND NOT EXISTS (SELECT 1 FROM handrail_records WHERE space = ? AND key = ?)"
        values += write.unless
    if not sql.change(statement, values):
        return False
    if rows:
        _moved(sql, head.id, rows[-1], changes, is_new=False)
    return True


def _holder(write: Append) -> str | None:
    return None if write.outlives_process else this_process()


def _moved(sql: Sql, stream_id: int, last: EventRow, changes: Changes, *, is_new: bool) -> None:
    if changes.labels and not is_new:
        known = sql.rows("SELECT label FROM handrail_labels WHERE stream_id = ?", (stream_id,))
        changes.labels -= {label for (label,) in known}
    if changes.labels or changes.actors:
        add_labels_and_actors(sql, stream_id, changes)
    _remember(sql, stream_id, last)


def add_labels_and_actors(sql: Sql, stream_id: int, changes: Changes) -> None:
    insert_all(sql, "labels", ("stream_id", "label"), [(stream_id, label) for label in changes.labels])
    insert_all(
        sql, "actors", ("stream_id", *Actor._fields), [(stream_id, *actor) for actor in changes.actors]
    )


def _remember(sql: Sql, stream_id: int, last: EventRow) -> None:
    heads = sql.memo.heads
    if len(heads) >= _REMEMBERED:
        heads.clear()
    heads[last.stream] = Head(stream_id, last.user_id, last.seq, last.hash)


def read(sql: Sql, stream: str, after: int = 0) -> list[Event]:
    """A stream's events after the number ``after``, or ``DamagedError``."""
    found = sql.rows(_select("s.name = ?"), (after, stream))
    return _to_events(sql, found, after) if found else []


def read_many(sql: Sql, names: Sequence[str]) -> dict[str, list[Event]]:
    """The events of those streams that exist and can be read, in the order of ``names``."""
    whole = {}
    for some in in_batches(names):
        found = sql.rows(_select(f"s.name IN ({marks(some)})"), (0, *some))
        for name, rows in groupby(found, key=lambda row: row[0]):
            try:
                whole[name] = _to_events(sql, list(rows), 0)
            except DamagedError as error:
                logger.warning("%s It is left out.", error)
    return {name: whole[name] for name in names if name in whole}


def _select(test: str) -> str:
    return (
        f"SELECT {SELECTED}, s.id, s.seq FROM handrail_streams s "
        "LEFT JOIN handrail_events e ON e.stream_id = s.id AND e.seq > ? "
        f"WHERE {test} AND s.pruned_at IS NULL ORDER BY s.name, e.seq"
    )


def _to_events(sql: Sql, found: Sequence[Any], after: int) -> list[Event]:
    stream_id, end = found[0][WIDTH:]
    rows = [EventRow(*row[:WIDTH]) for row in found if row[1] is not None]
    if [row.seq for row in rows] != list(range(max(after, 0) + 1, end + 1)):
        raise damaged(f"The stream {found[0][0]}")
    if rows:
        _remember(sql, stream_id, rows[-1])
    return [to_event(sql.cipher, row) for row in rows]
