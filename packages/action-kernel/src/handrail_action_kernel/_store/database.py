"""What the store's SQL needs from a dialect."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
PATIENCE = 30.0
"""Seconds for which a locked or restarting database is tried again."""


class Sql(Protocol):
    """A connection. Statements mark their parameters with ``?``."""

    now: str
    """An expression for the database's clock, in seconds since 1970."""
    for_update: str
    """The suffix that locks the selected rows until the transaction ends."""
    snapshot: str
    """The statement after which reads see one moment."""
    types: dict[str, str]
    """The column types that differ between the dialects."""

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[Any]: ...

    def scan(self, statement: str) -> Iterator[Any]:
        """The rows of a query, a few at a time. Only inside a transaction."""

    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        """Run a statement and return the number of rows that it changed."""

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def insert(self, statement: str, values: Sequence[Any]) -> int | None:
        """Run an ``INSERT`` and return the new row's id, or ``None`` if its key is taken."""

    def has_table(self, name: str) -> bool: ...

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

    def close(self) -> None:
        """Let go of every connection. The next use connects again."""


def pauses(first: float, longest: float) -> Iterator[float]:
    """Growing waits, spread out so that rivals do not retry in step."""
    while True:
        yield first * (0.5 + os.urandom(1)[0] / 512)
        first = min(first * 2, longest)


def marks(values: Sequence[object]) -> str:
    """The parameter list for ``IN (...)`` or ``VALUES (...)``."""
    return ",".join("?" * len(values))
