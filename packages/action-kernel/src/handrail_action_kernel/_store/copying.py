"""Copying a whole store, between any two dialects."""

from __future__ import annotations

from .._base.errors import StoreError
from .database import Database, Sql, marks
from .holder import is_dead

_COLUMNS = {
    "streams": ("id", "name", "user_id", "seq", "hash", "phase", "tool", "labels"),
    "events": ("id", "stream_id", "seq", "type", "at", "actor", "user_id", "hash", "data", "sealed"),
    "records": ("space", "key", "version", "user_id", "tag", "updated_at", "value"),
    "leases": ("name", "token", "holder", "expires"),
}


def copy(source: Database, target: Database) -> dict[str, int]:
    """Copy one moment of ``source`` into the empty ``target``, all or nothing, and count the rows."""

    def read(old: Sql) -> dict[str, int]:
        old.change(old.snapshot)
        query = f"SELECT holder FROM handrail_leases WHERE holder IS NOT NULL AND expires > {old.now}"
        if not all(is_dead(holder) for (holder,) in old.rows(query)):
            raise StoreError(
                f"The store {source.name} is in use, so a copy would lack what is running. "
                "Stop the processes that use it, and copy again."
            )
        return target.blocking(lambda new: write(old, new), write=True)

    def write(old: Sql, new: Sql) -> dict[str, int]:
        if any(new.rows(f"SELECT 1 FROM handrail_{table} LIMIT 1") for table in _COLUMNS):
            raise StoreError(f"The store {target.name} is not empty. Copy into a new file or database.")
        for table, columns in _COLUMNS.items():
            names = ", ".join(columns)
            new.many(
                f"INSERT INTO handrail_{table} ({names}) VALUES ({marks(columns)})",
                old.scan(f"SELECT {names} FROM handrail_{table}"),
            )
            if "id" in columns:
                new.continue_ids(f"handrail_{table}")
        return {table: new.rows(f"SELECT count(*) FROM handrail_{table}")[0][0] for table in _COLUMNS}

    return source.blocking(read, write=False)
