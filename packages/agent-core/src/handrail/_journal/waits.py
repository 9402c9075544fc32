"""What a run waits for, read from the ledger."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from handrail._journal.journal import read_state
from handrail._journal.state import RunState
from handrail_action_kernel import Action, ActionKernel, ActionNotFoundError

Kind = Literal["approval", "unknown", "sign_in", "suspended"]

_NEXT = {
    "approval": "approve or deny it",
    "unknown": "find out whether it happened, and settle it",
    "sign_in": "send the user to its url",
    "suspended": "give the tool what it needs",
}


@dataclass(frozen=True, kw_only=True)
class Pending:
    """One thing that a run waits for. ``id`` is the action's, for ``approve``, ``deny`` or ``settle``."""

    id: str
    kind: Kind
    tool: str
    inputs: Any
    """With secrets redacted."""
    reason: str
    rule: str | None
    run_id: str
    """The run that made the call, which may be a sub-agent's."""
    agents: tuple[str, ...]
    expires_at: datetime | None = None
    url: str | None = None
    """Where the user signs in."""

    def to_json(self) -> dict[str, Any]:
        expires_at = self.expires_at and self.expires_at.isoformat()
        return {**dataclasses.asdict(self), "agents": list(self.agents), "expires_at": expires_at}


def describe(pending: list[Pending]) -> str:
    return "; ".join(f"{item.tool} ({item.id}, {item.kind}: {_NEXT[item.kind]})" for item in pending)


async def current_action(ledger: ActionKernel, action_id: str) -> Action | None:
    """Return the action that stands for a call now: an approver's edit replaces it with another."""
    try:
        action = await ledger.get(action_id)
        while action.replaced_by:
            action = await ledger.get(action.replaced_by)
    except ActionNotFoundError:
        return None
    return action


async def pending_of(ledger: ActionKernel, state: RunState) -> list[Pending]:
    """Return what a run and the runs below it wait for, in the model's order."""
    found = []
    for call in state.open_calls.values():
        found += await _behind(ledger, state.id, call.action_id)
    return found


async def _behind(ledger: ActionKernel, run_id: str, action_id: str) -> list[Pending]:
    action = await current_action(ledger, action_id)
    if action is None:
        return []
    details = action.suspended
    kind: Kind
    if action.phase == "pending_approval":
        kind = "approval"
    elif action.phase == "unknown":
        kind = "unknown"
    elif action.phase != "approved" or details is None:
        return []
    elif details.get("kind") == "run":
        return await pending_of(ledger, await read_state(ledger.store, details["run_id"]))
    elif details.get("kind") == "actions":
        return [item for nested in details["ids"] for item in await _behind(ledger, run_id, nested)]
    else:
        kind = "sign_in" if details.get("kind") == "sign_in" else "suspended"
    return [
        Pending(
            id=action.id,
            kind=kind,
            tool=action.tool,
            inputs=action.shown_inputs,
            reason=action.reason or "",
            rule=action.decision.rule if action.decision else None,
            run_id=run_id,
            agents=tuple(action.agents),
            expires_at=action.expires_at,
            url=details.get("url") if details and kind == "sign_in" else None,
        )
    ]
