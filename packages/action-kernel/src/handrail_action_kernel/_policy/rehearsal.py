"""Calls decided in order against a store of their own, with no tool: for examples and for replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._actions.decision import Decision
from .._gate import budgets, memory
from .._gate.facts import Facts
from .._gate.tracked import Note, Tracked, has_session
from .._gate.tracker import Tracker, covering

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._store.store import Store


class Rehearsal:
    """Keeps memory and budgets as a kernel would, for a gate that answers with ``decide``."""

    def __init__(self, decide: Callable[[Action, Facts], Decision], rulebooks: Sequence[Tracked]) -> None:
        self._decide = decide
        self._tracker = Tracker(rulebooks)

    @cached_property
    def _store(self) -> Store:
        from .._store.store import Store

        return Store()

    def decide(self, call: Action, now: datetime, said: Sequence[str]) -> Decision:
        """The decision after the calls so far."""
        facts = Facts(now=now, said=said)
        needs = self._tracker.needs(call.tool)
        if not (needs.memory or needs.budgets):
            return self._decide(call, facts)
        known = self._store.view_sync(lambda reader: self._tracker.gather(reader, call, facts))
        return self._tracker.with_facts(self._decide(call, known), call, known)

    def approve(self, call: Action, decision: Decision, now: datetime, people: str) -> None:
        """People have said yes to ``decision``."""
        if has_session(call):
            self._write(call, covering(decision, call, people), now)

    def charge(self, call: Action, decision: Decision, now: datetime) -> None:
        """The call starts, whatever is left by now."""
        owed = [budgets.let_through(balance) for balance in decision.budgets]
        if owed:
            self._store.transact_sync(
                lambda tx: budgets.charge(tx, owed, now, action_id=call.id, user_id=call.user_id)
            )

    def give_back(self, call: Action) -> None:
        """The call has surely failed."""
        if self._tracker.needs(call.tool).budgets:
            self._store.transact_sync(lambda tx: budgets.give_back(tx, call.id))

    def remember(self, call: Action, now: datetime, result: Any = None, *, has_result: bool) -> None:
        """The call has returned, or its result is lost."""
        self._write(call, self._tracker.notes(call, now, result, has_result=has_result), now)

    def clear_marks(self, call: Action, now: datetime) -> None:
        """A call whose result was lost has returned after all, or never happened."""
        if notes := self._tracker.notes(call, now, has_result=False):
            self._store.transact_sync(lambda tx: memory.clear_marks(tx, notes, call.id))

    def _write(self, call: Action, notes: list[Note], now: datetime) -> None:
        if notes:
            whose: dict[str, Any] = {"action_id": call.id, "user_id": call.user_id, "secrets": call.secrets}
            self._store.transact_sync(lambda tx: memory.remember(tx, notes, now, **whose))
