"""Actions in the store: one stream each, changed only by compare-and-set."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime

from .._actions import events as on
from .._actions.action import Action
from .._actions.history import History
from .._base.errors import ActionNotFoundError, ConflictError, LeaseHeldError
from .._gate.tracker import Tracker
from .._store.store import Store
from .._store.transaction import Transaction
from .streams import PREFIX, read, write


class Histories:
    """Reads and writes actions, and notices those whose time or process has run out."""

    def __init__(self, store: Store, clock: Callable[[], datetime]) -> None:
        self.store = store
        self.now = clock
        self.tracker: Tracker | None = None
        """Of the gate's policy files, if there are any."""
        self.on_unknown: Callable[[History], Awaitable[None]] | None = None

    async def find(self, id: str) -> History | None:
        """The action as it was last written, if it was."""
        if not isinstance(id, str) or not id.isalnum() or len(id) > 100:
            return None
        return await self.store.view(lambda reader: read(reader, id))

    async def load(self, id: str) -> History:
        """The action as it was last written."""
        if found := await self.find(id):
            return found
        raise self.not_found(id)

    def not_found(self, id: object) -> ActionNotFoundError:
        """The error for an id that names no action."""
        hint = "Check the id, and that this is the right store. It may also have been pruned."
        if isinstance(id, Action):
            hint = "Pass its .id."
        return ActionNotFoundError(f"The store {self.store.name} has no action {id!r}. {hint}")

    async def get(self, id: str) -> History:
        """The action as it is now."""
        return await self.refresh(await self.load(id))

    async def follow(self, history: History) -> History:
        """The action, or the last edit or new try that has taken its place."""
        while history.replaced_by:
            history = await self.get(history.replaced_by)
        return history

    async def refresh(self, history: History) -> History:
        """Record that an action's approval has expired or that its claim has lapsed, if either is so."""
        while True:
            try:
                if history.allows(on.Expired) and self.is_overdue(history):
                    history = await self.save(self.expire(history))
                elif history.phase == "executing" and not await self.is_running(history.id):
                    history = await self.save(self._lapse(history), evict=True)
                    if history.phase == "unknown" and self.on_unknown:
                        await self.on_unknown(history)
                else:
                    return history
            except (ConflictError, LeaseHeldError):
                history = await self.load(history.id)

    async def is_running(self, id: str) -> bool:
        """Whether a live process holds the action's claim."""
        head = await self.store.view(lambda reader: reader.head(PREFIX + id))
        return head is not None and head.claimed

    def is_overdue(self, history: History) -> bool:
        """Whether the time for an approval has passed."""
        expires_at = history.expires_at
        return expires_at is not None and self.now() >= expires_at

    def expire(self, history: History) -> History:
        """The action once its approval has run out."""
        what = "The request for approval" if history.phase == "pending_approval" else "The approval"
        return history.then(on.Expired(at=self.now(), reason=f"{what} expired, so the action did not run."))

    async def save(
        self, history: History, *, replaced: History | None = None, evict: bool = False
    ) -> History:
        """Write the new events, and those of an action that it has ``replaced``, or raise ``ConflictError``.

        With ``evict``, raise ``LeaseHeldError`` if the action's tool still runs.
        """

        def work(tx: Transaction) -> None:
            if replaced:
                write(tx, replaced)
            write(tx, history, evict=evict)

        await self.store.transact(work)
        return history.as_saved()

    def _lapse(self, history: History) -> History:
        claimed = history.last(on.Claimed)
        if claimed and claimed.host_decides:
            return history.then(on.Unreported(at=self.now(), reason="Its host reported no outcome."))
        cause = "The process that ran it died or fell silent"
        if history.is_safe_to_repeat:
            reason = f"{cause}. It has no effects, and can run again."
            return history.then(on.Released(at=self.now(), reason=reason))
        return history.then(on.Interrupted(at=self.now(), reason=f"{cause}, so its outcome is unknown."))
