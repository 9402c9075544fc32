"""Reading and writing a run's stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import anyio

from handrail._base.errors import RunError
from handrail._journal.events import Json, NewEvent, stream_of
from handrail._journal.state import Conversation, RunState
from handrail_action_kernel import Event, Lease, Store

INDEX = "run"
"""The record space that lists runs, tagged by status. The stream is the truth; this finds it."""
ROSTER = "run-roster"
"""The record space of a fleet's unfinished runs. ``DUE`` tags those that a worker has or is to take."""
DUE = "due"


def fold(run_id: str, events: Iterable[Event], conversation: Conversation | None = None) -> RunState:
    state = RunState(run_id, conversation or Conversation())
    for event in events:
        state.apply(event)
    return state


async def read_events(store: Store, run_id: str, *, missing_ok: bool = False) -> list[Event]:
    events = await store.read(stream_of(run_id))
    if not events and not missing_ok:
        raise no_such_run(run_id)
    return events


def no_such_run(run_id: str) -> RunError:
    return RunError(
        f"This store has no run {run_id!r}. Check the id and the store; `handrail runs` lists them."
    )


async def read_state(store: Store, run_id: str) -> RunState:
    """Return a run's own state, without the earlier runs of its session."""
    return fold(run_id, await store.read(stream_of(run_id)))


async def enlist(store: Store, run_id: str, agent: str, user_id: str | None) -> None:
    """Note that a run is due on the fleet, with no failures counted against it."""
    await store.put(ROSTER, run_id, {"agent": agent}, expected_version=None, user_id=user_id, tag=DUE)


async def is_driven(store: Store, run_id: str) -> bool:
    """Say whether a process is driving a run, or a fleet is about to."""
    if await store.is_leased(stream_of(run_id)):
        return True
    entry = await store.get(ROSTER, run_id) if store.is_shared else None
    return entry is not None and entry.tag == DUE


async def read_conversation(store: Store, last_run_id: str | None) -> Conversation:
    """Return a session's conversation as it stood after one of its runs."""
    runs = []
    while last_run_id and (events := await store.read(stream_of(last_run_id))):
        runs.append((last_run_id, events))
        if any(event.type == "history_compacted" for event in events):
            break
        last_run_id = events[0].data["previous"]
    conversation = Conversation()
    for run_id, events in reversed(runs):
        conversation = fold(run_id, events, conversation).conversation
    return conversation


async def descendants(store: Store, run_id: str) -> list[str]:
    """Return the ids of the runs below one, each after its parent."""
    return sorted(record.key for record in await store.records(INDEX, prefix=f"{run_id}."))


class Journal:
    """Appends to a run under its lease, and keeps its state in step."""

    def __init__(self, store: Store, lease: Lease, state: RunState, on_write: Callable[[str], None]) -> None:
        self.state = state
        self._store = store
        self._lease = lease
        self._on_write = on_write
        self._turn = anyio.Lock(fast_acquire=True)

    async def write(self, *events: NewEvent) -> None:
        # No sync here: a claim syncs all that came before it, and so does the index when the run stops.
        async with self._turn:
            state = self.state
            stored = await self._store.append(
                stream_of(state.id),
                events,
                expected_seq=state.seq,
                user_id=state.user_id,
                lease=self._lease,
                durable=False,
            )
            for event in stored:
                state.apply(event)
        self._on_write(state.id)

    async def catch_up(self) -> None:
        """Take in a write that was stored although its caller was cancelled."""
        for event in await self._store.read(stream_of(self.state.id), after=self.state.seq):
            self.state.apply(event)

    async def index(self, status: str, start: Json | None = None) -> None:
        """List the run under a status: as running before it runs, so that a crash never hides it."""
        state = self.state
        entry = {name: (start or state.start)[name] for name in ("agent", "session_id")}
        await self._store.put(
            INDEX,
            state.id,
            entry,
            expected_version=None,
            user_id=state.user_id,
            tag=status,
            durable=status != "running",
        )
