"""The public face of the store."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from types import EllipsisType
from typing import Any

import anyio

from .._base.errors import StoreError
from .._base.threads import in_background, in_thread
from . import leases, secret
from .cipher import Cipher
from .database import Database, Sql, T
from .export import export_user
from .location import locate
from .removal import remove_user
from .rows import Event, Lease, Record, check_names
from .sqlite import SqliteDatabase
from .transaction import Events, Reader, Transaction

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
        cipher = Cipher.from_environment()
        if isinstance(place, str):
            from .postgres import PostgresDatabase

            self._database = PostgresDatabase(place, cipher)
        else:
            self._database = SqliteDatabase(place, cipher)
        self.name: str = self._database.name
        """For messages. It holds no password."""
        self._renewer = leases.Renewer(self._database)

    def __repr__(self) -> str:
        return f"<Store {self.name}>"

    async def transact(
        self,
        work: Callable[[Transaction], T],
        *,
        durable: bool = True,
        orphaned: Callable[[], object] | None = None,
    ) -> T:
        """Run ``work`` in one transaction, which takes effect once, or not at all if ``work`` raises.

        ``work`` is plain code that may be run again, and on another thread, so it should only use the
        transaction. ``orphaned`` is called if the write commits after its caller was cancelled.
        """
        done = await self._database.write(lambda sql: _write(sql, work), durable=durable, orphaned=orphaned)
        return _committed(*done)

    def transact_sync(self, work: Callable[[Transaction], T], *, durable: bool = True) -> T:
        """``transact``, for a thread that may block."""
        done = self._database.blocking(lambda sql: _write(sql, work), write=True, durable=durable)
        return _committed(*done)

    async def view(self, work: Callable[[Reader], T]) -> T:
        """Run ``work``, which only reads. On SQLite it runs on the event loop, so keep it short."""
        return await self._database.read(lambda sql: work(_reader(sql)))

    def view_sync(self, work: Callable[[Reader], T]) -> T:
        """``view``, for a thread that may block."""
        return self._database.blocking(lambda sql: work(_reader(sql)), write=False)

    async def append(
        self,
        stream: str,
        events: Events,
        *,
        expected_seq: int | None,
        user_id: str | None = None,
        by: str | None = None,
        lease: Lease | None = None,
        durable: bool = True,
    ) -> list[Event]:
        """Add ``(type, data)`` pairs or ``NewEvent``s to a stream, all or none.

        ``expected_seq`` is the last number seen (0 for a new stream, ``None`` for any); another raises
        ``ConflictError``. A ``lease`` that has changed hands raises ``LeaseLostError``. A write that is not
        ``durable`` survives the process's death, and a power cut only once a durable one has followed.
        """
        new = list(events)
        return await self.transact(
            lambda tx: tx.append(stream, new, expected_seq=expected_seq, user_id=user_id, by=by, lease=lease),
            durable=durable,
        )

    async def read(self, stream: str, *, after: int = 0) -> list[Event]:
        """A stream's events after the number ``after``, in order."""
        return await self.view(lambda reader: reader.read(stream, after=after))

    async def get(self, space: str, key: str) -> Record | None:
        """The record under a key, if there is one."""
        return await self.view(lambda reader: reader.get(space, key))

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
        return await self.transact(
            lambda tx: tx.put(space, key, value, expected_version=expected_version, user_id=user_id, tag=tag),
            durable=durable,
        )

    async def delete(self, space: str, key: str, *, expected_version: int | None = None) -> bool:
        """Delete a record, and say whether there was one."""
        return await self.transact(lambda tx: tx.delete(space, key, expected_version=expected_version))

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
        return await self.view(
            lambda reader: reader.records(space, user_id=user_id, tag=tag, prefix=prefix, limit=limit)
        )

    def new_lease(self, name: str, ttl: float | None = None) -> Lease:
        """A lease for a transaction to take. ``keep`` it once that has committed."""
        check_names(name=name)
        return leases.new_lease(name, ttl)

    def keep(self, lease: Lease) -> None:
        """Renew a lease in the background, until it is dropped."""
        self._renewer.keep(lease)

    def drop(self, lease: Lease) -> None:
        """Stop renewing a lease."""
        self._renewer.drop(lease)

    @asynccontextmanager
    async def lease(self, name: str, *, ttl: float | None = None) -> AsyncIterator[Lease]:
        """Hold ``name`` for the block, or raise ``LeaseHeldError`` at once.

        The lease is renewed in the background. Another may take it ``ttl`` seconds after its last renewal, or
        at once if its holder was a process on this machine that has died.
        """
        lease = self.new_lease(name, ttl)

        async def release() -> None:
            try:
                await self.transact(lambda tx: tx.release(lease), durable=False)
            except StoreError as error:
                logger.warning("The lease %r was not released, and will run out instead. %s", name, error)

        await self.transact(lambda tx: tx.take(lease), durable=False, orphaned=lambda: in_background(release))
        try:
            self.keep(lease)
            yield lease
        finally:
            self.drop(lease)
            try:
                with anyio.CancelScope(shield=True):
                    await release()
            except anyio.get_cancelled_exc_class():
                in_background(release)
                raise

    async def is_leased(self, name: str) -> bool:
        """Whether a live holder has the lease."""
        return await self.view(lambda reader: reader.is_leased(name))

    async def export_user(self, user_id: str) -> dict[str, Any]:
        """All of a user's ``streams``, actions among them, and ``records``, as JSON, secrets redacted."""
        _check_user(user_id)
        return await in_thread(lambda: self.view_sync(lambda reader: export_user(reader, user_id)))

    async def delete_user(self, user_id: str) -> None:
        """Delete all of a user's streams, actions and records. Their keys still repeat nothing."""
        _check_user(user_id)
        await in_thread(lambda: self.transact_sync(lambda tx: remove_user(tx.sql, user_id)))
        await in_thread(self._database.forget)

    async def aclose(self) -> None:
        """Close the store's connections. Using it again opens them again."""
        with anyio.CancelScope(shield=True):
            await in_thread(self._database.close)


def _write(sql: Sql, work: Callable[[Transaction], T]) -> tuple[T, Transaction]:
    secret.unlock(sql, writing=True)
    transaction = Transaction(sql)
    result = work(transaction)
    transaction._flush()
    return result, transaction


def _committed(result: T, transaction: Transaction) -> T:
    transaction.sql.memo.stored_texts |= transaction._texts
    return result


def _reader(sql: Sql) -> Reader:
    secret.unlock(sql, writing=False)
    return Reader(sql)


def _check_user(user_id: str) -> None:
    if user_id is None:
        raise StoreError("Name a user: user_id is None.")
    check_names(user_id=user_id)
