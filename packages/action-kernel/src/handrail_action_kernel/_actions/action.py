"""An action as callers and gates see it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from .._base.json import dumps
from .contract import ActionContract
from .decision import Decision
from .phases import Phase
from .secrets import scrub

if TYPE_CHECKING:
    from .history import Entry


def action_id(key: str | None, user_id: str | None = None) -> str:
    """The id of the action that ``key`` names for this user. With no key, a new id."""
    if key is None:
        return os.urandom(12).hex()
    return sha256(dumps([user_id, key]).encode()).hexdigest()[:24]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What the tool declared when the action was proposed."""

    name: str
    sandbox: str = "controlled-shell"
    effects: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    reversibility: str = "irreversible"
    required_trust_level: int = 3
    idempotent: bool = False
    isolate: bool = False
    undeclared: bool = True
    hints: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: str = ""

    def to_json(self) -> dict[str, Any]:
        """The declaration as JSON."""
        return {**vars(self), "effects": list(self.effects), "permissions": list(self.permissions)}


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
    decision: Decision | None = field(default=None, repr=False)
    """The gate's last."""
    approver_id: str | None = None
    expires_at: datetime | None = field(default=None, repr=False)
    observation: Observation | None = field(default=None, repr=False)
    suspended: Mapping[str, Any] | None = field(default=None, repr=False)
    """What the tool said that it waits for."""
    replaces: str | None = field(default=None, repr=False)
    replaced_by: str | None = field(default=None, repr=False)

    _entries: tuple[Entry, ...] = field(default=(), repr=False, compare=False)
    """Its whole history, of which the first ``_saved`` are in the ledger."""
    _identity: tuple[str, str | None] = field(default=("", None), repr=False, compare=False)
    _saved: int = field(default=0, repr=False, compare=False)
    _text: str = field(default="", repr=False, compare=False)
    """The inputs, where nobody can change them."""
    _secrets: tuple[str, ...] = field(default=(), repr=False, compare=False)
    _person: str | None = field(default=None, repr=False, compare=False)
    """Who approved it, if a person did."""
    _claim: str | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """The action as JSON, with secrets redacted."""
        plain = ("id", "tool", "phase", "reason", "proposed_by", "user_id", "key", "approver_id")
        seen = self.observation
        contract = self.contract.to_json()
        return {
            **{name: getattr(self, name) for name in (*plain, "intent", "replaces", "replaced_by")},
            "inputs": self.shown_inputs,
            "agents": list(self.agents),
            "labels": dict(self.labels),
            "contract": contract | {"preconditions": shown_preconditions(contract, self._secrets)},
            "declaration": self.declaration.to_json(),
            "decision": self.decision and _decision_json(self.decision),
            "created_at": self.created_at.isoformat(),
            "expires_at": self.expires_at and self.expires_at.isoformat(),
            "suspended": scrub(self.suspended, self._secrets),
            "observation": seen
            and {**vars(seen), "payload": scrub(seen.payload, self._secrets), "at": seen.at.isoformat()},
        }


def shown_preconditions(contract: Mapping[str, Any], secrets: tuple[str, ...]) -> list[dict[str, Any]]:
    """A contract's preconditions, which a tool may have made from secret inputs, without those."""
    return [
        item | {name: scrub(item[name], secrets) for name in ("parameters", "expected_at_approval")}
        for item in contract["preconditions"]
    ]


def _decision_json(decision: Decision) -> dict[str, Any]:
    return asdict(decision) | {"approvers": None if decision.approvers is None else list(decision.approvers)}
