"""Listing actions as they are now, a page at a time, so that a long list never stalls the event loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio.lowlevel

from .._actions.history import History
from .._base.errors import ActionNotFoundError
from .._store.query import Query
from .._store.transaction import Reader
from .histories import Histories
from .streams import read_many

PAGE = 100
# An action shows the phase on the left once somebody notices that its time or its process has run out.
_MAY_BECOME = {
    "unknown": ("executing",),
    "unreported": ("executing",),
    "approved": ("executing",),
    "expired": ("proposed", "pending_approval", "approved", "executing"),
}


async def search(
    histories: Histories, query: Query, limit: int | None = None, cursor: str | None = None
) -> AsyncIterator[History]:
    """The actions that fit, up to ``limit``. A damaged one is logged and left out."""
    wanted = query.phases
    stored = {each for phase in wanted for each in (phase, *_MAY_BECOME.get(phase, ()))}
    query = replace(query, phases=sorted(stored))
    found = 0
    while limit is None or found < limit:
        size = PAGE if limit is None else min(PAGE, limit - found)
        page, cursor = await histories.store.view(partial(_page, query, wanted, size, cursor))
        for history, is_running in page:
            if not is_running:
                with suppress(ActionNotFoundError):  # Its user was deleted since the page was read.
                    history = await histories.refresh(history)
            if not wanted or history.phase in wanted:
                found += 1
                yield history
        if cursor is None:
            return
        await anyio.lowlevel.checkpoint()


def _page(
    query: Query, wanted: Sequence[str], size: int, cursor: str | None, reader: Reader
) -> tuple[list[tuple[History, bool]], str | None]:
    page = reader.search(query, size, cursor)
    running = {row.id for row in page.rows if row.phase == "executing" and row.claimed}
    unwanted = running if wanted and "executing" not in wanted else set()
    histories = read_many(reader, [row.id for row in page.rows if row.id not in unwanted])
    return [(history, history.id in running) for history in histories], page.cursor
