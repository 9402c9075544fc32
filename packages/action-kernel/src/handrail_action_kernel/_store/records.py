"""Versioned values, changed by compare-and-set."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from .._base.errors import ConflictError
from .._base.json import parse
from .database import Sql
from .errors import DamagedError, damaged
from .rows import Record, stamp

logger = logging.getLogger("handrail_action_kernel")


class _Row(NamedTuple):
    space: str
    key: str
    value: str
    version: int
    user_id: str | None
    tag: str | None
    updated_at: str


_COLUMNS = ", ".join(_Row._fields)


def put(
    sql: Sql, space: str, key: str, text: str, expected: int | None, user_id: str | None, tag: str | None
) -> Record:
    """Write a record if its version is ``expected``."""
    now = stamp()
    value = sql.cipher.encrypt(text, "records", space, key)
    while True:
        version = _version(sql, space, key) if expected is None else expected
        if version:
            written = sql.change(
                "UPDATE handrail_records SET value = ?, version = version + 1, user_id = ?, tag = ?, "
                "updated_at = ? WHERE space = ? AND key = ? AND version = ?",
                (value, user_id, tag, now, space, key, version),
            )
        else:
            written = sql.change(
                f"INSERT INTO handrail_records ({_COLUMNS}) VALUES (?,?,?,1,?,?,?) ON CONFLICT DO NOTHING",
                (space, key, value, user_id, tag, now),
            )
        if written:
            return Record(space, key, parse(text), version + 1, user_id, tag, datetime.fromisoformat(now))
        _check_version(sql, space, key, expected)


def delete(sql: Sql, space: str, key: str, expected: int | None) -> bool:
    """Delete a record if its version is ``expected``, and say whether there was one."""
    _check_version(sql, space, key, expected)
    if expected == 0:
        return False
    return bool(sql.change("DELETE FROM handrail_records WHERE space = ? AND key = ?", (space, key)))


def get(sql: Sql, space: str, key: str) -> Record | None:
    """The record under a key."""
    found = sql.rows(f"SELECT {_COLUMNS} FROM handrail_records WHERE space = ? AND key = ?", (space, key))
    return _to_record(sql, _Row(*found[0])) if found else None


def find(
    sql: Sql, equal: Mapping[str, str | None], prefix: str = "", limit: int | None = None
) -> list[Record]:
    """The records whose columns have the values in ``equal``, newest first. A damaged one is left out."""
    tests = [f"{column} IS NULL" if value is None else f"{column} = ?" for column, value in equal.items()]
    values: list[Any] = [value for value in equal.values() if value is not None]
    if prefix:
        tests.append("key >= ? AND key <= ? AND substr(key, 1, ?) = ?")
        values += [prefix, prefix + "\U0010ffff" * 650, len(prefix), prefix]
    query = f"SELECT {_COLUMNS} FROM handrail_records WHERE {' AND '.join(tests)} ORDER BY updated_at DESC"
    if limit is not None:
        query += f" LIMIT {max(int(limit), 0)}"
    found = []
    for row in sql.rows(query, values):
        try:
            found.append(_to_record(sql, _Row(*row)))
        except DamagedError as error:
            logger.warning("%s It is left out.", error)
    return found


def _version(sql: Sql, space: str, key: str) -> int:
    found = sql.rows(
        f"SELECT version FROM handrail_records WHERE space = ? AND key = ?{sql.for_update}", (space, key)
    )
    return int(found[0][0]) if found else 0


def _check_version(sql: Sql, space: str, key: str, expected: int | None) -> None:
    if expected is not None and (version := _version(sql, space, key)) != expected:
        raise ConflictError(
            f"The record {key!r} in {space!r} is at version {version}, not {expected}. Read it again."
        )


def _to_record(sql: Sql, row: _Row) -> Record:
    try:
        value = parse(sql.cipher.decrypt(row.value, "records", row.space, row.key))
        updated_at = datetime.fromisoformat(row.updated_at)
    except (DamagedError, TypeError, ValueError, RecursionError):
        raise damaged(f"The record {row.key!r} in {row.space!r}") from None
    return Record(row.space, row.key, value, row.version, row.user_id, row.tag, updated_at)
