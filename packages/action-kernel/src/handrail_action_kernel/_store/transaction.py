"""What work can do with a store: read it, or change streams, records and leases together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any

from .._base.errors import StoreError
from .._base.json import dumps
from . import chain, leases, records, search, secret, streams, texts
from .database import Sql, insert_all
from .listing import to_header
from .query import Listed, Page, Query
from .rows import Event, Lease, NewEvent, Record, check_names, check_record_names, encode, stamp
from .search import Grouping

Events = Iterable[NewEvent | tuple[str, Mapping[str, Any]]]


class Reader:
    """Reads a store, for as long as the work that was given it runs."""

    def __init__(self, sql: Sql) -> None:
        self.sql = sql
        """The connection, for the kernel's own tables."""

    def read(self, stream: str, *, after: int = 0) -> list[Event]:
        """A stream's events after the number ``after``, in order. A damaged one raises ``DamagedError``."""
        check_names(stream=stream)
        self._flush()
        return streams.read(self.sql, stream, after)

    def read_many(self, names: Iterable[str]) -> dict[str, list[Event]]:
        """The events of several streams, by name. One that is missing or damaged is left out."""
        self._flush()
        return streams.read_many(self.sql, list(names))

    def head(self, stream: str) -> Listed | None:
        """How a stream is listed, if it exists or has left a tombstone."""
        check_names(stream=stream)
        return search.head(self.sql, stream)

    def search(self, query: Query, limit: int = 50, cursor: str | None = None) -> Page:
        """The streams that fit, from the start or from an earlier page's ``cursor``."""
        if query.text:
            self._flush()
        return search.search(self.sql, query, max(limit, 0), cursor)

    def doubted(self, digests: Iterable[str]) -> list[str]:
        """The digests for which a search with ``doubt`` may find something."""
        return search.doubted(self.sql, digests)

    def count(self, query: Query) -> int:
        """How many streams fit."""
        self._flush()
        return sum(search.count_by(self.sql, query, "kind").values())

    def count_by(self, query: Query, column: Grouping) -> dict[str | None, int]:
        """How many streams fit for each value of ``column``, the most frequent first."""
        self._flush()
        return search.count_by(self.sql, query, column)

    def text(self, digest: str) -> str:
        """The text that an event stored under this ``text_digest``."""
        return texts.get(self.sql, digest)

    def get(self, space: str, key: str) -> Record | None:
        """The record under a key, if there is one."""
        check_record_names(space, key=key)
        return records.get(self.sql, space, key)

    def records(
        self,
        space: str,
        *,
        user_id: str | EllipsisType | None = ...,
        tag: str | EllipsisType | None = ...,
        prefix: str = "",
        limit: int | None = None,
    ) -> list[Record]:
        """A space's records, newest first. A filter of ``None`` selects those that have none."""
        given = {"user_id": user_id, "tag": tag}
        equal = {column: value for column, value in given.items() if not isinstance(value, EllipsisType)}
        check_record_names(space, key=prefix, **equal)
        return records.find(self.sql, {"space": space, **equal}, prefix, limit)

    def is_leased(self, name: str) -> bool:
        """Whether a live holder has the lease."""
        check_names(name=name)
        return leases.is_live(self.sql, name)

    def keyed(self, text: str) -> str:
        """A digest of ``text`` that confirms no guess at it in an encrypted store."""
        return secret.keyed(self.sql, text)

    def encrypt(self, text: str, *place: str) -> str:
        """``text`` as it is to be stored at ``place``: its table, then its row's key."""
        return self.sql.cipher.encrypt(text, *place)

    def decrypt(self, text: str, *place: str) -> str:
        """The text that ``encrypt`` was given."""
        return self.sql.cipher.decrypt(text, *place)

    def _flush(self) -> None:
        """Insert the events that wait to be."""


