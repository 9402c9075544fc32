"""Versioned values, changed by compare-and-set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from .._base.errors import ConflictError
from .._base.json import parse
from .database import Sql
from .rows import Record, stamp

_COLUMNS = "space, key, value, version, user_id, tag, updated_at"


def put(
    sql: Sql, space: str, key: str, text: str, expected: int | None, user_id: str | None, tag: str | None
) -> Record:
    """Write a record if its version is ``expected``."""
    now = stamp()
    version = _version(sql, space, key, expected)
    row = (space, key, text, version + 1, user_id, tag, now)
    if version:
        sql.change(
            "UPDATE handrail_records SET value = ?, version = ?, user_id = ?, tag = ?, updated_at = ? "
            "WHERE space = ? AND key = ?",
            (*row[2:], space, key),
        )
    elif not sql.change(
        f"INSERT INTO handrail_records ({_COLUMNS}) VALUES (?,?,?,?,?,?,?) ON CONFLICT DO NOTHING", row
    ):
        return put(sql, space, key, text, expected, user_id, tag)  # A rival made it after we looked.
    return _to_record(row)


def delete(sql: Sql, space: str, key: str, expected: int | None) -> bool:
    """Delete a record if its version is ``expected``, and say whether there was one."""
    return bool(
        _version(sql, space, key, expected)
        and sql.change("DELETE FROM handrail_records WHERE space = ? AND key = ?", (space, key))
    )


def get(sql: Sql, space: str, key: str) -> Record | None:
    """The record under a key."""
    found = sql.rows(f"SELECT {_COLUMNS} FROM handrail_records WHERE space = ? AND key = ?", (space, key))
    return _to_record(found[0]) if found else None


def find(
    sql: Sql, equal: Mapping[str, str | None], prefix: str = "", limit: int | None = None
) -> list[Record]:
    """The records whose columns have the values in ``equal``, newest first."""
    tests = [f"{column} IS NULL" if value is None else f"{column} = ?" for column, value in equal.items()]
    values: list[Any] = [value for value in equal.values() if value is not None]
    if prefix:
        tests.append("key >= ? AND key <= ? AND substr(key, 1, ?) = ?")
        values += [prefix, prefix + "\U0010ffff" * 250, len(prefix), prefix]
    query = f"SELECT {_COLUMNS} FROM handrail_records WHERE {' AND '.join(tests)} ORDER BY updated_at DESC"
    if limit is not None:
        query += f" LIMIT {max(int(limit), 0)}"
    return [_to_record(row) for row in sql.rows(query, values)]


def _version(sql: Sql, space: str, key: str, expected: int | None) -> int:
    found = sql.rows(
        f"SELECT version FROM handrail_records WHERE space = ? AND key = ?{sql.for_update}", (space, key)
    )
    version: int = found[0][0] if found else 0
    if expected not in (None, version):
        raise ConflictError(
            f"The record {key!r} in {space!r} is at version {version}, not {expected}. Read it again."
        )
    return version


def _to_record(row: Sequence[Any]) -> Record:
    return Record(row[0], row[1], parse(row[2]), row[3], row[4], row[5], datetime.fromisoformat(row[6]))
