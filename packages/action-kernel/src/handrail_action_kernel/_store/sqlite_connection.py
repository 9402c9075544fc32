"""One connection to a SQLite database, with its locks."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from .cipher import Cipher
from .database import Memo, Sql, T
from .locks import Busy, FileLocks
from .migration import is_due, migrate

_SETTINGS = (
    "secure_delete = ON",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "journal_size_limit = 67108864",
)


class SqliteConnection:
    """It never waits for a lock: a busy database fails at once, and the caller waits in its own way."""

    now = "((julianday('now') - 2440587.5) * 86400.0)"
    for_update = ""
    unindexed = "+"

    def __init__(self, path: Path | None, name: str, cipher: Cipher) -> None:
        self.memo = Memo()
        self.cipher = cipher
        self.types = {"id": "INTEGER PRIMARY KEY", "name": "TEXT", "keyed": " WITHOUT ROWID"}
        self._durable: bool | None = None
        self._locks = _locks_of(path) if path else None
        self.raw = sqlite3.connect(
            path or ":memory:",
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        self._finalizer = weakref.finalize(self, _close, self.raw, self._locks)
        self._finalizer.atexit = False  # Another thread may still be writing then.
        try:
            due = is_due(self, name)
            if self._locks:
                self._locks.keep_index()
                for setting in _SETTINGS:
                    self.rows(f"PRAGMA {setting}")
            if due:
                self.run(lambda sql: migrate(sql, name), write=True, durable=True)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._finalizer.detach():  # Calling it would do nothing once the process is exiting.
            _close(self.raw, self._locks)

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.raw.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            if self.raw.text_factory is not str or not str(error).startswith("Could not decode"):
                raise
        self.raw.text_factory = _text_or_bytes  # It is slower, so it waits for a store that needs it.
        return self.rows(statement, values)

    def snapshot(self) -> None:
        self.raw.execute("BEGIN")

    def scan(self, statement: str) -> Iterator[Any]:
        self.raw.text_factory = _text_or_bytes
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

    def run(self, work: Callable[[Sql], T], *, write: bool, durable: bool) -> T:
        if self._locks:
            self._locks.begin(write=write)
        try:
            if not write:
                return work(self)
            if durable is not self._durable and self._locks:
                self.raw.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
                self._durable = durable
            self.raw.execute("BEGIN IMMEDIATE")
            result = work(self)
            self.raw.execute("COMMIT")
            return result
        finally:
            try:
                if self.raw.in_transaction:
                    self.raw.execute("ROLLBACK")
            finally:
                if self._locks:
                    self._locks.end(write=write)

    def rewrite(self) -> None:
        """Write the database anew, with nothing in it but its rows."""
        self._outside_a_transaction("VACUUM")

    def clear_log(self) -> bool:
        """Empty the write-ahead log, and say whether no reader kept that from happening."""
        return not self._outside_a_transaction("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def _outside_a_transaction(self, statement: str) -> list[Any]:
        if self._locks:
            self._locks.begin(write=True)
        try:
            return self.rows(statement)
        finally:
            if self._locks:
                self._locks.end(write=True)


def _text_or_bytes(stored: bytes) -> str | bytes:
    """A value that is not UTF-8 comes as bytes, which spoils its own row and not the whole result."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _locks_of(path: Path) -> FileLocks:
    """The locks of a file that is in WAL mode, if it can be."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    locks = FileLocks(path)
    try:
        if not locks.has_log():
            if not path.stat().st_size:
                with suppress(PermissionError):
                    path.chmod(0o600)  # An empty file that was made for us, as by mktemp or touch.
            with closing(sqlite3.connect(path, timeout=0)) as first:
                first.execute("PRAGMA journal_mode = WAL")
        if locks.has_log():
            locks.keep_log()
    except (Busy, OSError, sqlite3.Error):
        locks.close()
        raise
    return locks


def _close(raw: sqlite3.Connection, locks: FileLocks | None) -> None:
    if locks:
        locks.release()
    raw.close()
    if locks:
        locks.close()
