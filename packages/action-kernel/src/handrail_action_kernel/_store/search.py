"""Finding and counting streams by their listing, and actions' events. All search SQL is here."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Literal

from .._base.errors import StoreError
from .chain import SELECTED, WIDTH, EventRow, to_event
from .database import Sql, in_batches, marks
from .errors import DamagedError, damaged
from .holder import is_dead, this_process
from .listing import FIELDS, indexable, label
from .query import Listed, Page, Query
from .rows import stamp
from .secret import keyed

logger = logging.getLogger("handrail_action_kernel")
Grouping = Literal["phase", "tool", "user_id", "agent", "rule", "decision"]
Row = dict[str, Any]

_PLAIN = (
    "name",
    "seq",
    "user_id",
    *(name for name in FIELDS if name not in ("digest", "doubt", "expires_at")),
)
_TIMES = ("created_at", "updated_at", "decided_at", "expires_at")
_COLUMNS = (*_PLAIN, *_TIMES, "id", "pruned_at", "holder", "current")
_NAMES = ("name", "user_id", "tool", "agent", "session_id", "run_id", "rule", "key")
_SORTED_BY = {"updated": "updated_at", "decided": "decided_at"}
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
_BATCH = 500


class _Where:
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


def head(sql: Sql, stream: str) -> Listed | None:
    """A stream's row, also if it is a tombstone."""
    found = sql.rows(f"{_select(sql)} FROM handrail_streams s WHERE name = ?", (stream,))
    return _to_listed(dict(zip(_COLUMNS, found[0], strict=True)), is_dead) if found else None


def heads(sql: Sql, column: Literal["name", "run_id", "parent"], values: Sequence[str]) -> list[Listed]:
    """The rows of the streams that have one of ``values`` in a column. No tombstone is among them."""
    found = []
    for some in in_batches(values):
        statement = f"{_select(sql)} FROM handrail_streams WHERE {column} IN ({marks(some)})"
        found += sql.rows(f"{statement} AND pruned_at IS NULL", some)
    return _readable([dict(zip(_COLUMNS, row, strict=True)) for row in found], cache(is_dead))


def has_doubt(sql: Sql, digest: str) -> bool:
    """False if a search for such inputs with ``doubt`` would surely find nothing. It costs far less."""
    statement = f"SELECT 1 FROM handrail_streams WHERE digest = ? AND {_in_doubt(sql)} LIMIT 1"
    return bool(sql.rows(statement, (keyed(sql, digest), this_process())))


def _in_doubt(sql: Sql) -> str:
    """Its parameter names this process, whose calls in flight are left out at once."""
    return (
        f"doubt IS NOT NULL AND (phase <> 'executing' OR coalesce(holder, '') <> ? OR expires <= {sql.now})"
    )


def search(sql: Sql, query: Query, limit: int, cursor: str | None) -> Page:
    """A page of the streams that fit. Its cost does not grow with the number of other pages."""
    gone = cache(is_dead)
    rows = list(islice(_matches(sql, query, limit + 1, cursor, gone), limit + 1))
    page = _readable(rows[:limit], gone)
    return Page(page, _cursor(query, rows[limit - 1]) if 0 < limit < len(rows) else None)


def count_by(sql: Sql, query: Query, column: Grouping | Literal["kind"]) -> dict[str | None, int]:
    """How many streams fit, for each value of a column, the most frequent first."""
    if column not in (*_PLAIN, "kind"):
        raise StoreError(f"Streams cannot be counted by {column!r}. Use phase, tool, user_id, agent or rule.")
    counts: Counter[str | None] = Counter()
    if query.text.split() or query.doubt:
        counts.update(row.get(column) for row in _matches(sql, query, _BATCH, None, cache(is_dead)))
    else:
        for where in _alternatives(sql, query):
            statement = f"SELECT {column}, count(*) FROM handrail_streams s WHERE {where} GROUP BY 1"
            counts.update(dict(sql.rows(statement, where.values)))
    return dict(counts.most_common())


def _matches(
    sql: Sql, query: Query, size: int, cursor: str | None, gone: Callable[[str | None], bool]
) -> Iterator[Row]:
    """The rows that fit, in order. What SQL cannot tell, as in an encrypted body, is told here."""
    words = query.text.lower().split()
    while True:
        rows = _rows(sql, query, size, cursor)
        texts = _searchable(sql, rows) if words else {}
        for row in rows:
            if query.doubt and row["phase"] == "executing" and row["current"] and not gone(row["holder"]):
                continue
            if all(word in texts[row["name"]] for word in words):
                yield row
        if len(rows) < size:
            return
        cursor, size = _cursor(query, rows[-1]), _BATCH


def _rows(sql: Sql, query: Query, size: int, cursor: str | None) -> list[Row]:
    keys = [_SORTED_BY[query.order], "id"] if query.order in _SORTED_BY else ["id"]
    direction, beyond = ("ASC", ">") if query.order == "oldest" else ("DESC", "<")
    order = f"ORDER BY {', '.join(f'{key} {direction}' for key in keys)} LIMIT {int(size)}"
    parts, values = [], []
    for where in _alternatives(sql, query):
        if cursor:
            where.add(f"({', '.join(keys)}) {beyond} ({marks(keys)})", *_position(query, cursor))
        parts.append(f"{_select(sql)} FROM handrail_streams s WHERE {where} {order}")
        values += where.values
    statement = parts[0]
    if len(parts) > 1:
        statement = " UNION ALL ".join(f"SELECT * FROM ({part}) phase" for part in parts) + f" {order}"
    return [dict(zip(_COLUMNS, row, strict=True)) for row in sql.rows(statement, values)]


