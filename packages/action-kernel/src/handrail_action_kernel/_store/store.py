"""The public face of the store."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from types import EllipsisType
from typing import Any

import anyio

from .._base.errors import StoreError
from .._base.threads import in_background, in_thread
from . import leases, records, streams
from .database import Database, Sql
from .location import locate
from .rows import Event, Lease, Record, check_names, encode, stamp
from .sqlite import SqliteDatabase

logger = logging.getLogger("handrail_action_kernel")


class Store:
    """Append-only streams, versioned records and leases, on SQLite or Postgres. Every value is JSON.

    ``url`` is ``sqlite:///path``, a plain path, ``postgresql://...``, or ``None`` for memory. The store opens
    on first use, and serves any number of threads and event loops.
    """

    def __init__(self, url: str | os.PathLike[str] | None = None) -> None:
        place = locate(url)
        self.path: Path | None = place if isinstance(place, Path) else None
        """The SQLite file, if that is what this store is."""
        self.url: str | None = place if not isinstance(place, Path) else f"sqlite:///{place}"
        """What opens this store from another process. ``None`` for memory."""
        self.is_shared: bool = isinstance(place, str)
        """Whether processes on other machines can use it."""
        self._database: Database
        if isinstance(place, str):
            from .postgres import PostgresDatabase

            self._database = PostgresDatabase(place)
        else:
            self._database = SqliteDatabase(place)
        self._renewer = leases.Renewer(self._database)

    def __repr__(self) -> str:
        return f"<Store {self._database.name}>"

    async def append(
        self,
        stream: str,
        events: Iterable[tuple[str, Mapping[str, Any]]],
        *,
        expected_seq: int | None,
        user_id: str | None = None,
        by: str | None = None,
        lease: Lease | None = None,
        durable: bool = True,
    ) -> list[Event]:
        """Add ``(type, data)`` pairs to a stream, all or none.

        ``expected_seq`` is the last number seen (0 for a new stream, ``None`` for any); another raises
        ``ConflictError``. A ``lease`` that has changed hands raises ``LeaseLostError``. A write that is not
        ``durable`` survives the process's death, and a power cut only once a durable one has followed.
        """
        check_names(stream=stream, user_id=user_id, by=by)
        if stream.startswith(streams.ACTIONS):
            raise StoreError("Only the kernel writes streams that start with 'action/'. Choose another name.")
        now = stamp()
        new = [streams.NewEvent(type_, encode(dict(data)), now, by) for type_, data in events]
        for event in new:
            check_names(type=event.type)

        def write(sql: Sql) -> list[Any]:
            if lease:
                leases.fence(sql, lease)
            return streams.append(sql, stream, new, expected_seq, user_id)

        return [streams.to_event(row) for row in await self._database.write(write, durable=durable)]

    async def read(self, stream: str, *, after: int = 0) -> list[Event]:
        """A stream's events after the number ``after``, in order."""
        check_names(stream=stream)
        rows = await self._database.read(lambda sql: streams.read(sql, stream, after))
        return [streams.to_event(row) for row in rows]

    async def get(self, space: str, key: str) -> Record | None:
        """The record under a key, if there is one."""
        check_names(space=space, key=key)
        return await self._database.read(lambda sql: records.get(sql, space, key))

    async def put(
        self,
        space: str,
        key: str,
        value: Any,
        *,
        expected_version: int | None,
        user_id: str | None = None,
        tag: str | None = None,
        durable: bool = True,
    ) -> Record:
        """Write a whole record. ``expected_version`` is 0 if it must be absent, or ``None`` for any."""
        check_names(space=space, key=key, user_id=user_id, tag=tag)
        text = encode(value)
        return await self._database.write(
            lambda sql: records.put(sql, space, key, text, expected_version, user_id, tag), durable=durable
        )

    async def delete(self, space: str, key: str, *, expected_version: int | None = None) -> bool:
        """Delete a record, and say whether there was one."""
        check_names(space=space, key=key)
        return await self._database.write(lambda sql: records.delete(sql, space, key, expected_version))

    async def records(
        self,
        space: str,
        *,
        user_id: str | EllipsisType | None = ...,
        tag: str | EllipsisType | None = ...,
        prefix: str = "",
        limit: int | None = None,
    ) -> list[Record]:
        """A space's records, newest first. A filter of ``None`` selects those that have none."""
        given = {"space": space, "user_id": user_id, "tag": tag}
        equal = {column: value for column, value in given.items() if not isinstance(value, EllipsisType)}
        check_names(prefix=prefix, **equal)
        return await self._database.read(lambda sql: records.find(sql, equal, prefix, limit))

    @asynccontextmanager
    async def lease(self, name: str, *, ttl: float | None = None) -> AsyncIterator[Lease]:
        """Hold ``name`` for the block, or raise ``LeaseHeldError`` at once.

        The lease is renewed in the background. Another may take it ``ttl`` seconds after its last renewal, or
        at once if its holder was a process on this machine that has died.
        """
        check_names(name=name)
        lease = leases.new_lease(name, ttl)

        async def release() -> None:
            try:
                await self._database.write(lambda sql: leases.release(sql, lease), durable=False)
            except StoreError as error:
                logger.warning("The lease %r was not released, and will run out instead. %s", name, error)

        await self._database.write(
            lambda sql: leases.take(sql, lease), durable=False, orphaned=lambda: in_background(release)
        )
        try:
            self._renewer.keep(lease)
            yield lease
        finally:
            self._renewer.drop(lease)
            try:
                with anyio.CancelScope(shield=True):
                    await release()
            except anyio.get_cancelled_exc_class():
                in_background(release)
                raise

    async def is_leased(self, name: str) -> bool:
        """Whether a live holder has the lease."""
        check_names(name=name)
        return bool(await self._database.read(lambda sql: leases.live(sql, [name])))

    async def export_user(self, user_id: str) -> dict[str, Any]:
        """All of a user's ``streams``, actions among them, and ``records``, as JSON, secrets redacted."""
        _check_user(user_id)

        def export(sql: Sql) -> dict[str, Any]:
            sql.change(sql.snapshot)
            found: dict[str, list[Any]] = {}
            query = f"SELECT {streams.EVENT_COLUMNS} FROM {streams.EVENT_TABLES} WHERE s.user_id = ?"
            for row in sql.rows(query + " ORDER BY s.id, e.seq", (user_id,)):
                found.setdefault(row[0], []).append(streams.to_event(row).to_json())
            kept = [record.to_json() for record in records.find(sql, {"user_id": user_id})]
            return {"user_id": user_id, "streams": found, "records": kept}

        return await in_thread(lambda: self._database.blocking(export, write=False))

    async def delete_user(self, user_id: str) -> None:
        """Delete all of a user's streams, actions and records. Everyone else's still verify."""
        _check_user(user_id)

        def delete(sql: Sql) -> None:
            owned = sql.rows(f"SELECT id FROM handrail_streams WHERE user_id = ?{sql.for_update}", (user_id,))
            sql.many("DELETE FROM handrail_events WHERE stream_id = ?", owned)
            sql.many("DELETE FROM handrail_streams WHERE id = ?", owned)
            sql.change("DELETE FROM handrail_records WHERE user_id = ?", (user_id,))

        await in_thread(lambda: self._database.blocking(delete, write=True))
        if self.path:  # The write-ahead log still has the old pages.
            await self._database.read(lambda sql: sql.rows("PRAGMA wal_checkpoint(TRUNCATE)"))

    async def aclose(self) -> None:
        """Close the store's connections. Using it again opens them again."""
        with anyio.CancelScope(shield=True):
            await in_thread(self._database.close)


def _check_user(user_id: str) -> None:
    if user_id is None:
        raise StoreError("Name a user: user_id is None.")
    check_names(user_id=user_id)
