"""One timeline of a run: its own events, its sub-agents' and the ledger's."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail._run.events import root_of
from handrail._run.journal import descendants, read_events
from handrail._views.events import shown
from handrail_action_kernel import Action, ActionKernel, Store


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
    found = await ActionKernel(None, store=store).actions(labels={"root_run_id": root_of(run_id)}, limit=None)
    return [action for action in reversed(found) if f"{action.labels['run_id']}.".startswith(f"{run_id}.")]


async def audit_of(store: Store, run_id: str) -> list[AuditEntry]:
    ledger = ActionKernel(None, store=store)
    entries = []
    chains: dict[str, tuple[str, ...]] = {}
    for each in (run_id, *await descendants(store, run_id)):
        for event in await read_events(store, each, missing_ok=each != run_id):
            if event.seq == 1:
                chains[each] = (*chains.get(each.rpartition(".")[0], ()), event.data["agent"])
            details = (await shown(ledger, each, event)).details
            entries.append(
                AuditEntry(
                    timestamp=event.at, type=event.type, details=details, run_id=each, agents=chains[each]
                )
            )
    for action in await actions_of(store, run_id):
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
