"""Removing finished history, in short transactions beside live work."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from .._actions import events as on
from .._actions.history import History
from .._actions.phases import PHASES
from .._gate.tracked import owner_named
from .._store import removal, search
from .._store.database import marks
from .._store.query import Listed, Query
from .._store.rows import stamp
from .._store.store import Store
from .._store.transaction import Reader
from .streams import PREFIX, read_many

T = TypeVar("T")
_BATCH = 100
_OVER = ("completed", "failed", "rejected", "expired", "unreported")
_OPEN = [phase for phase in PHASES if phase not in _OVER]
# What to remove, from which table, by which key. A charge counts until its bucket's sum has moved past it.
_EXPIRED = {
    "memories": ("memory", "owner, name, key", "expires < ?"),
    "charges": (
        "charges",
        "action, budget",
        "expires < ? AND at < (SELECT since FROM handrail_buckets b WHERE b.budget = t.budget "
        f"AND b.bucket = t.bucket) AND NOT EXISTS (SELECT 1 FROM handrail_streams "
        f"WHERE name = '{PREFIX}' || t.action AND phase IN ({', '.join(map(repr, _OPEN))}))",
    ),
}


class Pruning:
    """One pass over a store, which removes what was over before a moment. A dry run only counts it.

    Actions that name each other, as an edit, a new try, an undo or a parent does, go together or not at all.
    So do the streams whose ``run_id`` names a stream ``run/ID``: its writer knows when that is over, and
    gives it to ``remove_runs``.
    """

    def __init__(
        self, store: Store, before: datetime, *, dry_run: bool, progress: Callable[[Counter[str]], object]
    ) -> None:
        self.store = store
        self.before = before
        self.dry_run = dry_run
        self.counts: Counter[str] = Counter()
        self.left_to_runs = 0
        """How many old, finished actions ``remove_actions`` has left because they belong to a run."""
        self._progress = progress
        self._counted: set[str] = set()

    def pages(self, query: Query) -> Iterator[list[Listed]]:
        """What a query finds, a batch at a time."""
        cursor = None
        while True:
            rows, cursor = self.store.view_sync(
                partial(Reader.search, query=query, limit=_BATCH, cursor=cursor)
            )
            yield rows
            if cursor is None:
                return

    def step(self, work: Callable[[Any], Counter[str]]) -> Counter[str]:
        """Run ``work`` with a transaction, or in a dry run with a reader, and add up what it has removed."""
        began = time.monotonic()
        removed = self.store.view_sync(work) if self.dry_run else self.store.transact_sync(work)
        self.counts += removed
        self._progress(self.counts)
        if self.store.path and not self.dry_run:  # SQLite has one writer at a time: let the others have half.
            time.sleep(time.monotonic() - began)
        return removed

    def remove_runs(self, roots: Sequence[Listed]) -> None:
        """Remove these finished runs with all in them, but for one in which something is recent or open."""
        if roots:
            self.step(lambda reader: self._remove(reader, _Families(reader, roots, with_runs=True)))

    def remove_actions(self) -> None:
        """Remove the actions that belong to no run."""
        for rows in self.pages(Query(until=self.before, order="oldest")):
            over = [row for row in rows if row.phase in _OVER and row.updated_at < self.before]
            owned = self.store.view_sync(partial(_in_runs, rows=over))
            self.left_to_runs += len(owned)
            if loose := [row for row in over if row.name not in owned and row.name not in self._counted]:
                self.step(partial(self._remove_loose, rows=loose))

    def remove_expired(self) -> None:
        """Remove the memories and charges that have left their window."""
        before = min(self.before, datetime.now(UTC))
        for what, (table, key, test) in _EXPIRED.items():
            for keys in self._keys(table, key, test, [stamp(before)]):
                self._delete(what, table, key, keys, test, [stamp(before)])

    def remove_records(self, space: str, stream_of: Callable[[str], str]) -> None:
        """Remove a space's old records whose stream, which follows from their key, is gone."""
        test, values = "space = ? AND updated_at < ?", [space, stamp(self.before)]
        for keys in () if self.dry_run else self._keys("records", "key", test, values):
            names = [stream_of(key) for (key,) in keys]
            there = self.store.view_sync(partial(_existing, names=names))
            gone = [key for key, name in zip(keys, names, strict=True) if name not in there]
            self._delete("", "records", "key", gone, test, values)

    def forget(self, reader: Reader, user_id: str | None, kind: str, id: str) -> Counter[str]:
        """Remove what the policy remembers for a ``"session"`` or a ``"run"`` that is being removed."""
        owner = reader.keyed(owner_named(user_id, kind, id))
        rows = "FROM handrail_memory WHERE owner = ? AND (expires IS NULL OR expires >= ?)"
        values = (owner, stamp(self.before))  # The others are `remove_expired`'s to count.
        if self.dry_run:
            return Counter(memories=reader.sql.rows(f"SELECT count(*) {rows}", values)[0][0])
        return Counter(memories=reader.sql.change(f"DELETE {rows}", values))

    def _keys(self, table: str, key: str, test: str, values: list[str]) -> Iterator[list[Any]]:
        after: Sequence[Any] = ()

        def page(reader: Reader) -> list[Any]:
            beyond = f"AND ({key}) > ({marks(after)})" if after else ""
            query = f"SELECT {key} FROM handrail_{table} t WHERE {test} {beyond} ORDER BY {key} LIMIT 500"
            return reader.sql.rows(query, [*values, *after])

        while keys := self.store.view_sync(page):
            yield keys
            after = keys[-1]

    def _delete(self, what: str, table: str, key: str, keys: list[Any], test: str, values: list[str]) -> None:
        statement = f"DELETE FROM handrail_{table} AS t WHERE ({key}) = ({marks(key.split(','))}) AND {test}"

        def work(reader: Reader) -> Counter[str]:
            if not self.dry_run:
                reader.sql.many(statement, [(*row, *values) for row in keys])
            return Counter({what: len(keys)} if what else {})

        if keys:
            self.step(work)

    def _remove_loose(self, reader: Reader, rows: Sequence[Listed]) -> Counter[str]:
        return self._remove(reader, _Families(reader, rows, with_runs=False))

    def _remove(self, reader: Reader, found: _Families) -> Counter[str]:
        families = [family for family in found if all(self._is_over(reader, found, row) for row in family)]
        if not self.dry_run:
            locked = removal.lock(reader.sql, [row.position for family in families for row in family])
            families = [each for each in families if all(locked.get(row.position) == row.seq for row in each)]
        rows = [row for family in families for row in family]
        removed = Counter(f"{row.name.partition('/')[0]}s" for row in rows)
        for row in rows:
            if row.name not in found.histories and row.id == row.run_id:
                removed += self.forget(reader, row.user_id, "run", row.id)
        if self.dry_run:
            self._counted.update(row.name for family in families if family[1:] for row in family)
        else:
            _bury(reader, found, rows)
        return removed

    def _is_over(self, reader: Reader, found: _Families, row: Listed) -> bool:
        if row.updated_at >= self.before:
            return False
        if not row.name.startswith(PREFIX):
            return not reader.is_leased(row.name)
        history = found.histories.get(row.name)
        if history is None or history.phase not in _OVER or row.claimed or row.name in found.in_other_runs:
            return False
        if history.events[-1].at >= self.before:
            return False
        return not (history.is_partial and self._goes_on(reader, row))

    def _goes_on(self, reader: Reader, row: Listed) -> bool:
        """Whether the action's session or thread is in use. There, a repeat of it must still ask."""
        queries = []
        if row.session_id is not None:
            queries.append(Query(session_id=row.session_id))
        if row.run_id is not None:
            queries.append(Query(run_id=row.run_id))
        latest = [each for query in queries for each in reader.search(query, 1).rows]
        return any(each.phase not in _OVER or each.updated_at >= self.before for each in latest)


