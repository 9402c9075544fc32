"""A query as SQL conditions, written so that the right index serves it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .._base.errors import StoreError
from .database import Sql, marks
from .holder import this_process
from .listing import indexable, label
from .query import Query
from .rows import stamp
from .secret import keyed
from .words import MAY_HAVE_WORD, like_patterns

SORTED_BY = {"updated": "updated_at", "decided": "decided_at"}
# The indexes, those that leave the fewest rows first. What waits is less than a user's whole past.
_NARROWEST = (
    "digest",
    "replaces",
    "undoes",
    "parent",
    "key",
    "run_id",
    "session_id",
    "waiting",
    "user_id",
    "tool",
)
_ENDED = {"completed", "failed", "rejected", "expired", "unreported", "cancelled", "limit_reached"}


class Where:
    """The conditions of a statement, with their parameters."""

    def __init__(self) -> None:
        self.tests: list[str] = []
        self.values: list[Any] = []

    def add(self, test: str, *values: Any) -> None:
        self.tests.append(test)
        self.values += values

    def add_time(self, test: str, moment: datetime | None) -> None:
        if moment is not None:
            self.add(test, stamp(moment))

    def __str__(self) -> str:
        return " AND ".join(self.tests)


def alternatives(sql: Sql, query: Query) -> list[Where]:
    """Conditions that together select the query's rows. Each can walk one index in order."""
    equal = _equalities(sql, query)
    given = {name for name, value in equal.items() if value is not None}
    if not query.doubt:
        given.discard("digest")
    if query.kind == "action":
        given.discard("key")
    if query.phases and not _ENDED.intersection(query.phases):
        given.add("waiting")
    narrowest = next((name for name in _NARROWEST if name in given), None)
    by_phase = narrowest in ("waiting", None) and query.phases and "completed" not in query.phases
    if by_phase and (narrowest or query.order not in SORTED_BY):
        found = [_where(sql, query, equal, "phase") for _ in set(query.phases)]
        for where, phase in zip(found, sorted(set(query.phases)), strict=True):
            where.add("phase = ? AND phase <> 'completed'", indexable(phase))  # The partial index's words.
        return found
    where = _where(sql, query, equal, narrowest)
    if query.phases:
        where.add(f"{sql.unindexed}phase IN ({marks(query.phases)})", *map(indexable, query.phases))
    return [where]


def _equalities(sql: Sql, query: Query) -> dict[str, str | None]:
    """The columns that must have a value, or none."""
    names = ("tool", "agent", "session_id", "run_id", "replaces", "undoes", "rule", "key")
    equal = {name: getattr(query, name) for name in names if getattr(query, name) is not None}
    for name in ("user_id", "parent"):
        if getattr(query, name) is not ...:
            equal[name] = getattr(query, name)
    if query.digest is not None:
        equal["digest"] = keyed(sql, query.digest)
    for name, value in equal.items():
        if value is not None and not isinstance(value, str):
            raise StoreError(f"{name} must be text, not {type(value).__name__}. Pass str({name}).")
    return {name: value and indexable(value) for name, value in equal.items()}


def _where(sql: Sql, query: Query, equal: Mapping[str, str | None], indexed: str | None) -> Where:
    where = Where()
    by_kind = indexed in ("phase", "key") or (indexed is None and query.order in SORTED_BY)
    where.add(f"{'' if by_kind else sql.unindexed}kind = ?", indexable(query.kind))
    if query.kind != "action":
        where.add("kind <> 'action'")
    for name, value in equal.items():
        column = name if name == indexed else sql.unindexed + name
        if value is None:
            where.add(f"{column} IS NULL")
        else:
            where.add(f"{column} = ?", value)
    if query.doubt:
        where.add(in_doubt(sql), this_process())
    for name, text in (query.labels or {}).items():
        where.add("id IN (SELECT stream_id FROM handrail_labels WHERE label = ?)", label(name, text))
    where.add_time("created_at >= ?", query.since)
    where.add_time("created_at < ?", query.until)
    where.add_time("expires_at <= ?", query.expired_by)
    where.add_time("(expires_at IS NULL OR expires_at > ?)", query.unexpired_at)
    _add_decision(sql, where, query)
    if not sql.cipher.prefix:
        for pattern in like_patterns(query.text):
            where.add(MAY_HAVE_WORD, pattern)
    return where


def _add_decision(sql: Sql, where: Where, query: Query) -> None:
    one = Where()
    if query.decided_by is not None:
        one.add(f"{sql.unindexed}actor = ?", indexable(query.decided_by))
    if query.decisions:
        one.add(f"a.decision IN ({marks(query.decisions)})", *map(indexable, query.decisions))
    one.add_time("at >= ?", query.decided_since)
    one.add_time("at < ?", query.decided_until)
    if one.tests:
        where.add(f"EXISTS (SELECT 1 FROM handrail_actors a WHERE stream_id = s.id AND {one})", *one.values)
    if one.tests or query.order == "decided":
        where.add("decided_at IS NOT NULL")
        where.add_time("decided_at >= ?", query.decided_since)


def in_doubt(sql: Sql) -> str:
    """Its parameter names this process, whose calls in flight are left out at once."""
    return (
        f"doubt IS NOT NULL AND (phase <> 'executing' OR coalesce(holder, '') <> ? OR expires <= {sql.now})"
    )
