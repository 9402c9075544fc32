"""The list of runs in a store."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from handrail._journal.events import Status
from handrail._journal.ids import stream_of
from handrail._journal.roster import is_driven
from handrail._journal.sealing import secrets_of
from handrail._journal.sessions import session_secrets
from handrail_action_kernel import Listed, Query, Reader, Store
from handrail_action_kernel.internal import redact

STATUSES: tuple[str, ...] = get_args(Status)
_BATCH = 50


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Selects the root runs that meet every condition given."""

    status: str | None = None
    user_id: str | None = None
    agent: str | None = None
    session_id: str | None = None
    key: str | None = None
    since: datetime | None = None
    """When the run began. It is inclusive, and ``until`` is not."""
    until: datetime | None = None
    text: str = ""
    """Words that must all occur in its message or its names."""


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    run_id: str
    status: str
    agent: str
    user_id: str | None
    session_id: str | None
    key: str | None
    message: str
    """With secrets redacted."""
    created_at: datetime
    updated_at: datetime

    def to_json(self) -> dict[str, Any]:
        times = {"created_at": self.created_at.isoformat(), "updated_at": self.updated_at.isoformat()}
        return {**vars(self), **times}


async def list_runs(
    store: Store, wanted: RunFilter, limit: int, cursor: str | None = None
) -> tuple[list[RunSummary], str | None]:
    """Return root runs, the last changed first, and the cursor of the rest."""
    query = _query(wanted)
    found: list[RunSummary] = []
    while len(found) < limit:
        size = min(limit - len(found), _BATCH)
        rows, cursor = await store.view(
            functools.partial(Reader.search, query=query, limit=size, cursor=cursor)
        )
        messages = await first_messages(store, (row.id for row in rows))
        summaries = [await _summary(store, row, messages.get(row.id, "")) for row in rows]
        found += [each for each in summaries if wanted.status in (None, each.status)]
        if cursor is None:
            break
    return found, cursor


async def first_messages(store: Store, run_ids: Iterable[str]) -> dict[str, str]:
    """Return the message that began each run, without what has since turned out to be a secret."""
    ids = {stream_of(run_id): run_id for run_id in run_ids}
    streams = await store.view(lambda reader: reader.read_many(ids))
    found = {}
    for name, events in streams.items():
        secrets = {secret for event in events for secret in secrets_of(event)}
        secrets |= await store.view(functools.partial(session_secrets, run_id=ids[name]))
        found[ids[name]] = redact(events[0].data["message"]["text"], secrets)
    return found


async def status_of(store: Store, run_id: str, recorded: str) -> str:
    """Return a run's status. One whose driver has died is ``"interrupted"``."""
    has_died = recorded == "running" and not await is_driven(store, run_id)
    return "interrupted" if has_died else recorded


def _query(wanted: RunFilter) -> Query:
    phases = [wanted.status] if wanted.status else []
    if wanted.status == "interrupted":
        phases.append("running")
    return Query(
        kind="run",
        parent=None,
        phases=phases,
        user_id=wanted.user_id or ...,
        agent=wanted.agent,
        session_id=wanted.session_id,
        key=wanted.key,
        since=wanted.since,
        until=wanted.until,
        text=wanted.text,
        order="updated",
    )


async def _summary(store: Store, row: Listed, message: str) -> RunSummary:
    return RunSummary(
        run_id=row.id,
        status=await status_of(store, row.id, row.phase or ""),
        agent=row.agent or "",
        user_id=row.user_id,
        session_id=row.session_id,
        key=row.key,
        message=message,
        created_at=row.created_at,
        updated_at=row.updated_at,
    )
