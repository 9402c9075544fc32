"""The actions that need a person, a page at a time, at a cost that does not grow with their number."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

import anyio
import anyio.lowlevel

from handrail._base.background import spawn
from handrail._views.paging import pages_of
from handrail._web.inbox.verdicts import WAITING
from handrail_action_kernel import Action, Ledger, Query, Reader, StoreError

EVERYTHING = Query(phases=WAITING, order="oldest")
LONG = 1000
"""Past this many, the filters' counts are made after the page is sent, for the next one."""
_MENU = 100
_MOST_PASSED_OVER = 2000
_COLUMNS: tuple[Literal["user_id", "tool", "rule", "agent"], ...] = ("user_id", "tool", "rule", "agent")


@dataclass(frozen=True)
class Counts:
    total: int
    by: dict[str, dict[str | None, int]]
    """For each column, how many each of its values would leave, under the other filters."""

    def commonest(self, column: str) -> list[tuple[str, int]]:
        """Return the values that a filter's menu offers. The rest are found by search."""
        return [(value, count) for value, count in islice(self.by[column].items(), _MENU) if value]


class Waiting:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._store = ledger, ledger.store
        self._counts: dict[Query, tuple[object, Counts]] = {}
        self._recount: asyncio.Task[None] | None = None
        self._expiries_due = 0.0

    async def catch_up(self, *, fully: bool = False) -> None:
        """Have the ledger notice the approvals that have expired, and the tools whose process has died."""
        queries = [Query(phases=["executing"])]
        began = time.monotonic()
        if fully or began >= self._expiries_due:
            queries.append(Query(phases=["pending_approval", "approved"], expired_by=datetime.now(UTC)))
        for query in queries:
            async for rows in pages_of(self._store, query):
                await self._ledger.get_many(row.id for row in rows if not row.claimed)
        if len(queries) > 1:  # No index finds expiries, so a long queue is searched for them less often.
            self._expiries_due = time.monotonic() + min(100 * (time.monotonic() - began), 5)

    async def page(
        self, query: Query, cursor: str | None, size: int, keep: Callable[[Action], Awaitable[bool]]
    ) -> tuple[list[Action], str | None]:
        """Return the next actions that fit, oldest first, and the cursor of the rest."""
        found: list[Action] = []
        read = 0
        while len(found) < size and read < _MOST_PASSED_OVER:
            search = functools.partial(Reader.search, query=query, limit=size - len(found), cursor=cursor)
            rows, cursor = await self._store.view(search)
            actions = await self._ledger.get_many(row.id for row in rows)
            found += [action for action in actions if action.phase in WAITING and await keep(action)]
            read += len(rows)
            if cursor is None:
                break
            await anyio.lowlevel.checkpoint()
        return found, cursor

    async def before(self, query: Query, cursor: str, size: int) -> str | None:
        """Return the cursor of the page that ends at ``cursor``. The first page has none."""
        backwards, beyond = replace(query, order="newest"), str(int(cursor) + 1)
        rows, _ = await self._store.view(lambda reader: reader.search(backwards, size + 1, beyond))
        return str(rows[size].position) if len(rows) > size else None

    async def counts(self, query: Query) -> Counts:
        """Return the counts, which are made again only when the queue has changed."""
        state = total, _ = await self._store.view(_state)
        counted_at, counts = self._counts.get(query, (None, None))
        if counts and counted_at == state:
            return counts
        if counts is None or total <= LONG or query != EVERYTHING:
            return await self._count(query, state)
        if self._recount is None or self._recount.done():
            self._recount = spawn(self._count_later(state))
        return replace(counts, total=total)

    async def _count(self, query: Query, state: object) -> Counts:
        by: dict[str, dict[str | None, int]] = {}
        for column in _COLUMNS:
            await anyio.lowlevel.checkpoint()
            others = replace(query, **{column: getattr(EVERYTHING, column)})
            count = functools.partial(Reader.count_by, query=others, column=column)
            by[column] = await self._store.view(count)
        tools = by["tool"]
        counts = Counts(tools.get(query.tool, 0) if query.tool else sum(tools.values()), by)
        if len(self._counts) >= 100:
            self._counts.clear()
        self._counts[query] = state, counts
        return counts

    async def _count_later(self, state: object) -> None:
        await anyio.sleep(0.5)
        with contextlib.suppress(StoreError):  # The next page says so.
            await self._count(EVERYTHING, state)


def _state(reader: Reader) -> tuple[int, object]:
    """How many wait, and what differs whenever the queue does. The minute covers a swap of old for old."""
    newest = reader.search(replace(EVERYTHING, order="newest"), 1).rows
    return reader.count(EVERYTHING), ([row.position for row in newest], time.monotonic() // 60)
