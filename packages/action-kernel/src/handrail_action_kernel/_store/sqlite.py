"""The SQLite dialect.

Work runs on the caller's thread, because a hop to another would cost more than the work. SQLite itself never
waits for a lock: a busy database fails at once, and the caller sleeps in its own way before it tries again.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from .._base.errors import StoreError
from .cipher import Cipher
from .database import PATIENCE, Memo, Sql, T, pauses
from .migration import is_due, migrate

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class _Busy(Exception):
    """Another thread or process has the database."""


class _Connection:
    now = "((julianday('now') - 2440587.5) * 86400.0)"
    for_update = ""
    unindexed = "+"

    def __init__(self, target: Path | str, cipher: Cipher) -> None:
        self.memo = Memo()
        self.cipher = cipher
        self.types = {"id": "INTEGER PRIMARY KEY", "name": "TEXT", "keyed": " WITHOUT ROWID"}
        self.raw = sqlite3.connect(
            target, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        self.close = weakref.finalize(self, self.raw.close)
        self.close.atexit = False  # Another thread may still be writing then.
        self._durable: bool | None = None

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.raw.execute(statement, values).fetchall()

    def snapshot(self) -> None:
        self.raw.execute("BEGIN")

    def scan(self, statement: str) -> Iterator[Any]:
        return self.raw.execute(statement)

    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        return self.raw.execute(statement, values).rowcount

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.executemany(statement, rows)

    def insert(self, statement: str, values: Sequence[Any]) -> int | None:
        cursor = self.raw.execute(statement + " ON CONFLICT DO NOTHING", values)
        return cursor.lastrowid if cursor.rowcount else None

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def columns(self, table: str) -> list[str]:
        return [column[0] for column in self.raw.execute(f"SELECT * FROM {table} LIMIT 0").description]

    def continue_ids(self, table: str) -> None:
        """SQLite always goes on from the highest id."""

    def run(self, work: Callable[[Sql], T], write: bool, durable: bool) -> T:
        try:
            if not write:
                return work(self)
            if durable is not self._durable:
                self.raw.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
                self._durable = durable
            self.raw.execute("BEGIN IMMEDIATE")
            result = work(self)
            self.raw.execute("COMMIT")
            return result
        finally:
            if self.raw.in_transaction:
                self.raw.execute("ROLLBACK")


class SqliteDatabase:
    """A file in WAL mode, or memory, behind one connection."""

    def __init__(self, path: Path | None, cipher: Cipher) -> None:
        self._cipher = cipher
        self.name = str(path or "in memory")
        self._path = path
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        with _opening:
            _databases.add(self)

    async def read(self, work: Callable[[Sql], T]) -> T:
        try:
            return self._attempt(work, False, False, wait=0)
        except _Busy:
            return await self._patiently(work, False, False)

    async def write(
        self, work: Callable[[Sql], T], *, durable: bool = True, orphaned: Callable[[], object] | None = None
    ) -> T:
        try:
            return self._attempt(work, True, durable, wait=0)
        except _Busy:
            return await self._patiently(work, True, durable)

    def blocking(self, work: Callable[[Sql], T], *, write: bool, durable: bool = True) -> T:
        waits = self._waits()
        while True:
            try:
                return self._attempt(work, write, durable, wait=1.0)
            except _Busy:
                pass
            time.sleep(next(waits))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    async def _patiently(self, work: Callable[[Sql], T], write: bool, durable: bool) -> T:
        waits = self._waits()
        while True:
            await anyio.sleep(next(waits))
            with suppress(_Busy):
                return self._attempt(work, write, durable, wait=0)

    def _waits(self) -> Iterator[float]:
        deadline = time.monotonic() + PATIENCE
        for pause in pauses(0.001, 0.1):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The store {self.name} stayed locked for {PATIENCE:g} s. "
                    "End the transaction that another process holds open on it."
                )
            yield pause

    def _attempt(self, work: Callable[[Sql], T], write: bool, durable: bool, wait: float) -> T:
        if not self._lock.acquire(timeout=wait):
            raise _Busy
        try:
            self._connection = self._connection or self._connect()
            return self._connection.run(work, write, durable)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY:
                raise _Busy from None
            raise StoreError(
                f"The store {self.name} cannot be {'written' if write else 'read'}: {error}. "
                "Check that it is a Handrail store, that you may write to it and its folder, and that the "
                "disk has room."
            ) from error
        finally:
            self._lock.release()

    def _connect(self) -> _Connection:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing a descriptor drops this process's locks on the file, so nobody may connect meanwhile.
            with _creating, suppress(FileExistsError):
                os.close(os.open(self._path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        connection = _Connection(self._path or ":memory:", self._cipher)
        try:
            due = is_due(connection, self.name)
            if due and self._path and not self._path.stat().st_size:
                with suppress(PermissionError):
                    self._path.chmod(0o600)  # An empty file that was made for us, as by mktemp or touch.
            connection.rows("PRAGMA journal_mode = WAL")
            connection.rows("PRAGMA secure_delete = ON")
            if due:
                connection.run(lambda sql: migrate(sql, self.name), True, True)
        except BaseException:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        if self._path and self._connection:  # A store in memory lasts as long as its object.
            self._connection.close()
            self._connection = None


_creating = threading.Lock()
_opening = threading.Lock()
_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_forking: list[SqliteDatabase] = []


def _before_fork() -> None:
    # A connection that crosses a fork trusts locks that the child lacks, and can corrupt the file.
    _opening.acquire()
    _forking.extend(_databases)
    for database in _forking:
        database._lock.acquire()
        database._disconnect()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
