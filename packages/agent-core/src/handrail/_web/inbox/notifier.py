"""Telling the host of each action that needs a person, once among all the inboxes of a store."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import time
from collections.abc import Callable
from typing import Any

import anyio
import anyio.lowlevel

from handrail._web.callbacks import cause_of
from handrail._web.inbox.verdicts import WAITING
from handrail_action_kernel import Action, Changes, LeaseHeldError, Ledger
from handrail_action_kernel.internal import invoke, times_asked

SPACE = "inbox-notified"
"""One record for each wait that the host has heard of, and the name of the lease that guards them."""
TIMEOUT_SECONDS = 30
MAX_RETRY_SECONDS = 300

log = logging.getLogger("handrail")


def _key(action: Action) -> str:
    """An action is news again when its outcome is lost, when it asks again, or asks other approvers."""
    approvers = json.dumps(action.decision and action.decision.approvers)
    key = f"{action.id}/{action.phase}/{hashlib.sha256(approvers.encode()).hexdigest()[:12]}"
    return key if times_asked(action) <= 1 else f"{key}/{times_asked(action)}"


class Notifier:
    def __init__(self, ledger: Ledger, callback: Callable[[Action], Any]) -> None:
        self._ledger, self._store, self._callback = ledger, ledger.store, callback
        self._keys: dict[str, str] | None = None
        """Of each action that waits, by its id."""
        self._told: set[str] | None = None
        self._retries: dict[str, tuple[float, float]] = {}
        """For a call that failed: when to try again, and the pause that led there."""

    def note(self, changes: Changes) -> None:
        keys = (self._keys or {}) | {action.id: _key(action) for action in changes.asked}
        self._keys = {id: key for id, key in keys.items() if id in changes.waiting}

    async def look(self) -> None:
        if self._keys is None:
            return
        actions = dict.fromkeys(self._keys.values())
        self._retries = {key: retry for key, retry in self._retries.items() if key in actions}
        resting = {key for key, (due, _) in self._retries.items() if due > time.monotonic()}
        if actions.keys() - resting == self._told:
            return
        with contextlib.suppress(LeaseHeldError):
            async with self._store.lease(SPACE):
                told = {record.key for record in await self._store.records(SPACE)}
                for key in actions:
                    if key not in told and key not in resting and await self._tell(key):
                        told.add(key)
                for key in told - actions.keys():
                    if not await self._still_waiting(key):
                        await self._store.delete(SPACE, key)
                        told.remove(key)
                self._told = told

    async def _still_waiting(self, key: str) -> Action | None:
        # The list was read before the lease was taken, so another inbox may know better.
        await anyio.lowlevel.checkpoint()
        action = await self._ledger.find(key.partition("/")[0])
        return action if action and action.phase in WAITING and _key(action) == key else None

    async def _tell(self, key: str) -> bool:
        if not (action := await self._still_waiting(key)):
            return False
        # An inbox that is told to stop first notes what it has sent, or the next one would send it again.
        with anyio.CancelScope(shield=True):
            try:
                with anyio.fail_after(TIMEOUT_SECONDS):
                    await invoke(self._callback, action)
            except Exception as error:
                pause = min(2 * self._retries.get(key, (0, 0.5))[1], MAX_RETRY_SECONDS)
                self._retries[key] = (time.monotonic() + pause, pause)
                log.warning("on_pending failed for %s, and will be retried. %s", action.id, cause_of(error))
                return False
            await self._store.put(SPACE, key, {}, expected_version=None, user_id=action.user_id)
        return True
