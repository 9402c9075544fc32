"""The SQLite dialect: waiting for the database, and living through its faults and through a fork.

Work runs on the caller's thread, because a hop to another would cost more than the work.
"""

from __future__ import annotations

import atexit
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.lowlevel import RunVar

from .._base.errors import StoreError
from . import locks
from .cipher import Cipher
from .database import PATIENCE, Sql, T, pauses
from .locks import Busy
from .sqlite_connection import SqliteConnection

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
# A connection that was opened while the file was read-only, say, would stay so.
_NEEDS_REOPENING = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
_LONGEST_QUEUE = 300.0
_CLEARING_SECONDS = 2.0


class SqliteDatabase:
    """A file in WAL mode, or memory."""

    def __init__(self, path: Path | None, cipher: Cipher) -> None:
        self.name = str(path or "in memory")
        self._path = path
        self._cipher = cipher
        self._lock = threading.Lock()
        self._connection: SqliteConnection | None = None
        self._for_threads: SqliteDatabase | None = None
        self._queue: RunVar[anyio.Lock] = RunVar("handrail_sqlite")
        self._log = f"{os.path.realpath(path)}-wal" if path else ""
        self._written, self._written_at = 0, time.monotonic()
        with _opening:
            _databases.add(self)

    async def read(self, work: Callable[[Sql], T]) -> T:
        def step(connection: SqliteConnection) -> T:
            return connection.run(work, write=False, durable=False)

        try:
            return self._attempt(step, "read", wait=0)
        except Busy:
            return await self._patiently(step, "read", time.monotonic())

    async def write(
        self, work: Callable[[Sql], T], *, durable: bool = True, orphaned: Callable[[], object] | None = None
    ) -> T:
        def step(connection: SqliteConnection) -> T:
            return connection.run(work, write=True, durable=durable)

        with suppress(Busy):
            return self._attempt(step, "written", wait=0)
        began = time.monotonic()
        if (queue := self._queue.get(None)) is None:
            self._queue.set(queue := anyio.Lock())
        async with queue:  # Only the first in line asks again and again.
            return await self._patiently(step, "written", began)

    def blocking(self, work: Callable[[Sql], T], *, write: bool, durable: bool = True) -> T:
        database = self
        if self._path and not write:  # A thread's long read holds up no write, and no lease's renewal.
            database = self._for_threads = self._for_threads or SqliteDatabase(self._path, self._cipher)
        return database._blocking(
            lambda connection: connection.run(work, write=write, durable=durable),
            "written" if write else "read",
        )

    def forget(self, *, rewrite: bool = False) -> bool:
        if rewrite:
            self._blocking(SqliteConnection.rewrite, "written")
        deadline = time.monotonic() + _CLEARING_SECONDS
        while not self._blocking(SqliteConnection.clear_log, "written"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def close(self) -> None:
        if self._for_threads:
            self._for_threads.close()
        with self._lock:
            self._disconnect()

    def _blocking(self, step: Callable[[SqliteConnection], T], verb: str) -> T:
        began, waits = time.monotonic(), _waits()
        while True:
            try:
                return self._attempt(step, verb, wait=1.0)
            except Busy as busy:
                self._check_patience(began, busy, verb)
            time.sleep(next(waits))

    async def _patiently(self, step: Callable[[SqliteConnection], T], verb: str, began: float) -> T:
        waits = _waits()
        while True:
            try:
                return self._attempt(step, verb, wait=0)
            except Busy as busy:
                self._check_patience(began, busy, verb)
            await anyio.sleep(next(waits))

    def _check_patience(self, began: float, busy: Busy, verb: str) -> None:
        waited = time.monotonic() - began
        if busy.args:
            if waited > PATIENCE:
                raise self._failure(verb, busy.args[0]) from None
        elif min(waited, self._quiet_for()) > PATIENCE:
            raise StoreError(
                f"The store {self.name} stayed locked for {PATIENCE:g} s. "
                "End the transaction that another process holds open on it."
            ) from None
        elif waited > _LONGEST_QUEUE:
            raise StoreError(
                f"The store {self.name} was busy with other writers for {_LONGEST_QUEUE:g} s. "
                "Run fewer processes on it, or move to Postgres."
            ) from None

    def _quiet_for(self) -> float:
        """For how long nobody has been seen to write. While others do, the line is moving."""
        try:
            written = os.stat(self._log).st_mtime_ns
        except OSError:
            written = 0
        if written != self._written:
            self._written, self._written_at = written, time.monotonic()
        return time.monotonic() - self._written_at

    def _attempt(self, step: Callable[[SqliteConnection], T], verb: str, wait: float) -> T:
        """Raises ``Busy`` if the database is locked or has no room, which may both soon pass."""
        if not self._lock.acquire(timeout=wait):
            raise Busy
        try:
            self._connection = self._connection or self._connect(verb)
            return step(self._connection)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF in _BUSY:
                raise Busy from None
            if code in _NO_ROOM:
                raise Busy(error) from None
            if code & 0xFF in _NEEDS_REOPENING:
                self._disconnect()
            raise self._failure(verb, error) from error
        finally:
            self._lock.release()

    def _connect(self, verb: str) -> SqliteConnection:
        try:
            return SqliteConnection(self._path, self.name, self._cipher)
        except OSError as error:
            raise self._failure(verb, error) from error

    def _failure(self, verb: str, error: Exception) -> StoreError:
        return StoreError(
            f"The store {self.name} cannot be {verb}: {error}. Check that it is a Handrail store, that you "
            "may write to it and its folder, and that the disk has room."
        )

    def _disconnect(self) -> None:
        if self._path and self._connection:  # A store in memory lasts as long as its object.
            self._connection.close()
            self._connection = None


def _waits() -> Iterator[float]:
    return pauses(0.001, 0.1)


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


@atexit.register
def _close_idle() -> None:
    """The last connection to close moves the log into the file, so that the file alone is the store."""
    with _opening:  # A daemon thread may still be opening stores.
        databases = list(_databases)
    for database in databases:
        if database._lock.acquire(blocking=False):
            database._disconnect()
            database._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
    os.register_at_fork(after_in_child=locks.close_inherited)
