"""The list of runs in a store."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from handrail._journal.events import root_of
from handrail._journal.journal import INDEX, is_driven
from handrail._journal.state import Status
from handrail_action_kernel import Store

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
    """Return root runs, newest first. One whose driver has died is ``"interrupted"``."""
    tag = ... if status in (None, "interrupted") else status
    found: list[RunSummary] = []
    seen, page = 0, max(limit, 1)
    while len(found) < limit:
        page *= 4
        records = await store.records(INDEX, user_id=... if user_id is None else user_id, tag=tag, limit=page)
        for record in records[seen:]:
            now = record.tag or ""
            if now == "running" and not await is_driven(store, record.key):
                now = "interrupted"
            if root_of(record.key) == record.key and status in (None, now):
                agent, session_id = record.value["agent"], record.value["session_id"]
                found.append(
                    RunSummary(record.key, now, agent, record.user_id, session_id, record.updated_at)
                )
        if (seen := len(records)) < page:
            break
    return found[:limit]
