"""Removing finished history, in short transactions beside live work."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from .._actions.phases import PHASES
from .._gate.tracked import owner_named
from .._store import removal
from .._store.database import marks
from .._store.query import Listed, Query
from .._store.rows import stamp
from .._store.store import Store
from .._store.transaction import Reader
from .families import Families, existing, in_runs
from .streams import PREFIX

_BATCH = 100
_EVENTS_IN_A_BATCH = 500  # Of root runs, which have about one action for every two.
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
        batch: list[Listed] = []
        for root in roots:
            batch.append(root)
            if root is roots[-1] or sum(each.seq for each in batch) >= _EVENTS_IN_A_BATCH:
                self._remove(batch, with_runs=True)
                batch = []

    def remove_actions(self) -> None:
        """Remove the actions that belong to no run."""
        for rows in self.pages(Query(until=self.before, order="oldest")):
            over = [row for row in rows if row.phase in _OVER and row.updated_at < self.before]
            owned = self.store.view_sync(partial(in_runs, rows=over))
            self.left_to_runs += len(owned)
            if loose := [row for row in over if row.name not in owned and row.name not in self._counted]:
                self._remove(loose, with_runs=False)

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
            there = self.store.view_sync(partial(existing, names=names))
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

    def _remove(self, rows: Sequence[Listed], *, with_runs: bool) -> None:
        """The reading is done before the transaction, which then passes over whatever has changed since."""

        def plan(reader: Reader) -> tuple[Families, list[list[Listed]]]:
            found = Families(reader, rows, with_runs=with_runs)
            return found, [each for each in found if all(self._is_over(reader, found, row) for row in each)]

        found, families = self.store.view_sync(plan)
        if families:
            self.step(lambda reader: self._delete_families(reader, found, families))

    def _delete_families(self, reader: Reader, found: Families, families: list[list[Listed]]) -> Counter[str]:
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

    def _is_over(self, reader: Reader, found: Families, row: Listed) -> bool:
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


def _bury(reader: Reader, found: Families, rows: Sequence[Listed]) -> None:
    """Delete the streams. A tombstone tells how the last edit or new try under its key ended."""
    phases, keyless = {}, []
    for row in rows:
        last = found.histories.get(row.name)
        while last and last.replaced_by and (last := found.histories.get(PREFIX + last.replaced_by)):
            phases[row.position] = last.phase
        if row.run_id in found.runs and (row.key or "").startswith((f"{row.run_id}/", f"{row.run_id}.")):
            keyless.append(row.position)  # Only its run could use this key again.
    removal.remove(reader.sql, [row.position for row in rows], keyless=keyless, phases=phases)
