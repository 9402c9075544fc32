"""Actions in the store: one stream each, changed only by compare-and-set."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any

from .._actions.action import Action
from .._actions.history import Entry, changed, fold, then
from .._actions.phases import MOVES
from .._base.errors import ActionNotFoundError, ConflictError, LeaseHeldError
from .._store import format1, leases
from .._store.database import Sql
from .._store.errors import damaged
from .._store.query import Query
from .._store.rows import Event, NewEvent
from .._store.store import Store
from .._store.transaction import Reader, Transaction

PREFIX = leases.ACTIONS
_PAGE = 200
# An action shows the phase on the left once somebody notices that its time or its process has run out.
_MAY_BECOME = {
    "unknown": ("executing",),
    "approved": ("executing",),
    "expired": ("proposed", "pending_approval", "approved", "executing"),
}


def is_safe_to_repeat(action: Action) -> bool:
    """Whether a try that was cut off leaves nothing to wonder about."""
    return action.declaration.idempotent and not has_effects(action)


def has_effects(action: Action) -> bool:
    """Whether the tool may have changed something."""
    return bool(action.contract.effects) or action.declaration.undeclared


class Ledger:
    """Reads and writes actions."""

    def __init__(
        self, store: Store, clock: Callable[[], datetime], on_unknown: Callable[[Action], Any]
    ) -> None:
        self.store = store
        self.now = clock
        self._database = store._database
        self._on_unknown = on_unknown

    async def find(self, id: str) -> Action | None:
        """The action as it was last written, if it was."""
        if not isinstance(id, str) or not id.isalnum() or len(id) > 100:
            return None
        rows = await self.store.read(PREFIX + id)
        return _to_action(rows) if rows else None

    async def load(self, id: str) -> Action:
        """The action as it was last written."""
        if found := await self.find(id):
            return found
        hint = (
            "Pass its .id." if isinstance(id, Action) else "Check the id, and that this is the right store."
        )
        raise ActionNotFoundError(f"The store {self._database.name} has no action {id!r}. {hint}")

    async def get(self, id: str) -> Action:
        """The action as it is now."""
        return await self.refresh(await self.load(id))

    async def refresh(self, action: Action) -> Action:
        """Record that an action's approval has expired or that its claim has lapsed, if either is so."""
        while True:
            name = PREFIX + action.id
            try:
                if self.is_overdue(action) and action.phase in MOVES["expired"]:
                    action = await self.save(self.expire(action))
                elif action.phase == "executing" and not await self.store.is_leased(name):
                    action = await self.save(self._lapse(action), evict=True)
                    if action.phase == "unknown":
                        await self._on_unknown(action)
                else:
                    return action
            except (ConflictError, LeaseHeldError):
                action = await self.load(action.id)

    def is_overdue(self, action: Action) -> bool:
        """Whether the time for an approval has passed."""
        return action.expires_at is not None and self.now() >= action.expires_at

    def expire(self, action: Action) -> Action:
        """The action once its approval has run out."""
        what = "The request for approval" if action.phase == "pending_approval" else "The approval"
        return then(action, "expired", self.now(), "kernel", f"{what} expired, so the action did not run.")

    async def save(
        self,
        action: Action,
        *,
        also: Callable[[Sql], object] | None = None,
        orphaned: Callable[[], object] | None = None,
        evict: bool = False,
    ) -> Action:
        """Run ``also`` and write the new events in one synced transaction, or raise ``ConflictError``."""

        def write(tx: Transaction) -> None:
            _append(tx, action, evict)
            if also:
                also(tx.sql)

        await self.store.transact(write, orphaned=orphaned)
        return saved(action)

    def appending(self, action: Action) -> Callable[[Sql], object]:
        """The part of a transaction that writes the action's new events."""

        def write(sql: Sql) -> None:
            tx = Transaction(sql)
            _append(tx, action, False)
            tx._flush()

        return write

    async def search(
        self,
        phases: Sequence[str] = (),
        *,
        tool: str | None = None,
        user_id: str | EllipsisType | None = ...,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> list[Action]:
        """The actions that fit, as they are now, newest first."""
        stored = [stored for phase in phases for stored in (phase, *_MAY_BECOME.get(phase, ()))]
        query = Query(phases=stored, tool=tool, user_id=user_id, labels=labels)
        cursor = str(await self._position(before)) if before else None
        found: list[Action] = []

        def read(reader: Reader) -> tuple[list[list[Event]], str | None]:
            page = reader.search(query, min(_PAGE, limit - len(found)) if limit else _PAGE, cursor)
            return list(reader.read_many(row.name for row in page.rows).values()), page.cursor

        while limit is None or len(found) < limit:
            histories, cursor = await self.store.view(read)
            for events in histories:
                action = await self._refresh_if_there(_to_action(events))
                if not phases or action.phase in phases:
                    found.append(action)
            if not cursor:
                break
        return found

    async def _refresh_if_there(self, action: Action) -> Action:
        try:
            return await self.refresh(action)
        except ActionNotFoundError:  # Its user was deleted since the page was read.
            return action

    async def _position(self, id: str) -> int:
        await self.load(id)
        query = "SELECT max(id) FROM handrail_streams WHERE name = ?"
        return (await self._database.read(lambda sql: sql.rows(query, (PREFIX + id,))))[0][0] or 0

    def _lapse(self, action: Action) -> Action:
        cause = "The process that ran it died or fell silent"
        if is_safe_to_repeat(action):
            return then(
                action, "released", self.now(), "kernel", f"{cause}. It has no effects, and can run again."
            )
        return then(action, "interrupted", self.now(), "kernel", f"{cause}, so its outcome is unknown.")


def saved(action: Action) -> Action:
    """The action once its events are in the ledger."""
    return changed(action, _saved=len(action._entries))


def _append(tx: Transaction, action: Action, evict: bool) -> None:
    events = []
    for entry in action._entries[action._saved :]:
        event = Event("", 0, entry.type, dict(entry.data), entry.at, entry.by, None, "", entry.sealed)
        listing = format1._of_action(event)
        events.append(NewEvent(entry.type, entry.data, entry.by, entry.at, entry.sealed, listing))
    tx.write_action(action.id, events, expected_seq=action._saved, user_id=action.user_id, evict=evict)


def _to_action(events: Sequence[Event]) -> Action:
    name = events[0].stream
    entries = [Entry(event.type, event.by, event.at, event.data, event.sealed) for event in events]
    try:
        return fold(name.removeprefix(PREFIX), events[0].user_id, entries, len(events))
    except (LookupError, TypeError, ValueError):
        raise damaged(f"The stream {name}") from None
