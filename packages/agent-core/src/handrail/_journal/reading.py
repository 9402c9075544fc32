"""Finding runs in a store, and reading their state."""

from __future__ import annotations

from collections.abc import Sequence

from handrail._base.errors import RunError
from handrail._journal.events import RunStarted
from handrail._journal.ids import root_of, stream_of
from handrail._journal.sealing import damaged, secrets_of, unseal
from handrail._journal.state import RunState
from handrail_action_kernel import Action, Event, Ledger, Listed, Query, Reader, Store

_PAGE = 500


def fold(run_id: str, stored: Sequence[Event]) -> RunState:
    """Return the state after a run's first events, without the earlier runs of its session."""
    state = blank_state(run_id, stored[0])
    add_events(state, stored)
    return state


def blank_state(run_id: str, first: Event) -> RunState:
    """Return a stored run's state before any of its events."""
    start = unseal(first)
    if not isinstance(start, RunStarted):
        raise damaged(first.stream)
    return RunState(run_id, first.user_id, start)


def add_events(state: RunState, stored: Sequence[Event]) -> None:
    for event in stored:
        if event.seq != state.seq + 1:
            raise damaged(event.stream)
        try:
            state.apply(unseal(event), event.at)
        except (AttributeError, LookupError, TypeError):
            raise damaged(event.stream) from None
        if secrets := secrets_of(event):
            state.conversation.secrets = state.conversation.secrets.union(secrets)


async def read_events(store: Store, run_id: str) -> list[Event]:
    stored = await store.read(stream_of(run_id))
    if not stored:
        raise no_such_run(run_id)
    return stored


async def find_state(store: Store, run_id: str) -> RunState | None:
    stored = await store.read(stream_of(run_id))
    return fold(run_id, stored) if stored else None


def no_such_run(run_id: str) -> RunError:
    return RunError(
        f"This store has no run {run_id!r}. Check the id and the store; `handrail runs` lists them."
    )


async def find_all(store: Store, query: Query) -> list[Listed]:
    """Return every row that fits a query."""

    def read(reader: Reader) -> list[Listed]:
        page = reader.search(query, limit=_PAGE)
        rows = list(page.rows)
        while page.cursor:
            page = reader.search(query, limit=_PAGE, cursor=page.cursor)
            rows += page.rows
        return [row for row in rows if not row.pruned]

    return await store.view(read)


async def children(store: Store, run_id: str) -> list[str]:
    """Return the ids of the runs that one has called, oldest first."""
    return [row.id for row in await find_all(store, Query(kind="run", parent=run_id, order="oldest"))]


async def read_tree(store: Store, run_id: str) -> dict[str, list[Event]]:
    """Return the events of a run and of those below it, by id, each after its parent's."""
    tree = {run_id: await read_events(store, run_id)}
    for row in await find_all(store, Query(kind="run", run_id=root_of(run_id), order="oldest")):
        if row.parent in tree and (stored := await store.read(row.name)):
            tree[row.id] = stored
    return tree


async def secrets_around(store: Store, actions: Sequence[Action]) -> set[str]:
    """Return all that these actions may quote: each other's secrets, and the secret answers of their runs."""
    secrets = {secret for action in actions for secret in action.secrets}
    for run_id in {action.labels["root_run_id"] for action in actions if "root_run_id" in action.labels}:
        secrets.update(
            secret for event in await store.read(stream_of(run_id)) for secret in secrets_of(event)
        )
    return secrets


async def actions_of(ledger: Ledger, run_id: str) -> list[Action]:
    """Return the actions of a run and of those below it, oldest first."""
    found = await ledger.actions(run_id=root_of(run_id), limit=None)
    return [each for each in reversed(found) if f"{each.labels.get('run_id')}.".startswith(f"{run_id}.")]
