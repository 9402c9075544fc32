"""An action as callers and gates see it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from .._base.json import dumps
from .contract import ActionContract
from .decision import Decision
from .declaration import Declaration
from .events import ActionEvent
from .phases import Phase
from .secrets import redact


def action_id(key: str | None, user_id: str | None = None) -> str:
    """The id of the action that ``key`` names for this user. With no key, a new id."""
    if key is None:
        return os.urandom(12).hex()
    return sha256(dumps([user_id, key]).encode()).hexdigest()[:24]


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What a tool returned, as JSON that fits its output schema."""

    action_id: str
    tool: str
    payload: Any = field(repr=False)
    schema_key: str | None
    sandbox: str
    enforcement: str
    """``"enforced"`` on the whole tool, on the ``"commands"`` that it started, or only ``"declared"``."""
    at: datetime


class Signature(NamedTuple):
    """One person's yes, and the groups that they were in."""

    by: str
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Action:
    """One tool call, as the ledger had it at one moment. Changing this copy changes nothing there."""

    id: str
    tool: str
    phase: Phase
    reason: str = ""
    """Why it is in this phase, in words that a person or a model can act on."""
    inputs: Any = field(repr=False)
    """What the tool gets, as JSON. It is a mapping, unless the action was rejected because it is not."""
    shown_inputs: Any
    """The inputs with secrets redacted."""
    intent: str = field(repr=False)
    contract: ActionContract = field(repr=False)
    declaration: Declaration = field(repr=False)
    proposed_by: str
    user_id: str | None
    key: str | None = field(repr=False)
    agents: tuple[str, ...] = field(repr=False)
    labels: Mapping[str, str] = field(repr=False)
    created_at: datetime = field(repr=False)
    session_id: str | None = field(default=None, repr=False)
    run_id: str | None = field(default=None, repr=False)
    """The root run, or the host's run or thread, that made the call."""
    context: Mapping[str, Any] = field(default_factory=dict, repr=False)

    decision: Decision | None = field(default=None, repr=False)
    """The gate's latest decision on it."""
    approver_id: str | None = None
    signatures: tuple[Signature, ...] = field(default=(), repr=False)
    """Everyone who has said yes, from the editor on."""
    expires_at: datetime | None = field(default=None, repr=False)

    observation: Observation | None = field(default=None, repr=False)
    has_result: bool = field(default=False, repr=False)
    """Whether the observation holds what the tool returned. A settled action's result is lost."""
    partial: bool = field(default=False, repr=False)
    """Whether it failed in a way that leaves open that part of it happened."""
    settled_by: str | None = field(default=None, repr=False)
    suspended: Mapping[str, Any] | None = field(default=None, repr=False)
    """What the tool said that it waits for."""

    parent: str | None = field(default=None, repr=False)
    """The action from inside which this call was made."""
    replaces: str | None = field(default=None, repr=False)
    """The action that an approver edited into this one."""
    retries: str | None = field(default=None, repr=False)
    """The failed action of which this is a new try."""
    replaced_by: str | None = field(default=None, repr=False)
    """The edit or the new try that has taken its place."""
    repeats: tuple[str, ...] = field(default=(), repr=False)
    """Earlier, equal calls that may have had their effect, and because of which it asked."""
    undoes: str | None = field(default=None, repr=False)
    undone_by: str | None = field(default=None, repr=False)
    """The latest action that was proposed to undo it. Its phase says whether it did."""

    secrets: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The text of each secret input."""
    events: tuple[ActionEvent, ...] = field(default=(), repr=False, compare=False)

    def redact(self, value: Any) -> Any:
        """A JSON value without this action's secrets."""
        return redact(value, self.secrets)

    def to_json(self) -> dict[str, Any]:
        """The action as JSON, with secrets redacted."""
        data = {name: getattr(self, name) for name in _PLAIN}
        data |= {name: self.redact(getattr(self, name)) for name in ("key", "labels", "context", "suspended")}
        seen = self.observation
        return data | {
            "inputs": self.shown_inputs,
            "agents": list(self.agents),
            "repeats": list(self.repeats),
            "signatures": [signature.by for signature in self.signatures],
            "contract": shown_contract(self.contract, self.secrets),
            "declaration": self.declaration.to_json(),
            "decision": self.decision and shown_decision(self.decision.to_json(), self.secrets),
            "created_at": self.created_at.isoformat(),
            "expires_at": self.expires_at and self.expires_at.isoformat(),
            "observation": seen
            and {**vars(seen), "payload": self.redact(seen.payload), "at": seen.at.isoformat()},
        }


_PLAIN = (
    *("id", "tool", "phase", "reason", "intent", "proposed_by", "user_id", "session_id", "run_id"),
    *("approver_id", "has_result", "partial", "settled_by"),
    *("parent", "replaces", "retries", "replaced_by", "undoes", "undone_by"),
)


def shown_contract(contract: ActionContract, secrets: tuple[str, ...]) -> dict[str, Any]:
    """A contract as JSON, without the secrets that a tool may have put in its preconditions."""
    terms = contract.to_json()
    for item in terms["preconditions"]:
        for name in ("parameters", "expected_at_approval"):
            item[name] = redact(item[name], secrets)
    return terms


def shown_decision(data: dict[str, Any], secrets: tuple[str, ...]) -> dict[str, Any]:
    """A decision as JSON, without the secrets that a gate may have quoted."""
    if not secrets:
        return data
    return {name: value if name == "verdict" else redact(value, secrets) for name, value in data.items()}
