"""Copying a whole store, between any two dialects."""

from __future__ import annotations

from .._base.errors import StoreError
from . import leases
from .database import Database, Sql, marks
from .schema import TABLES

_COPIED = [table for table in TABLES if table not in ("format", "receipts")]


def copy(source: Database, target: Database, *, in_use: bool = False) -> dict[str, int]:
    """Copy one moment of ``source`` into the empty ``target``, all or nothing, and count the rows."""

    def read(old: Sql) -> dict[str, int]:
        old.snapshot()
        if not in_use and leases.any_live(old):
            raise StoreError(
                f"The store {source.name} is in use, so a copy would lack what is running. "
                "Stop the processes that use it, and copy again."
            )
        return target.blocking(lambda new: _write(old, new, target.name), write=True)

    return source.blocking(read, write=False)


def _write(old: Sql, new: Sql, name: str) -> dict[str, int]:
    new.change("DELETE FROM handrail_secret")
    if any(new.rows(f"SELECT 1 FROM handrail_{table} LIMIT 1") for table in _COPIED):
        raise StoreError(f"The store {name} is not empty. Copy into a new file or database.")
    for table in _COPIED:
        columns = new.columns(f"handrail_{table}")
        names = ", ".join(columns)
        new.many(
            f"INSERT INTO handrail_{table} ({names}) VALUES ({marks(columns)})",
            old.scan(f"SELECT {names} FROM handrail_{table}"),
        )
    for table in ("streams", "events"):
        new.continue_ids(f"handrail_{table}")
    return {table: new.rows(f"SELECT count(*) FROM handrail_{table}")[0][0] for table in _COPIED}
