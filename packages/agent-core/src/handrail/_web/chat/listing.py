"""A person's past conversations."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import datetime

from handrail._journal.reading import actions_of
from handrail._run.runs import Runs
from handrail._views.events import Viewer
from handrail._web.chat.worker import Worker
from handrail._web.hiding import Hider
from handrail_action_kernel import Event, Listed, Query, Reader

_ROWS_PER_READ = 200


@dataclass(frozen=True, kw_only=True)
class Summary:
    id: str
    title: str
    at: datetime
    """When its last message was sent."""
    is_waiting: bool


async def threads_of(
    worker: Worker, user_id: str, limit: int, cursor: str | None = None
) -> tuple[list[Summary], str | None]:
    """Return some threads, the one last written to first, and the cursor for the rest."""
    runs = worker.runs
    own = Query(kind="run", user_id=user_id, agent=worker.runner.blueprint.name, parent=None)

    def read(reader: Reader) -> list[tuple[Listed, str, list[Event], bool]]:
        found = []
        for last in _last_runs(reader, own, limit + 1, cursor):
            session = dataclasses.replace(own, session_id=last.session_id)
            for first in reader.search(dataclasses.replace(session, order="oldest"), limit=1).rows:
                is_waiting = reader.count(dataclasses.replace(session, phases=["waiting"])) > 0
                events = reader.read_many([first.name]).get(first.name, [])
                found.append((last, first.id, events[:1], is_waiting))
        return found

    found = await runs.store.view(read)
    summaries = []
    for last, first_id, start, is_waiting in found[:limit]:
        title = await _title(runs, first_id, start[0]) if start else "A damaged conversation"
        summaries.append(
            Summary(id=last.session_id or "", title=title[:120], at=last.created_at, is_waiting=is_waiting)
        )
    return summaries, str(found[limit - 1][0].position) if len(found) > limit else None


async def _title(runs: Runs, run_id: str, start: Event) -> str:
    viewer = Viewer(runs, await actions_of(runs.ledger, run_id))
    viewer.secrets |= await Hider(runs.store).secrets(run_id)
    shown = (await viewer.show(run_id, start)).details
    return shown["message"].strip() or ", ".join(file["name"] for file in shown.get("files", ()))


def _last_runs(reader: Reader, own: Query, limit: int, cursor: str | None) -> list[Listed]:
    found: list[Listed] = []
    seen: set[str | None] = {None}
    while True:
        rows, cursor = reader.search(own, limit=_ROWS_PER_READ, cursor=cursor)
        for row in rows:
            if row.session_id in seen or row.pruned:
                continue
            seen.add(row.session_id)
            # A thread with a later run was on an earlier page.
            [last] = reader.search(dataclasses.replace(own, session_id=row.session_id), limit=1).rows
            if last.name == row.name:
                found.append(row)
            if len(found) == limit:
                return found
        if cursor is None:
            return found