class Transaction(Reader):
    """Writes that are committed together or not at all."""

    def __init__(self, sql: Sql) -> None:
        super().__init__(sql)
        self._events: list[tuple[Any, ...]] = []  # All streams' events go in with one statement.
        self._texts: set[str] = set()

    def append(
        self,
        stream: str,
        events: Events,
        *,
        expected_seq: int | None,
        user_id: str | None = None,
        by: str | None = None,
        lease: Lease | None = None,
        unless: tuple[str, str] | None = None,
    ) -> list[Event]:
        """Add events to a stream, as ``Store.append`` does.

        If the record that ``unless`` names by space and key exists, raise ``RecordExistsError`` instead.
        """
        rows = self._append(stream, events, by, expected_seq, user_id, lease, unless)
        return [chain.to_event(self.sql.cipher, row) for row in rows]

    def extend(
        self,
        stream: str,
        events: Events,
        *,
        expected_seq: int,
        user_id: str | None = None,
        lease: Lease | None = None,
        unless: tuple[str, str] | None = None,
    ) -> list[str]:
        """``append``, for a caller that needs only the new events' hashes back."""
        return [row.hash for row in self._append(stream, events, None, expected_seq, user_id, lease, unless)]

    def _append(
        self,
        stream: str,
        events: Events,
        by: str | None,
        expected_seq: int | None,
        user_id: str | None,
        lease: Lease | None,
        unless: tuple[str, str] | None,
    ) -> list[chain.EventRow]:
        check_names(stream=stream, user_id=user_id)
        if stream.startswith(leases.ACTIONS):
            raise StoreError("Only the kernel writes streams that start with 'action/'. Choose another name.")
        drafts = [self._draft(event, by) for event in events]
        return self._write(streams.Append(stream, drafts, expected_seq, user_id, lease, unless))

    def write_action(
        self,
        id: str,
        events: Events,
        *,
        expected_seq: int | None,
        user_id: str | None = None,
        claim: Lease | None = None,
        outlives_process: bool = False,
        release: Lease | None = None,
        evict: bool = False,
    ) -> None:
        """For the kernel alone: add to an action's stream, and change its claim in the same statement.

        ``claim`` takes it, ``release`` gives it up unless another has taken it, and ``evict`` removes it or
        raises ``LeaseHeldError`` if its holder lives.
        """
        check_names(user_id=user_id)
        self._write(
            streams.Append(
                leases.ACTIONS + id,
                [self._draft(event, None) for event in events],
                expected_seq,
                user_id,
                claim=claim,
                outlives_process=outlives_process,
                release=release,
                evict=evict,
            )
        )

    def put(
        self,
        space: str,
        key: str,
        value: Any,
        *,
        expected_version: int | None,
        user_id: str | None = None,
        tag: str | None = None,
    ) -> Record:
        """Write a whole record. ``expected_version`` is 0 if it must be absent, or ``None`` for any."""
        check_record_names(space, key=key, user_id=user_id, tag=tag)
        return records.put(self.sql, space, key, encode(value), expected_version, user_id, tag)

    def delete(self, space: str, key: str, *, expected_version: int | None = None) -> bool:
        """Delete a record, and say whether there was one."""
        check_record_names(space, key=key)
        return records.delete(self.sql, space, key, expected_version)

    def take(self, lease: Lease) -> None:
        """Take a lease from ``Store.new_lease``, or raise ``LeaseHeldError``."""
        leases.take(self.sql, lease)

    def release(self, lease: Lease) -> None:
        """Give a lease up, unless another has taken it."""
        leases.release(self.sql, lease)

    def _draft(self, given: NewEvent | tuple[str, Mapping[str, Any]], by: str | None) -> streams.Draft:
        event = given if isinstance(given, NewEvent) else NewEvent(*given)
        by = by if event.by is None else event.by
        check_names(type=event.type, by=by)
        header = to_header(event.listing, self.keyed) if event.listing else {}
        sealed = None
        if event.sealed:
            sealed = chain.seal(event.sealed)
            header["sealed"] = chain.digest_of(sealed)
        if event.texts:
            header["texts"] = [self._keep(text) for text in event.texts]
        header_text = dumps(header) if header else None
        data = encode(dict(event.data))
        return streams.Draft(
            event.type, stamp(event.at), by, header, header_text, data, sealed, chain.new_salt()
        )

    def _keep(self, text: str) -> str:
        digest = texts.text_digest(text)
        if digest not in self.sql.memo.stored_texts and digest not in self._texts:
            texts.put(self.sql, text)
            self._texts.add(digest)
        return digest

    def _write(self, write: streams.Append) -> list[chain.EventRow]:
        stream_id, rows = streams.append(self.sql, write)
        cipher = self.sql.cipher
        for row in rows:
            stored = chain.encrypted(cipher, row) if cipher.prefix else row
            self._events.append((stream_id, *stored[1:-1]))
        return rows

    def _flush(self) -> None:
        if self._events:
            insert_all(self.sql, "events", ("stream_id", *chain.STORED), self._events)
            self._events = []