class _Families:
    """Some streams, each with all that it is tied to."""

    def __init__(self, reader: Reader, rows: Sequence[Listed], *, with_runs: bool) -> None:
        self.rows: dict[str, Listed] = {}
        self.histories: dict[str, History] = {}
        self._ties: dict[str, set[str]] = defaultdict(set)
        self.runs = {row.id: row.name for row in rows} if with_runs else {}
        new = search.heads(reader.sql, "name", [row.name for row in rows])
        new += search.heads(reader.sql, "run_id", list(self.runs))
        while new := list({row.name: row for row in new if row.name not in self.rows}.values()):
            new = self._add(reader, new)
        self.in_other_runs = _in_runs(
            reader, [row for row in self.rows.values() if row.run_id not in self.runs]
        )

    def _add(self, reader: Reader, rows: list[Listed]) -> list[Listed]:
        """Take in these streams, and return those that they are tied to."""
        self.rows.update((row.name, row) for row in rows)
        for row in rows:
            if row.run_id in self.runs:
                self._tie(row.name, self.runs[row.run_id])
        ids = [row.id for row in rows if row.name.startswith(PREFIX)]
        named = []
        for history in read_many(reader, ids):
            self.histories[PREFIX + history.id] = history
            for other in _named_by(history):
                self._tie(PREFIX + history.id, PREFIX + other)
                named.append(PREFIX + other)
        return search.heads(reader.sql, "name", named) + search.heads(reader.sql, "parent", ids)

    def _tie(self, one: str, other: str) -> None:
        self._ties[one].add(other)
        self._ties[other].add(one)

    def __iter__(self) -> Iterator[list[Listed]]:
        seen: set[str] = set()
        for first in self.rows:
            family, waiting = [], [first]
            while waiting:
                name = waiting.pop()
                if name in self.rows and name not in seen:
                    seen.add(name)
                    family.append(self.rows[name])
                    waiting += self._ties[name]
            if family:
                yield family


def _named_by(history: History) -> Iterable[str]:
    call = history.proposal
    undos = [event.undone_by for event in history.events if isinstance(event, on.UndoProposed)]
    return filter(None, [call.parent, call.replaces, call.retries, call.undoes, history.replaced_by, *undos])


def _in_runs(reader: Reader, rows: Sequence[Listed]) -> set[str]:
    """The names of those whose ``run_id`` is a stored run's, and not just a host's thread."""
    stored = _existing(reader, {f"run/{row.run_id}" for row in rows if row.run_id})
    return {row.name for row in rows if f"run/{row.run_id}" in stored}


def _existing(reader: Reader, names: Iterable[str]) -> set[str]:
    return {row.name for row in search.heads(reader.sql, "name", list(names))}


def _bury(reader: Reader, found: _Families, rows: Sequence[Listed]) -> None:
    """Delete the streams. A tombstone tells how the last edit or new try under its key ended."""
    phases, keyless = {}, []
    for row in rows:
        last = found.histories.get(row.name)
        while last and last.replaced_by and (last := found.histories.get(PREFIX + last.replaced_by)):
            phases[row.position] = last.phase
        if row.run_id in found.runs and (row.key or "").startswith((f"{row.run_id}/", f"{row.run_id}.")):
            keyless.append(row.position)  # Only its run could use this key again.
    removal.remove(reader.sql, [row.position for row in rows], keyless=keyless, phases=phases)
