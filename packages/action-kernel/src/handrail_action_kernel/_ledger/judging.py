"""Asking a gate about an action, with the memory and the budgets that its policies need."""

from __future__ import annotations

from contextlib import suppress

from .._actions import events as on
from .._actions.decision import Decision
from .._actions.history import History
from .._base.errors import ActionNotFoundError
from .._gate.asking import ask_gate
from .._gate.facts import Facts
from .._gate.protocol import Gate
from .._gate.tracker import Tracker
from .._store.errors import DamagedError
from .._store.transaction import Reader
from .histories import Histories
from .tracking import abandoned


async def judge(
    histories: Histories,
    gate: Gate | None,
    tracker: Tracker | None,
    history: History,
    facts: Facts,
    timeout: float,
) -> Decision:
    """The gate's decision, with the facts that it read. Nothing about this action is written."""
    action = history.snapshot()
    needs = tracker.needs(history.declaration.name) if tracker else None
    if not (tracker and needs and (needs.memory or needs.budgets)):
        return await ask_gate(gate, history, action, facts, timeout)
    was_claimed = history.last(on.Claimed) is not None

    def gather(reader: Reader) -> Facts:
        return tracker.gather(reader, action, facts, was_claimed=was_claimed)

    def look(reader: Reader) -> tuple[list[str], Facts]:
        return abandoned(reader, needs.fed_by) if needs.fed_by else [], gather(reader)

    dead, known = await histories.store.view(look)
    if dead:
        for id in dead:
            with suppress(ActionNotFoundError, DamagedError):
                await histories.get(id)  # This records that its result is lost.
        known = await histories.store.view(gather)
    return tracker.with_facts(await ask_gate(gate, history, action, known, timeout), action, known)
