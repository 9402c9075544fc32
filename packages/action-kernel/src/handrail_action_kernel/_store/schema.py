"""The tables, and the steps from each format to the next."""

from __future__ import annotations

from .._base.errors import StoreError
from .database import Sql

# Step n turns format n - 1 into format n. A released step never changes: add another.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE handrail_format (version INTEGER NOT NULL, written_by TEXT NOT NULL)",
        # A stream's head. Phase, tool and labels only help to find actions; the events are the truth.
        """CREATE TABLE handrail_streams (
            id {id}, name {name} NOT NULL UNIQUE, user_id {name}, seq INTEGER NOT NULL, hash TEXT NOT NULL,
            phase {name}, tool {name}, labels TEXT)""",
        "CREATE INDEX handrail_streams_user ON handrail_streams (user_id, id) WHERE user_id IS NOT NULL",
        "CREATE INDEX handrail_streams_phase ON handrail_streams (phase, id) WHERE phase <> 'completed'",
        # Secret values lie in `sealed`, which no view reads. `data` has a placeholder and their digest.
        """CREATE TABLE handrail_events (
            id {id}, stream_id BIGINT NOT NULL, seq INTEGER NOT NULL, type {name} NOT NULL,
            at {name} NOT NULL, actor {name}, user_id {name}, hash TEXT NOT NULL, data TEXT NOT NULL,
            sealed TEXT, UNIQUE (stream_id, seq))""",
        """CREATE TABLE handrail_records (
            space {name} NOT NULL, key {name} NOT NULL, version BIGINT NOT NULL, user_id {name}, tag {name},
            updated_at {name} NOT NULL, value TEXT NOT NULL, PRIMARY KEY (space, key))""",
        "CREATE INDEX handrail_records_time ON handrail_records (space, updated_at)",
        """CREATE INDEX handrail_records_tag ON handrail_records (space, tag, updated_at)
            WHERE tag IS NOT NULL""",
        """CREATE INDEX handrail_records_user ON handrail_records (user_id, space, updated_at)
            WHERE user_id IS NOT NULL""",
        """CREATE TABLE handrail_leases (
            name {name} PRIMARY KEY, token TEXT NOT NULL, holder TEXT, expires DOUBLE PRECISION NOT NULL
            ){keyed}""",
        # Tells a writer whose connection broke whether its commit went through.
        "CREATE TABLE handrail_receipts (token {name} PRIMARY KEY, at DOUBLE PRECISION NOT NULL){keyed}",
    ),
)


def steps_due(sql: Sql, name: str) -> tuple[tuple[str, ...], ...]:
    """The migrations that this database lacks. A newer format is refused."""
    if not sql.has_table("handrail_format"):
        return MIGRATIONS
    found = sql.rows("SELECT version, written_by FROM handrail_format")
    if len(found) != 1:
        raise StoreError(f"The store {name} is damaged: it names no format. Restore it from a backup.")
    version, written_by = found[0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store {name} has format {version}, from a newer release ({written_by}). This release "
            f"reads up to format {len(MIGRATIONS)}. Upgrade handrail-action-kernel."
        )
    return MIGRATIONS[version:]


def migrate(sql: Sql, name: str) -> None:
    """Bring the database up to date, inside a transaction that shuts other migrators out."""
    if not (steps := steps_due(sql, name)):
        return
    from importlib.metadata import version

    for step in steps:
        for statement in step:
            sql.change(" ".join(statement.format_map(sql.types).split()))
    sql.change("DELETE FROM handrail_format")
    release = f"handrail-action-kernel {version('handrail-action-kernel')}"
    sql.change("INSERT INTO handrail_format VALUES (?, ?)", (len(MIGRATIONS), release))
