"""The streams that are tied to each other, and so can only be removed together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .._actions import events as on
from .._actions.history import History
from .._store import search
from .._store.query import Listed
from .._store.transaction import Reader
from .streams import PREFIX, read_many


class Families:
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
        self.in_other_runs = in_runs(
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


def in_runs(reader: Reader, rows: Sequence[Listed]) -> set[str]:
    """The names of those whose ``run_id`` is a stored run's, and not just a host's thread."""
    stored = existing(reader, {f"run/{row.run_id}" for row in rows if row.run_id})
    return {row.name for row in rows if f"run/{row.run_id}" in stored}


def existing(reader: Reader, names: Iterable[str]) -> set[str]:
    return {row.name for row in search.heads(reader.sql, "name", list(names))}
