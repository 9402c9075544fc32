"""The ledger: reading actions, deciding them and waiting for them, from any process."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from types import EllipsisType
from typing import Any, Self

import anyio

from .._actions.action import Action
from .._actions.contract import check_choice
from .._actions.history import History
from .._actions.phases import NEED_A_PERSON, PHASES
from .._base.blocking import block_on
from .._base.errors import DeclarationError, InputError
from .._gate import votes
from .._gate.protocol import Gate
from .._store.location import default_store
from .._store.query import Query
from .._store.rows import Event
from .._store.store import Store
from .._tools.tool import Tool
from . import approvals, finding, watching
from .approving import Approval, approval_of, refusal
from .histories import Histories
from .streams import PREFIX, read_many

StoreLike = Store | str | os.PathLike[str] | None


class Ledger:
    """The actions in a store. It has no gate and no tools, so it can run nothing.

    With no ``store``, it opens the commands': ``HANDRAIL_STORE``, else a file in the user's state folder.
    """

    _gate: Gate | None = None
    _gate_timeout = 10.0

    def __init__(self, store: StoreLike = None, *, clock: Callable[[], datetime] | None = None) -> None:
        if clock is not None and not callable(clock):
            raise DeclarationError(f"clock is a function, not {type(clock).__name__}.")
        self._owns_store = not isinstance(store, Store)
        if not isinstance(store, Store):
            store = Store(default_store() if store is None else store)
        self.store = store
        self._histories = Histories(store, clock or _now)

    async def get(self, action_id: str) -> Action:
        """An action as it is now, or ``ActionNotFoundError``."""
        return (await self._histories.get(action_id)).snapshot()

    async def find(self, action_id: str) -> Action | None:
        """An action as it is now, if there is one."""
        history = await self._histories.find(action_id)
        return (await self._histories.refresh(history)).snapshot() if history else None

    async def get_many(self, action_ids: Iterable[str]) -> list[Action]:
        """Several actions as they are now, in one read. One that is missing or damaged is left out."""
        ids = list(action_ids)
        found = await self.store.view(lambda reader: read_many(reader, ids))
        return [(await self._histories.refresh(history)).snapshot() for history in found]

    async def latest(self, action_id: str) -> Action | None:
        """The action, or the last edit or new try that has taken its place. ``None`` if there is none."""
        versions = await self.versions(action_id)
        return versions[-1] if versions else None

    async def versions(self, action_id: str) -> list[Action]:
        """The action, then each edit or new try that followed it."""
        found: list[Action] = []
        next_id: str | None = action_id
        while next_id and (action := await self.find(next_id)):
            found.append(action)
            next_id = action.replaced_by
        return found

    async def pending(self) -> list[Action]:
        """The actions that need a person, "pending_approval" and "unknown", oldest first."""
        found = finding.search(self._histories, Query(phases=NEED_A_PERSON, order="oldest"))
        return [history.snapshot() async for history in found]

    async def actions(
        self,
        *,
        phase: str | Iterable[str] = (),
        tool: str | None = None,
        user_id: str | EllipsisType | None = ...,
        session_id: str | None = None,
        run_id: str | None = None,
        parent: str | EllipsisType | None = ...,
        labels: Mapping[str, str] | None = None,
        limit: int | None = 100,
        before: str | None = None,
    ) -> list[Action]:
        """Recorded actions, newest first. For the next page, pass the last one's id as ``before``."""
        phases = (phase,) if isinstance(phase, str) else tuple(phase or ())
        for name in phases:
            check_choice("phase", name, PHASES)
        query = Query(
            phases=phases,
            tool=tool,
            user_id=user_id,
            session_id=session_id,
            run_id=run_id,
            parent=parent,
            labels=labels,
        )
        cursor = await self._cursor_after(before) if before else None
        return [history.snapshot() async for history in finding.search(self._histories, query, limit, cursor)]

    async def history(self, action_id: str) -> list[Event]:
        """An action's events, with who, when and why. Secrets are redacted."""
        events = await self.store.read(PREFIX + (await self._histories.get(action_id)).id)
        return [replace(event, sealed={}) for event in events]

    def watch(self, *, every: float = 1.0) -> AsyncIterator[watching.Changes]:
        """What has come to need a person and what has been decided, by any process, every so many seconds."""
        return watching.watch(self._histories, None, every)

    async def wait(self, *action_ids: str, timeout: float | None = None, every: float = 0.2) -> Action:
        """Wait until one of the actions no longer needs a person, and return it, or the edit made of it.

        After ``timeout`` seconds, return the first as it is.
        """
        if not action_ids:
            raise DeclarationError("wait takes the id of at least one action.")
        actions = [await self._current(id) for id in action_ids]
        with anyio.move_on_after(timeout):
            while all(action.phase in NEED_A_PERSON for action in actions):
                ids = frozenset(action.id for action in actions)
                async for changes in watching.watch(self._histories, ids, every):
                    if changes.waiting != ids:
                        break
                actions = [await self._current(action.id) for action in actions]
        return next((action for action in actions if action.phase not in NEED_A_PERSON), actions[0])

    def why_not(
        self, action: Action, person: str, groups: Iterable[str] = (), *, denying: bool = False
    ) -> str | None:
        """Why ``person`` may not approve or settle the action, or deny it. ``None`` if they may."""
        return votes.why_not(action, action.decision, person, _names(groups), denying=denying)

    async def approval(self, action: Action) -> Approval:
        """Who has signed an action, what its rules read, and what is left of its budgets."""
        return await approval_of(self._histories, action)

    async def check_edit(
        self, action_id: str, *, inputs: Any, approver_id: str, groups: Iterable[str] = ()
    ) -> str | None:
        """Why the schema or the policy would refuse these inputs for a pending action. It records nothing.

        It raises as ``approve`` would if the person may not decide the action now.
        """
        old = await self._histories.get(action_id)
        try:
            new = approvals.edited(
                self._histories, old, approver_id, _names(groups), inputs, self._tool_of(old)
            )
        except InputError as error:
            return str(error)
        return await refusal(self._histories, self._gate, old, new, self._gate_timeout) if new else None

    async def approve(
        self,
        action_id: str,
        *,
        approver_id: str,
        reason: str | None = None,
        inputs: Any = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """Sign a pending action. It stays pending until as many people have as its quorum needs.

        Other ``inputs`` make and return a new action, which meets the gate anew with this one signature.
        ``groups`` are those that the person is in.
        """
        who = approver_id, _names(groups)
        if inputs is None:
            return (await approvals.approve(self._histories, action_id, *who, reason)).snapshot()
        new = await approvals.edit(self._histories, action_id, *who, reason, inputs, self._tool_of)
        return await self._after_edit(new)

    async def deny(
        self, action_id: str, *, approver_id: str, reason: str | None = None, groups: Iterable[str] = ()
    ) -> Action:
        """Reject a pending action."""
        return (
            await approvals.deny(self._histories, action_id, approver_id, _names(groups), reason)
        ).snapshot()

    async def settle(
        self,
        action_id: str,
        *,
        happened: bool,
        by: str,
        reason: str | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """Close an "unknown" action: "completed" if its effect happened, else "failed". It is over."""
        settled = await approvals.settle(self._histories, action_id, happened, by, _names(groups), reason)
        return settled.snapshot()

    async def cancel(self, action_id: str, *, by: str, reason: str | None = None) -> Action:
        """Withdraw an action that a later call would run. Any other comes back as it is."""
        return (await approvals.cancel(self._histories, action_id, by, reason)).snapshot()

    def get_sync(self, action_id: str) -> Action:
        """``get`` for plain code."""
        return block_on(self.get(action_id))

    def pending_sync(self) -> list[Action]:
        """``pending`` for plain code."""
        return block_on(self.pending())

    def wait_sync(self, *action_ids: str, timeout: float | None = None) -> Action:
        """``wait`` for plain code."""
        return block_on(self.wait(*action_ids, timeout=timeout))

    def approve_sync(
        self,
        action_id: str,
        *,
        approver_id: str,
        reason: str | None = None,
        inputs: Any = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """``approve`` for plain code."""
        return block_on(
            self.approve(action_id, approver_id=approver_id, reason=reason, inputs=inputs, groups=groups)
        )

    def deny_sync(
        self, action_id: str, *, approver_id: str, reason: str | None = None, groups: Iterable[str] = ()
    ) -> Action:
        """``deny`` for plain code."""
        return block_on(self.deny(action_id, approver_id=approver_id, reason=reason, groups=groups))

    def settle_sync(
        self,
        action_id: str,
        *,
        happened: bool,
        by: str,
        reason: str | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """``settle`` for plain code."""
        return block_on(self.settle(action_id, happened=happened, by=by, reason=reason, groups=groups))

    def cancel_sync(self, action_id: str, *, by: str, reason: str | None = None) -> Action:
        """``cancel`` for plain code."""
        return block_on(self.cancel(action_id, by=by, reason=reason))

    async def aclose(self) -> None:
        """Close the store, if it was opened here."""
        if self._owns_store:
            await self.store.aclose()

    def close(self) -> None:
        """Close the store, if it was opened here, from plain code."""
        block_on(self.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _tool_of(self, history: History) -> Tool | None:
        return None

    async def _after_edit(self, new: History) -> Action:
        return new.snapshot()

    async def _current(self, action_id: str) -> Action:
        return (await self._histories.follow(await self._histories.get(action_id))).snapshot()

    async def _cursor_after(self, action_id: str) -> str:
        row = await self.store.view(lambda reader: reader.head(f"{PREFIX}{action_id}"))
        if row is None:
            raise self._histories.not_found(action_id)
        return str(row.position)


def _now() -> datetime:
    return datetime.now(UTC)


def _names(groups: Iterable[str]) -> tuple[str, ...]:
    return (groups,) if isinstance(groups, str) else tuple(groups)
