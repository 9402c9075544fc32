"""One timeline of a run: its own events, its sub-agents' and the ledger's."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail._journal.events import call_key, inner_key
from handrail._journal.journal import descendants, read_events
from handrail._views.events import shown
from handrail_action_kernel import Action, ActionKernel, ActionNotFoundError, Event, Store, action_id


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One event of a run or of one of its actions. Secret inputs are redacted."""

    timestamp: datetime
    type: str
    """A run event's type, or ``action_`` and the ledger's."""
    details: dict[str, Any]
    run_id: str
    agents: tuple[str, ...]
    """The chain of agents down to the one that this happened in."""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "timestamp": self.timestamp.isoformat(), "agents": list(self.agents)}


async def actions_of(store: Store, run_id: str) -> list[Action]:
    """Return the actions of a run and of those below it, oldest first."""
    ledger = ActionKernel(None, store=store)
    found = []
    for each in (run_id, *await descendants(store, run_id)):
        found += await _actions_in(ledger, each, await read_events(store, each, missing_ok=True))
    return sorted(found, key=lambda action: action.created_at)


async def _actions_in(ledger: ActionKernel, run_id: str, events: list[Event]) -> list[Action]:
    """Return one run's own actions. They are found by key, since a search by label reads the whole ledger."""
    found = []
    for step, reply in enumerate((event for event in events if event.type == "model_replied"), 1):
        for position in range(len(reply.data["calls"])):
            found += await _of_call(ledger, call_key(run_id, step, position), reply.user_id)
    return found


async def _of_call(ledger: ActionKernel, key: str, user_id: str | None) -> list[Action]:
    """Return the actions of a call, and of the calls made from inside it."""
    found = await _with_edits(ledger, action_id(key, user_id))
    number = 1
    while inner := await _with_edits(ledger, action_id(inner_key(key, number), user_id)):
        found += inner
        number += 1
    return found


async def _with_edits(ledger: ActionKernel, id: str | None) -> list[Action]:
    """Return an action, if it was proposed, and each that an approver's edit put in its place."""
    found = []
    with contextlib.suppress(ActionNotFoundError):
        while id:
            found.append(await ledger.get(id))
            id = found[-1].replaced_by
    return found


async def audit_of(store: Store, run_id: str) -> list[AuditEntry]:
    ledger = ActionKernel(None, store=store)
    entries, actions = [], []
    chains: dict[str, tuple[str, ...]] = {}
    for each in (run_id, *await descendants(store, run_id)):
        events = await read_events(store, each, missing_ok=each != run_id)
        actions += await _actions_in(ledger, each, events)
        for event in events:
            if event.seq == 1:
                chains[each] = (*chains.get(each.rpartition(".")[0], ()), event.data["agent"])
            details = (await shown(ledger, each, event)).details
            entries.append(
                AuditEntry(
                    timestamp=event.at, type=event.type, details=details, run_id=each, agents=chains[each]
                )
            )
    for action in actions:
        each = action.labels["run_id"]
        for event in await ledger.history(action.id):
            details = {**event.data, "action_id": action.id, "tool": action.tool, "by": event.by}
            entries.append(
                AuditEntry(
                    timestamp=event.at,
                    type=f"action_{event.type}",
                    details=details,
                    run_id=each,
                    agents=chains[each],
                )
            )
    return sorted(entries, key=lambda entry: entry.timestamp)
