"""The list of a fleet's unfinished runs."""

from __future__ import annotations

from handrail._journal.ids import stream_of
from handrail_action_kernel import Store

ROSTER = "run-roster"
DUE = "due"
"""The tag of a run that a worker has or is to take."""


async def enlist(store: Store, run_id: str, agent: str, user_id: str | None) -> None:
    """Note that a run is due on the fleet, with no failures counted against it."""
    await store.put(ROSTER, run_id, {"agent": agent}, expected_version=None, user_id=user_id, tag=DUE)


async def is_driven(store: Store, run_id: str) -> bool:
    """Say whether a process is driving a run, or a fleet is about to."""
    if await store.is_leased(stream_of(run_id)):
        return True
    entry = await store.get(ROSTER, run_id) if store.is_shared else None
    return entry is not None and entry.tag == DUE
