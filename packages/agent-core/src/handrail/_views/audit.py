"""One timeline of a run: its own events, its sub-agents' and the ledger's."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail._journal.reading import actions_of, read_tree, secrets_around
from handrail._journal.sealing import secrets_of
from handrail._journal.sessions import session_secrets
from handrail._run.runs import Runs
from handrail._views.events import Viewer
from handrail_action_kernel import Action
from handrail_action_kernel.internal import redact

_QUOTING = ("inputs", "payload", "reason", "intent", "details")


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
        """Return the entry as JSON, with secret inputs redacted."""
        return {**vars(self), "timestamp": self.timestamp.isoformat(), "agents": list(self.agents)}


async def audit_of(runs: Runs, run_id: str) -> list[AuditEntry]:
    """Return the entries in the order in which the store took them, which no clock can upset."""
    actions = await actions_of(runs.ledger, run_id)
    tree = await read_tree(runs.store, run_id)
    viewer = Viewer(runs, actions)
    viewer.secrets.update(
        secret for stream in tree.values() for event in stream for secret in secrets_of(event)
    )
    viewer.secrets |= await runs.store.view(lambda reader: session_secrets(reader, run_id))
    chains: dict[str, tuple[str, ...]] = {}
    entries: dict[int, AuditEntry] = {}
    for each, stream in tree.items():
        chains[each] = (*chains.get(each.rpartition(".")[0], ()), stream[0].data["agent"])
        for event in stream:
            details = (await viewer.show(each, event)).details
            entries[event.position] = AuditEntry(
                timestamp=event.at, type=event.type, details=details, run_id=each, agents=chains[each]
            )
    for action in actions:
        agents = chains.get(action.labels["run_id"], action.agents)
        entries |= await _entries_of(runs, action, agents, viewer.secrets)
    return [entries[position] for position in sorted(entries)]


async def versions_of(runs: Runs, action_id: str) -> list[Action]:
    """Return an action with those that it was edited from and into, oldest first. An unknown id has none."""
    action = await runs.ledger.find(action_id)
    while action and action.replaces and (earlier := await runs.ledger.find(action.replaces)):
        action = earlier
    return await runs.ledger.versions(action.id) if action else []


async def audit_of_actions(runs: Runs, actions: list[Action]) -> list[AuditEntry]:
    """Return the entries of these actions alone, which need not belong to a run."""
    secrets = await secrets_around(runs.store, actions)
    entries: dict[int, AuditEntry] = {}
    for action in actions:
        entries |= await _entries_of(runs, action, action.agents or (action.proposed_by,), secrets)
    return [entries[position] for position in sorted(entries)]


async def _entries_of(
    runs: Runs, action: Action, agents: tuple[str, ...], secrets: set[str]
) -> dict[int, AuditEntry]:
    entries = {}
    for event in await runs.ledger.history(action.id):
        # One call may quote another's secret, as a sub-agent's task does.
        quoting = {name: redact(event.data[name], secrets) for name in _QUOTING if name in event.data}
        entries[event.position] = AuditEntry(
            timestamp=event.at,
            type=f"action_{event.type}",
            details={**event.data, **quoting, "action_id": action.id, "tool": action.tool, "by": event.by},
            run_id=action.labels.get("run_id", ""),
            agents=agents,
        )
    return entries
