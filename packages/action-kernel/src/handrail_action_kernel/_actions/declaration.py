"""What a tool says about itself, as the gate reads it and the ledger keeps it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any

from .._base.json import canonical


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What the tool declared when the gate last saw the action."""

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
    version: str | None = None
    undoable: bool = False
    """Whether the tool says how it is undone."""
    input_schema: Mapping[str, Any] | None = field(default=None, repr=False)
    """With it, a process that lacks the tool can check an approver's edit and find its secrets."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Declaration:
        """The declaration that ``data`` describes."""
        lists = {name: tuple(data.get(name, ())) for name in ("effects", "permissions")}
        return cls(**{**data, **lists})

    def to_json(self) -> dict[str, Any]:
        """The declaration as JSON, without its schema."""
        data = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return data | {"effects": list(self.effects), "permissions": list(self.permissions)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The inputs that have a default, by the schema."""
        named = (self.input_schema or {}).get("properties")
        inputs = named.items() if isinstance(named, dict) else ()
        return {
            name: each["default"] for name, each in inputs if isinstance(each, dict) and "default" in each
        }

    @cached_property
    def text(self) -> str:
        """The whole declaration, as the store keeps it once for all its actions."""
        return canonical(self.to_json() | {"input_schema": self.input_schema})


@lru_cache(maxsize=1024)
def parse_declaration(text: str) -> Declaration:
    """The declaration whose ``text`` this is."""
    return Declaration.from_json(json.loads(text))
