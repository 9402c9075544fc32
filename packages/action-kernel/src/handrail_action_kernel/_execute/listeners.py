"""Telling the caller's listeners of what is already in the ledger."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from .._actions.action import Action, Observation
from .._actions.history import History
from .._actions.phases import NEED_A_PERSON
from .._gate.callbacks import notify


@dataclass
class Listeners:
    """Each hears of an action in turn, and one that fails stops no other."""

    sinks: Sequence[Callable[[Observation], Any]]
    on_pending: Sequence[Callable[[Action], Any]]
    timeout: float

    async def announce(self, history: History) -> None:
        """Tell those who listen for the phase that the action has just reached."""
        if history.phase in NEED_A_PERSON:
            for listener in self.on_pending:
                await notify("on_pending", listener, history.snapshot(), history, self.timeout)
        elif history.phase == "completed":
            for sink in self.sinks:
                action = history.snapshot()
                if action.has_result and action.observation:
                    observation = deepcopy(action.observation)
                    await notify("The observation sink", sink, observation, history, self.timeout)
