"""The actions that need a person, read once for all the pages and watchers of one inbox."""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable

import anyio

from handrail._web.callbacks import cause_of
from handrail_action_kernel import Action, ActionKernel

PHASES = ("pending_approval", "unknown")
POLL_SECONDS = 1.0
_REST = 5  # A long queue is read less often, so that reading it takes a small share of the time.

log = logging.getLogger("handrail")


def may_decide(person: str, action: Action) -> bool:
    """Whether to offer the buttons. The kernel has the last word."""
    return not action.decision or action.decision.approvers is None or person in action.decision.approvers


class Waiting:
    def __init__(self, kernel: ActionKernel) -> None:
        self._kernel = kernel
        self._actions: list[Action] = []
        self._read_at = self._good_until = 0.0

    async def now(self) -> list[Action]:
        """Return the actions, oldest first."""
        began = time.monotonic()
        actions = await self._kernel.pending()
        if began >= self._read_at:
            self._actions, self._read_at = actions, began
            self._good_until = began + max(POLL_SECONDS, _REST * (time.monotonic() - began))
        return actions

    async def lately(self) -> list[Action]:
        """Return the actions as they were a moment ago."""
        return self._actions if time.monotonic() < self._good_until else await self.now()

    async def watch(self, look: Callable[[list[Action]], Awaitable[None]]) -> None:
        """Show ``look`` the actions again and again. An outage is logged once, and outlasted."""
        failing = False
        while True:
            try:
                await look(await self.lately())
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("The inbox cannot watch its store, and keeps trying. %s", cause_of(error))
                failing = True
            await anyio.sleep(POLL_SECONDS)
