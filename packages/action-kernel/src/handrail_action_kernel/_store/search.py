"""Finding and counting streams by their listing, and actions' events."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Literal

from .._base.errors import StoreError
from .chain import SELECTED, WIDTH, EventRow
from .conditions import SORTED_BY, alternatives, in_doubt
from .database import Sql, in_batches, marks
from .errors import DamagedError, damaged
from .holder import is_dead, is_elsewhere, this_process
from .listing import FIELDS
from .query import Listed, Page, Query
from .secret import keyed
from .words import searchable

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
_BATCH = 500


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


def doubted(sql: Sql, digests: Iterable[str]) -> list[str]:
    """Those for which a search with ``doubt`` may find something. This costs far less than that."""
    stored = {keyed(sql, digest): digest for digest in digests}
    statement = f"SELECT digest FROM handrail_streams WHERE digest IN ({marks(stored)}) AND {in_doubt(sql)}"
    return sorted({stored[digest] for (digest,) in sql.rows(statement, (*stored, this_process()))})


def has_open_format_1(sql: Sql) -> bool:
    """Whether an action from before format 2 is not over yet. Once none is, the store is not asked again."""
    if sql.memo.may_have_format_1:
        found = sql.rows(
            "SELECT 1 FROM handrail_streams WHERE kind = 'action' AND phase <> 'completed' AND phase IN "
            "('proposed', 'pending_approval', 'approved', 'executing', 'unknown') AND format_1_events > 0 "
            "LIMIT 1"
        )
        sql.memo.may_have_format_1 = bool(found)
    return sql.memo.may_have_format_1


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
        for where in alternatives(sql, query):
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
        texts = searchable(sql, rows) if words else {}
        for row in rows:
            is_claimed = query.doubt and row["phase"] == "executing" and row["current"]
            if is_claimed and not gone(row["holder"]) and not is_elsewhere(row["holder"]):
                continue
            if all(word in texts[row["name"]] for word in words):
                yield row
        if len(rows) < size:
            return
        cursor, size = _cursor(query, rows[-1]), _BATCH


def _rows(sql: Sql, query: Query, size: int, cursor: str | None) -> list[Row]:
    keys = [SORTED_BY[query.order], "id"] if query.order in SORTED_BY else ["id"]
    direction, beyond = ("ASC", ">") if query.order == "oldest" else ("DESC", "<")
    order = f"ORDER BY {', '.join(f'{key} {direction}' for key in keys)} LIMIT {int(size)}"
    parts, values = [], []
    for where in alternatives(sql, query):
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
    return f"{row[SORTED_BY[query.order]]}~{row['id']}" if query.order in SORTED_BY else str(row["id"])


def _position(query: Query, cursor: str) -> list[Any]:
    found = re.fullmatch(r"(?:([ -}]+)~)?([0-9]{1,18})", cursor)
    if not found or (found[1] is not None) != (query.order in SORTED_BY):
        raise StoreError(f"{cursor[:60]!r} is not a cursor of this search. Start again from the first page.")
    return [found[1], int(found[2])] if found[1] else [int(found[2])]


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
