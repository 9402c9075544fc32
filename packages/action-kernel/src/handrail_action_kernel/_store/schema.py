"""The tables of today's format. Once a format is released, any change here needs a new one."""

from __future__ import annotations

from .database import Sql

FORMAT = 2

# A table, then its indexes. Times are text from `stamp`, but for those that the database's clock sets.
TABLES: dict[str, tuple[str, ...]] = {
    "format": ("CREATE TABLE handrail_format (version INTEGER NOT NULL, written_by TEXT NOT NULL)",),
    "secret": ("CREATE TABLE handrail_secret (id INTEGER PRIMARY KEY, value TEXT NOT NULL)",),
    # A stream's head, its listing and an action's claim. The first `format_1_events` events have the hash of
    # that format. A row with `pruned_at` is a tombstone: it has no events, and keeps its name from use.
    "streams": (
        """CREATE TABLE handrail_streams (
            id {id}, name {name} NOT NULL UNIQUE, user_id {name}, seq INTEGER NOT NULL,
            last_hash TEXT NOT NULL, format_1_events INTEGER NOT NULL DEFAULT 0,
            kind {name}, phase {name}, tool {name}, agent {name}, session_id {name}, run_id {name},
            parent {name}, replaces {name}, undoes {name}, rule {name}, key {name}, digest {name},
            doubt {name}, expires_at {name}, decision {name},
            created_at {name}, updated_at {name}, decided_at {name}, pruned_at {name},
            token TEXT, holder TEXT, expires DOUBLE PRECISION)""",
        *(
            f"CREATE INDEX handrail_streams_{name} ON handrail_streams ({name}, id) WHERE {name} IS NOT NULL"
            for name in ("user_id", "tool", "session_id", "run_id", "parent", "replaces", "undoes")
        ),
        """CREATE INDEX handrail_streams_phase ON handrail_streams (kind, phase, id)
            WHERE phase <> 'completed'""",
        "CREATE INDEX handrail_streams_doubt ON handrail_streams (digest, id) WHERE doubt IS NOT NULL",
        """CREATE INDEX handrail_streams_decided ON handrail_streams (kind, decided_at, id)
            WHERE decided_at IS NOT NULL""",
        """CREATE INDEX handrail_streams_updated ON handrail_streams (kind, updated_at, id)
            WHERE kind <> 'action'""",
        """CREATE INDEX handrail_streams_key ON handrail_streams (key, id)
            WHERE kind <> 'action' AND key IS NOT NULL""",
    ),
    # `data` and `sealed` are the body, which may be encrypted. Secrets lie in `sealed`, which no view reads.
    "events": (
        """CREATE TABLE handrail_events (
            id {id}, stream_id BIGINT NOT NULL, seq INTEGER NOT NULL, type {name} NOT NULL,
            at {name} NOT NULL, actor {name}, user_id {name}, hash TEXT NOT NULL, data TEXT NOT NULL,
            sealed TEXT, header TEXT, salt TEXT, digest TEXT, UNIQUE (stream_id, seq))""",
    ),
    "labels": (
        """CREATE TABLE handrail_labels (
            stream_id BIGINT NOT NULL, label {name} NOT NULL, PRIMARY KEY (stream_id, label)){keyed}""",
        "CREATE INDEX handrail_labels_label ON handrail_labels (label, stream_id)",
    ),
    "actors": (
        """CREATE TABLE handrail_actors (
            stream_id BIGINT NOT NULL, seq INTEGER NOT NULL, actor {name}, decision {name} NOT NULL,
            at {name} NOT NULL, PRIMARY KEY (stream_id, seq)){keyed}""",
        "CREATE INDEX handrail_actors_actor ON handrail_actors (actor, at)",
    ),
    "texts": ("CREATE TABLE handrail_texts (digest {name} PRIMARY KEY, value TEXT NOT NULL)",),
    "records": (
        """CREATE TABLE handrail_records (
            space {name} NOT NULL, key {name} NOT NULL, version BIGINT NOT NULL, user_id {name}, tag {name},
            updated_at {name} NOT NULL, value TEXT NOT NULL, PRIMARY KEY (space, key))""",
        "CREATE INDEX handrail_records_time ON handrail_records (space, updated_at)",
        """CREATE INDEX handrail_records_tag ON handrail_records (space, tag, updated_at)
            WHERE tag IS NOT NULL""",
        """CREATE INDEX handrail_records_user ON handrail_records (user_id, space, updated_at)
            WHERE user_id IS NOT NULL""",
    ),
    "leases": (
        """CREATE TABLE handrail_leases (
            name {name} PRIMARY KEY, token TEXT NOT NULL, holder TEXT, expires DOUBLE PRECISION NOT NULL
            ){keyed}""",
    ),
    # Tells a writer whose connection broke whether its commit went through.
    "receipts": (
        "CREATE TABLE handrail_receipts (token {name} PRIMARY KEY, at DOUBLE PRECISION NOT NULL){keyed}",
    ),
    "buckets": (
        """CREATE TABLE handrail_buckets (
            budget {name} NOT NULL, bucket {name} NOT NULL, user_id {name}, spent TEXT NOT NULL,
            since {name}, label TEXT, PRIMARY KEY (budget, bucket)){keyed}""",
    ),
    "charges": (
        """CREATE TABLE handrail_charges (
            budget {name} NOT NULL, bucket {name} NOT NULL, action {name} NOT NULL, amount TEXT NOT NULL,
            at {name} NOT NULL, expires {name}, PRIMARY KEY (action, budget)){keyed}""",
        "CREATE INDEX handrail_charges_time ON handrail_charges (budget, bucket, at)",
    ),
    "memory": (
        """CREATE TABLE handrail_memory (
            owner {name} NOT NULL, name {name} NOT NULL, key {name} NOT NULL, user_id {name},
            value TEXT NOT NULL, at {name} NOT NULL, expires {name}, PRIMARY KEY (owner, name, key))""",
        "CREATE INDEX handrail_memory_user ON handrail_memory (user_id) WHERE user_id IS NOT NULL",
    ),
}

# The columns that may be encrypted, but for the events': each with its row's key, to which it is bound.
ENCRYPTED: dict[str, tuple[str, tuple[str, ...]]] = {
    "texts": ("value", ("digest",)),
    "records": ("value", ("space", "key")),
    "buckets": ("label", ("budget", "bucket")),
    "memory": ("value", ("owner", "name", "key")),
    "secret": ("value", ("id",)),
}


def create(sql: Sql, *tables: str) -> None:
    for table in tables:
        for statement in TABLES[table]:
            sql.change(" ".join(statement.format_map(sql.types).split()))
