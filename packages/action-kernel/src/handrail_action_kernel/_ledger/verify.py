"""Checking every chain, and every column that streams are found by, against one moment of the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from .._base.json import parse
from .._store import chain, format1, secret, texts
from .._store.chain import EventRow
from .._store.cipher import MARK, MissingKeyError
from .._store.database import Sql
from .._store.errors import DamagedError
from .._store.listing import COLUMNS, Actor, Changes

_BATCH = 500
_HEAD = ("id", "name", "seq", "last_hash", "user_id", "format_1_events", "pruned_at", *COLUMNS)


@dataclass
class Verdict:
    """How much was checked, and the first fault of each damaged stream."""

    streams: int = 0
    events: int = 0
    tombstones: int = 0
    unopened: int = 0
    """Encrypted events of which only the header was checked, for lack of their key."""
    problems: list[str] = field(default_factory=list)


class _Fault(Exception):
    """What is wrong with a stream."""


def verify(sql: Sql) -> Verdict:
    """Check the whole store."""
    verdict = Verdict()
    sql.snapshot()
    try:
        secret.unlock(sql, writing=False)
    except MissingKeyError:
        if sql.cipher.prefix:
            raise
    query = f"SELECT {', '.join(_HEAD)} FROM handrail_streams WHERE id > ? ORDER BY id LIMIT {_BATCH}"
    after = -(2**63)
    while found := sql.rows(query, (after,)):
        _check_some(sql, [dict(zip(_HEAD, row, strict=True)) for row in found], verdict)
        after = found[-1][0]
    for table in ("events", "labels", "actors"):
        [(strays,)] = sql.rows(
            f"SELECT count(*) FROM handrail_{table} "
            "WHERE NOT EXISTS (SELECT 1 FROM handrail_streams s WHERE s.id = stream_id)"
        )
        if strays:
            verdict.problems.append(f"{strays} {table} belong to a stream that is missing.")
    return verdict


def _check_some(sql: Sql, heads: list[dict[str, Any]], verdict: Verdict) -> None:
    among = f"stream_id BETWEEN {heads[0]['id']} AND {heads[-1]['id']}"
    stored: dict[int, Changes] = defaultdict(Changes)
    for stream_id, label in sql.rows(f"SELECT stream_id, label FROM handrail_labels WHERE {among}"):
        stored[stream_id].labels.add(label)
    actors = f"SELECT stream_id, {', '.join(Actor._fields)} FROM handrail_actors WHERE {among} ORDER BY 1, 2"
    for stream_id, *actor in sql.rows(actors):
        stored[stream_id].actors.append(Actor(*actor))
    found = sql.scan(
        f"SELECT {chain.SELECTED} FROM handrail_streams s LEFT JOIN handrail_events e ON e.stream_id = s.id "
        f"WHERE s.id BETWEEN {heads[0]['id']} AND {heads[-1]['id']} ORDER BY s.id, e.seq"
    )
    streams = groupby(map(EventRow._make, found), key=lambda row: row.stream)
    for head, (_, rows) in zip(heads, streams, strict=True):
        events = _counted(rows, verdict)
        try:
            if head["pruned_at"]:
                verdict.tombstones += 1
                if any(events) or head["kind"] or head["id"] in stored:
                    raise _Fault("it is marked as pruned, but is not")
            else:
                verdict.streams += 1
                _check_stream(sql, head, events, stored[head["id"]], verdict)
        except _Fault as fault:
            verdict.problems.append(f"{head['name']}: {fault}.")


def _counted(rows: Iterable[EventRow], verdict: Verdict) -> Iterator[EventRow]:
    for row in rows:
        if row.seq is not None:
            verdict.events += 1
            yield row


def _check_stream(
    sql: Sql, head: dict[str, Any], rows: Iterable[EventRow], stored: Changes, verdict: Verdict
) -> None:
    listed, seq, previous, owner, all_listed = Changes(), 0, "", None, True
    for seq, row in enumerate(rows, 1):
        if row.seq != seq:
            raise _Fault(f"event {seq} is missing")
        header: dict[str, Any] | None
        try:
            header = _checked_header(sql, previous, row, is_old=seq <= head["format_1_events"])
        except MissingKeyError:
            if sql.cipher.prefix:
                raise
            if sql.memo.secret:  # The store has never had a key.
                raise _Fault(f"event {seq} was changed") from None
            verdict.unopened += 1
            header = _unopened_header(previous, row, is_old=seq <= head["format_1_events"])
        except (DamagedError, AttributeError, TypeError, ValueError):
            raise _Fault(f"event {seq}, or a text that it names, cannot be read") from None
        if header is None:
            all_listed = False
        else:
            listed.add(row.stream, seq, row.at, row.actor, header)
        previous, owner = row.hash, row.user_id
    if not isinstance(head["seq"], int) or head["seq"] > seq:
        raise _Fault(f"event {seq + 1} is missing")
    if (head["seq"], head["last_hash"], head["user_id"]) != (seq, previous, owner):
        raise _Fault("its head does not agree with its events")
    if all_listed:
        _check_listing(head, stored, listed)


def _checked_header(sql: Sql, previous: str, stored: EventRow, *, is_old: bool) -> dict[str, Any]:
    """The header of an event whose hash, secret values and texts are as they were written."""
    row = chain.decrypted(sql.cipher, stored)
    hash_of = chain.format_1_hash_of if is_old else chain.hash_of
    if row.hash != hash_of(previous, row) or (is_old and (row.header or row.salt)):
        raise _Fault(f"event {row.seq} was changed")
    if stored.digest not in (None, chain.digest_of(f"{row.salt}{row.data}")):
        raise _Fault(f"event {row.seq} was changed")
    if is_old:
        event = chain.to_event(sql.cipher, row)
        header = format1.header_of(sql, event)
        sealed = event.data.get("sealed") if row.stream.startswith("action/") else None
    else:
        header = parse(row.header or "{}")
        sealed = header.get("sealed")
    if sealed != (row.sealed and chain.digest_of(row.sealed)):
        raise _Fault(f"the secret values of event {row.seq} were changed")
    for digest in header.get("texts", ()):
        texts.get(sql, digest)
    return header


def _unopened_header(previous: str, row: EventRow, *, is_old: bool) -> dict[str, Any] | None:
    """The header of an event that needs a key. An encrypted one of format 1 shows nothing without it."""
    if is_old:
        return None
    if row.hash != chain.hash_of(previous, row) or not (row.salt or row.data.startswith(MARK)):
        raise _Fault(f"event {row.seq} was changed")
    return dict(parse(row.header or "{}"))


def _check_listing(head: dict[str, Any], stored: Changes, listed: Changes) -> None:
    for column in COLUMNS:
        if head[column] != listed.columns.get(column):
            raise _Fault(f"its {column} does not agree with its events")
    if stored.labels != listed.labels:
        raise _Fault("its labels do not agree with its events")
    if stored.actors != listed.actors:
        raise _Fault("who decided it does not agree with its events")
