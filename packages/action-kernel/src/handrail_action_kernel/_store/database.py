"""What the store's SQL needs from a dialect."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

from .cipher import Cipher

T = TypeVar("T")
PATIENCE = 30.0
"""Seconds for which a locked or restarting database is tried again."""


class Head(NamedTuple):
    """Where a stream ends."""

    id: int
    user_id: str | None
    seq: int
    hash: str


@dataclass(slots=True)
class Memo:
    """What this process knows of a database, which saves it statements. A new connection starts afresh."""

    heads: dict[str, Head] = field(default_factory=dict)
    """Only a guess: each write checks it."""
    texts: dict[str, str] = field(default_factory=dict)
    stored_texts: set[str] = field(default_factory=set)
    secret: bytes = b""
    """The key of the store's keyed digests."""
    secret_is_encrypted: bool = False
    may_have_format_1: bool = True


class Sql(Protocol):
    """A connection. Statements mark their parameters with ``?``."""

    now: str
    """An expression for the database's clock, in seconds since 1970."""
    for_update: str
    """The suffix that locks the selected rows until the transaction ends."""
    unindexed: str
    """The prefix that keeps a planner without statistics from using a column's index."""
    memo: Memo
    cipher: Cipher
    types: dict[str, str]
    """The column types that differ between the dialects."""

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[Any]: ...

    def snapshot(self) -> None:
        """Have all further reads see one moment, and take as long as they need."""

    def scan(self, statement: str) -> Iterator[Any]:
        """The rows of a query, a few at a time. Only inside a transaction."""

    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        """Run a statement and return the number of rows that it changed."""

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def insert(self, statement: str, values: Sequence[Any]) -> int | None:
        """Run an ``INSERT`` and return the new row's id, or ``None`` if its key is taken."""

    def has_table(self, name: str) -> bool: ...

    def columns(self, table: str) -> list[str]: ...

    def continue_ids(self, table: str) -> None:
        """Make the table's next id follow those that were inserted by hand."""


class Database(Protocol):
    """Runs ``work`` against the database. A write is one transaction, which takes effect at most once."""

    name: str
    """For messages. It holds no password."""

    async def read(self, work: Callable[[Sql], T]) -> T: ...

    async def write(
        self, work: Callable[[Sql], T], *, durable: bool = True, orphaned: Callable[[], object] | None = None
    ) -> T:
        """``orphaned`` is called if the write commits after its caller was cancelled."""

    def blocking(self, work: Callable[[Sql], T], *, write: bool, durable: bool = True) -> T: ...

    def forget(self, *, rewrite: bool = False) -> bool:
        """Wipe what was deleted or replaced from the database's files, and say whether that was possible."""

    def close(self) -> None:
        """Let go of every connection. The next use connects again."""


def pauses(first: float, longest: float) -> Iterator[float]:
    """Growing waits, spread out so that rivals do not retry in step."""
    while True:
        yield first * (0.5 + os.urandom(1)[0] / 512)
        first = min(first * 2, longest)


def marks(values: Sized) -> str:
    """The parameter list for ``IN (...)`` or ``VALUES (...)``."""
    return ",".join("?" * len(values))


def in_batches(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """``values`` in parts that fit into one statement."""
    for start in range(0, len(values), size):
        yield values[start : start + size]


def insert_all(sql: Sql, table: str, columns: tuple[str, ...], rows: Sequence[Sequence[Any]]) -> None:
    """Insert ``rows`` in their order, with as few statements as SQLite's limit on parameters allows."""
    for some in in_batches(rows, 999 // len(columns)):
        sql.change(_insert(table, columns, len(some)), [value for row in some for value in row])


@lru_cache(256)
def _insert(table: str, columns: tuple[str, ...], count: int) -> str:
    places = ",".join([f"({marks(columns)})"] * count)
    return f"INSERT INTO handrail_{table} ({', '.join(columns)}) VALUES {places}"
