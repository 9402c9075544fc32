"""Reading a long list from a store without holding up the event loop."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator

import anyio.lowlevel

from handrail_action_kernel import Listed, Query, Reader, Store

_ROWS = 100


async def pages_of(store: Store, query: Query) -> AsyncIterator[list[Listed]]:
    """Yield all rows that fit, some at a time. A read of SQLite lets no other task run, so this does."""
    cursor = None
    while True:
        search = functools.partial(Reader.search, query=query, limit=_ROWS, cursor=cursor)
        rows, cursor = await store.view(search)
        yield rows
        if cursor is None:
            return
        await anyio.lowlevel.checkpoint()


async def rows_of(store: Store, query: Query) -> AsyncIterator[Listed]:
    async for rows in pages_of(store, query):
        for row in rows:
            yield row
