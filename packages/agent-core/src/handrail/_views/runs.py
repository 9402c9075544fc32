"""The list of runs in a store."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from handrail._journal.events import Status
from handrail._journal.roster import is_driven
from handrail_action_kernel import Listed, Query, Reader, Store

STATUSES: tuple[str, ...] = get_args(Status)


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    status: str
    agent: str
    user_id: str | None
    session_id: str | None
    updated_at: datetime


async def list_runs(store: Store, status: str | None, user_id: str | None, limit: int) -> list[RunSummary]:
    """Return root runs, the last changed first. One whose driver has died is ``"interrupted"``."""
    phases = {None: (), "interrupted": ("interrupted", "running")}.get(status, (str(status),))
    query = Query(kind="run", parent=None, phases=phases, user_id=user_id or ..., order="updated")
    found: list[RunSummary] = []
    cursor = None
    while len(found) < limit:
        page = await store.view(functools.partial(Reader.search, query=query, limit=limit, cursor=cursor))
        summaries = [await summary_of(store, row) for row in page.rows]
        found += [each for each in summaries if status in (None, each.status)]
        if (cursor := page.cursor) is None:
            break
    return found[:limit]


async def summary_of(store: Store, row: Listed) -> RunSummary:
    has_died = row.phase == "running" and not await is_driven(store, row.id)
    status = "interrupted" if has_died else row.phase or ""
    return RunSummary(row.id, status, row.agent or "", row.user_id, row.session_id, row.updated_at)