def _select(sql: Sql) -> str:
    return f"SELECT {', '.join(_COLUMNS[:-1])}, token IS NOT NULL AND expires > {sql.now}"


def _cursor(query: Query, row: Row) -> str:
    return f"{row[_SORTED_BY[query.order]]}~{row['id']}" if query.order in _SORTED_BY else str(row["id"])


def _position(query: Query, cursor: str) -> list[Any]:
    found = re.fullmatch(r"(?:([ -}]+)~)?([0-9]{1,18})", cursor)
    if not found or (found[1] is not None) != (query.order in _SORTED_BY):
        raise StoreError(f"{cursor[:60]!r} is not a cursor of this search. Start again from the first page.")
    return [found[1], int(found[2])] if found[1] else [int(found[2])]


def _alternatives(sql: Sql, query: Query) -> list[_Where]:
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
    if by_phase and (narrowest or query.order not in _SORTED_BY):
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


def _where(sql: Sql, query: Query, equal: Mapping[str, str | None], indexed: str | None) -> _Where:
    where = _Where()
    by_kind = indexed in ("phase", "key") or (indexed is None and query.order in _SORTED_BY)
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
        where.add(_in_doubt(sql), this_process())
    for name, text in (query.labels or {}).items():
        where.add("id IN (SELECT stream_id FROM handrail_labels WHERE label = ?)", label(name, text))
    where.add_time("created_at >= ?", query.since)
    where.add_time("created_at < ?", query.until)
    where.add_time("expires_at <= ?", query.expired_by)
    where.add_time("(expires_at IS NULL OR expires_at > ?)", query.unexpired_at)
    _add_decision(sql, where, query)
    for word in query.text.lower().split()[:10]:
        if not sql.cipher.prefix and re.fullmatch(r"[a-z0-9@._-]{2,100}", word):
            _add_word(where, word)
    return where


def _add_decision(sql: Sql, where: _Where, query: Query) -> None:
    one = _Where()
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


def _add_word(where: _Where, word: str) -> None:
    """Let the database pass over the rows in clear that surely lack a word, which JSON writes as it is."""
    names = " || ' ' || ".join(f"coalesce(s.{name}, '')" for name in _NAMES)
    where.add(
        "EXISTS (SELECT 1 FROM handrail_events e WHERE e.stream_id = s.id AND e.seq = 1 "
        f"AND lower({names} || e.data) LIKE ?)",
        f"%{word}%",
    )


def _searchable(sql: Sql, rows: list[Row]) -> dict[str, str]:
    """For each stream, the text in which words are looked for. Sealed values are no part of it."""
    texts = {row["name"]: "\n".join(str(row[name] or "") for name in _NAMES[1:]) for row in rows}
    for some in in_batches([row["id"] for row in rows]):
        statement = (
            f"SELECT {SELECTED} FROM handrail_streams s JOIN handrail_events e ON e.stream_id = s.id "
            f"WHERE s.id IN ({marks(some)}) AND e.seq = 1"
        )
        for first in map(EventRow._make, sql.rows(statement, some)):
            try:
                data = to_event(sql.cipher, first).data
            except DamagedError:
                continue
            message = data.get("message")
            said = message.get("text") if isinstance(message, dict) else message
            texts[first.stream] += "\n" + "\n".join(_leaves([data.get("inputs"), data.get("intent"), said]))
    return {name: f"{str(name).partition('/')[2]}\n{text}".lower() for name, text in texts.items()}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


def _readable(rows: list[Row], gone: Callable[[str | None], bool]) -> list[Listed]:
    found = []
    for row in rows:
        try:
            found.append(_to_listed(row, gone))
        except DamagedError as error:
            logger.warning("%s It is left out.", error)
    return found


def _to_listed(row: Row, gone: Callable[[str | None], bool]) -> Listed:
    if bytes in map(type, row.values()):
        raise damaged(f"The row of {row['name']}")
    try:
        times: dict[str, Any] = {name: row[name] and datetime.fromisoformat(row[name]) for name in _TIMES}
    except (TypeError, ValueError):
        raise damaged(f"The row of {row['name']}") from None
    return Listed(
        **{name: row[name] for name in _PLAIN},
        **times,
        position=row["id"],
        claimed=bool(row["current"]) and not gone(row["holder"]),
        pruned=row["pruned_at"] is not None,
    )


_EVENT_TESTS = {
    "stream": "s.name = ?",
    "tool": "s.tool = ?",
    "user": "s.user_id = ?",
    "phase": "s.phase = ?",
    "type": "e.type = ?",
    "by": "e.actor = ?",
    "since": "e.at >= ?",
    "until": "e.at < ?",
}


def action_events(sql: Sql, filters: Mapping[str, str], after: int, size: int) -> list[tuple[EventRow, str]]:
    """The events of actions that fit, after a position and in the order of writing, each with its tool."""
    tests = " AND ".join(["s.kind = 'action'", *(_EVENT_TESTS[name] for name in filters), "e.id > ?"])
    # CROSS JOIN makes SQLite walk the events in order, where it would sort all that fit for every page.
    join = "," if "stream" in filters else "CROSS JOIN"
    statement = (
        f"SELECT {SELECTED}, s.tool FROM handrail_events e {join} handrail_streams s "
        f"WHERE s.id = e.stream_id AND {tests} ORDER BY e.id LIMIT {size}"
    )
    return [(EventRow(*row[:WIDTH]), row[WIDTH]) for row in sql.rows(statement, [*filters.values(), after])]
