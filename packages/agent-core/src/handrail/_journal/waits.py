"""What a run waits for, read from the ledger."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal

from handrail._journal.reading import find_state
from handrail._journal.state import RunState
from handrail_action_kernel import Action, Ledger, ToolSuspended

ANSWERS = "run-answer"
"""The record space of the answers to questions, by the question's id."""
Kind = Literal["approval", "unknown", "question", "sign_in", "suspended"]

_NEXT = {
    "approval": "approve or deny it",
    "unknown": "find out whether it happened, and settle it",
    "question": "answer it",
    "sign_in": "send the user to its url",
    "suspended": "give the tool what it needs",
}


@dataclass(frozen=True)
class ForRun:
    """A call waits for the sub-agent that it began."""

    kind: ClassVar[str] = "run"
    run_id: str


@dataclass(frozen=True)
class ForActions:
    """A call waits for calls that it made."""

    kind: ClassVar[str] = "actions"
    ids: list[str]


@dataclass(frozen=True)
class ForAnswer:
    """A call waits for its user to answer a question."""

    kind: ClassVar[str] = "question"
    id: str
    question: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ForSignIn:
    kind: ClassVar[str] = "sign_in"
    url: str | None


Wait = ForRun | ForActions | ForAnswer | ForSignIn
_WAITS: dict[str, type[Wait]] = {each.kind: each for each in (ForRun, ForActions, ForAnswer, ForSignIn)}


def suspension(reason: str, wait: Wait) -> ToolSuspended:
    """Return the exception with which a tool has its wait stored."""
    return ToolSuspended(reason, {"kind": wait.kind, **vars(wait)})


def wait_of(action: Action) -> Wait | None:
    """Return what a suspended action waits for. A tool may also give details of its own, which are none."""
    details = action.suspended or {}
    try:
        wait = _WAITS[details["kind"]]
        return wait(**{field.name: details[field.name] for field in dataclasses.fields(wait)})
    except (KeyError, TypeError):
        return None


@dataclass(frozen=True, kw_only=True)
class Pending:
    """One thing that a run waits for. ``id`` is for ``approve``, ``deny``, ``settle`` or ``answer``."""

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
    question: str | None = None
    schema: dict[str, Any] | None = None
    """The JSON Schema that the answer must fit."""

    @property
    def action_id(self) -> str:
        """The call that waits. It is ``id``, but for a question, of which one call may ask several."""
        return action_behind(self.id)

    def to_json(self) -> dict[str, Any]:
        """Return the item as JSON, with secret inputs redacted."""
        expires_at = self.expires_at and self.expires_at.isoformat()
        return {**dataclasses.asdict(self), "agents": list(self.agents), "expires_at": expires_at}


def action_behind(pending_id: str) -> str:
    return pending_id.partition("-")[0]


def describe(pending: list[Pending]) -> str:
    return "; ".join(f"{item.tool} ({item.id}, {item.kind}: {_NEXT[item.kind]})" for item in pending)


async def pending_of(ledger: Ledger, state: RunState) -> list[Pending]:
    """Return what a run and the runs below it wait for, in the model's order."""
    found = []
    for call in state.open_calls.values():
        found += await pending_behind(ledger, state.id, call.action_id)
    return found


async def pending_behind(ledger: Ledger, run_id: str, action_id: str) -> list[Pending]:
    """Return what one call waits for."""
    action = await ledger.latest(action_id)
    if action is None:
        return []
    if action.phase == "pending_approval":
        return [_pending(action, run_id, "approval")]
    if action.phase == "unknown":
        return [_pending(action, run_id, "unknown")]
    if action.phase != "approved" or action.suspended is None:
        return []
    match wait_of(action):
        case ForRun(child_id):
            child = await find_state(ledger.store, child_id)
            return await pending_of(ledger, child) if child else []
        case ForActions(ids):
            return [item for inner in ids for item in await pending_behind(ledger, run_id, inner)]
        case ForAnswer(id, question, schema):
            if await ledger.store.get(ANSWERS, id):
                return []
            item, shown = _pending(action, run_id, "question"), action.redact(question)
            return [dataclasses.replace(item, id=id, question=shown, schema=schema)]
        case ForSignIn(url):
            return [dataclasses.replace(_pending(action, run_id, "sign_in"), url=url)]
    return [_pending(action, run_id, "suspended")]


def _pending(action: Action, run_id: str, kind: Kind) -> Pending:
    return Pending(
        id=action.id,
        kind=kind,
        tool=action.tool,
        inputs=action.shown_inputs,
        reason=action.reason or "",
        rule=action.decision.rule if action.decision else None,
        run_id=run_id,
        agents=tuple(action.agents),
        expires_at=action.expires_at,
    )
