"""Actions in the store: one stream each, changed only by compare-and-set."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from itertools import groupby
from types import EllipsisType
from typing import Any

from .._actions.action import Action
from .._actions.history import Entry, changed, fold, then
from .._actions.phases import MOVES
from .._base.errors import ActionNotFoundError, ConflictError, LeaseHeldError, StoreError
from .._base.json import dumps, parse
from .._store import leases, streams
from .._store.database import Sql, marks
from .._store.rows import check_names, encode, stamp
from .._store.store import Store

PREFIX = streams.ACTIONS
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
        rows = await self._database.read(lambda sql: streams.read(sql, PREFIX + id))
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
                    action = await self.save(self._lapse(action), also=_evicting(name))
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
    ) -> Action:
        """Run ``also`` and write the new events in one synced transaction, or raise ``ConflictError``."""
        append = self.appending(action)

        def write(sql: Sql) -> None:
            if also:
                also(sql)
            append(sql)

        await self._database.write(write, orphaned=orphaned)
        return saved(action)

    def appending(self, action: Action) -> Callable[[Sql], object]:
        """The part of a transaction that writes the action's new events."""
        events = [_to_event(entry) for entry in action._entries[action._saved :]]
        check_names(user_id=action.user_id)
        labels = dumps(action._entries[0].data["labels"]) if action.labels and not action._saved else None
        listing = streams.Listing(action.phase, action.tool, labels)
        return lambda sql: streams.append(
            sql, PREFIX + action.id, events, action._saved, action.user_id, listing
        )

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
        tests, values = _filters(phases, tool, user_id, labels or {})
        below = await self._position(before) if before else 2**62
        found: list[Action] = []
        while below and (limit is None or len(found) < limit):
            size = min(_PAGE, limit - len(found)) if limit else _PAGE
            page, running, below = await self._database.read(_page(tests, values, below, size))
            for action in page:
                action = action if PREFIX + action.id in running else await self._refresh_if_there(action)
                if (not phases or action.phase in phases) and (labels or {}).items() <= action.labels.items():
                    found.append(action)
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


def _evicting(name: str) -> Callable[[Sql], None]:
    return lambda sql: leases.evict(sql, name)


def _filters(
    phases: Sequence[str], tool: str | None, user_id: str | EllipsisType | None, labels: Mapping[str, str]
) -> tuple[str, list[Any]]:
    tests = ["phase IS NOT NULL"]
    values: list[Any] = []
    user = "user_id"
    if phases:
        values += {stored for phase in phases for stored in (phase, *_MAY_BECOME.get(phase, ()))}
        tests = [f"phase IN ({marks(values)})"]
        if "completed" not in values:
            tests.append("phase <> 'completed'")  # The words that let the partial index serve.
            user = "user_id || ''"  # And not the user's index, which holds their whole past.
    check_names(tool=tool, user_id=user_id if isinstance(user_id, str) else None)
    if user_id is None:
        tests.append("user_id IS NULL")
    for column, value in (("tool", tool), (user, user_id)):
        if isinstance(value, str):
            tests.append(f"{column} = ?")
            values.append(value)
    for pair in labels.items():
        tests.append("replace(labels, ?, '') <> labels")  # "Contains", in words that both dialects know.
        values.append(dumps(dict([pair]))[1:-1])
    return " AND ".join(tests), values


def _page(
    tests: str, values: list[Any], below: int, size: int
) -> Callable[[Sql], tuple[list[Action], set[str], int]]:
    """Reads some actions, which of them have a live claim, and where the next page starts (0 at the end)."""

    def read(sql: Sql) -> tuple[list[Action], set[str], int]:
        rows = sql.rows(
            f"SELECT {streams.EVENT_COLUMNS}, e.sealed, s.id FROM "
            f"(SELECT id, name FROM handrail_streams WHERE {tests} AND id < ? "
            f"ORDER BY id DESC LIMIT {size}) s JOIN handrail_events e ON e.stream_id = s.id "
            "ORDER BY s.id DESC, e.seq",
            [*values, below],
        )
        page = [_to_action(list(group)) for _, group in groupby(rows, key=lambda row: row[0])]
        running = leases.live(sql, [PREFIX + action.id for action in page if action.phase == "executing"])
        return page, running, rows[-1][9] if len(page) == size else 0

    return read


def _to_event(entry: Entry) -> streams.NewEvent:
    check_names(by=entry.by)
    data, sealed = entry.data, None
    if entry.sealed:
        # The salt keeps the digest, which every view shows, from confirming a guess at a short secret.
        sealed = encode({"salt": os.urandom(16).hex(), **entry.sealed})
        data = {**data, "sealed": sha256(sealed.encode()).hexdigest()}
    return streams.NewEvent(entry.type, encode(data), stamp(entry.at), entry.by, sealed)


def _to_action(rows: Sequence[Any]) -> Action:
    name, user_id = rows[0][0], rows[0][6]
    try:
        entries = [
            Entry(row[2], row[5], datetime.fromisoformat(row[4]), parse(row[3]), parse(row[8] or "{}"))
            for row in rows
        ]
        if rows[-1][1] == len(rows):
            return fold(name.removeprefix(PREFIX), user_id, entries, len(rows))
    except (LookupError, TypeError, ValueError):
        pass
    raise StoreError(f"The events of {name} are damaged. Run `handrail-gate audit --verify`.")
