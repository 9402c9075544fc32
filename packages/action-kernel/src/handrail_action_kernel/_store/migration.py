"""Making a new store's tables, and bringing an older store to today's format."""

from __future__ import annotations

from functools import cache

from .._base.errors import StoreError
from . import format1, schema, secret
from .database import Sql


def is_due(sql: Sql, name: str) -> bool:
    """Whether the database lacks today's format. A newer one is refused."""
    return _format(sql, name) != schema.FORMAT


def migrate(sql: Sql, name: str) -> None:
    """Bring the database up to date, inside one transaction that shuts other migrators out."""
    found = _format(sql, name)
    if found == schema.FORMAT:
        return
    try:
        if found == 0:
            schema.create(sql, *schema.TABLES)
            secret.create(sql)
        else:
            format1.upgrade(sql)
    finally:
        sql.memo.secret = b""  # It is the store's only once this transaction has committed.
    sql.change("DELETE FROM handrail_format")
    sql.change("INSERT INTO handrail_format VALUES (?, ?)", (schema.FORMAT, _release()))


def _format(sql: Sql, name: str) -> int:
    if not sql.has_table("handrail_format"):
        return 0
    found = sql.rows("SELECT version, written_by FROM handrail_format")
    if len(found) != 1:
        raise StoreError(f"The store {name} is damaged: it names no format. Restore it from a backup.")
    version, written_by = found[0]
    if version > schema.FORMAT:
        raise StoreError(
            f"The store {name} has format {version}, from a newer release ({written_by}). This release "
            f"reads up to format {schema.FORMAT}. Upgrade handrail-action-kernel."
        )
    return int(version)


@cache
def _release() -> str:
    from importlib.metadata import version

    return f"handrail-action-kernel {version('handrail-action-kernel')}"
