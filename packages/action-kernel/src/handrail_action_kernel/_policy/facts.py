"""What a condition can see of a call, as values that CEL reads faithfully."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

# Each field has the value that it takes for a tool that declares nothing, and so shows its type.
TOOL: dict[str, Any] = {
    "name": "",
    "sandbox": "controlled-shell",
    "effects": ["world_state_change", "external_call"],
    "permissions": [],
    "reversibility": "irreversible",
    "required_trust_level": 3,
    "idempotent": False,
    "isolate": False,
    "undeclared": True,
    "hints": {},
}
CONTRACT: dict[str, Any] = {
    "required_level": 3,
    "blast_radius": "external",
    "reversibility": "irreversible",
    "effects": TOOL["effects"],
    "data_sensitivity": "private",
    "scope": {"level": "session", "identifier": ""},
}

_UNREADABLE = re.compile("[\0\ud800-\udfff]")


def variables(action: Any, roots: frozenset[str], fields: frozenset[str] | None) -> dict[str, Any]:
    """The variables under ``roots``; of ``inputs`` only ``fields``, so that a large file is not copied."""
    found: dict[str, Any] = {}
    if "inputs" in roots:
        inputs = action.inputs
        found["inputs"] = (
            _plain(inputs)
            if fields is None
            else {key: _plain(inputs[key]) for key in fields if key in inputs}
        )
    if "tool" in roots:
        found["tool"] = _plain(action.tool)
        found |= {f"tool.{key}": _plain(getattr(action.declaration, key)) for key in TOOL}
    if "contract" in roots:
        found |= {f"contract.{key}": _plain(getattr(action.contract, key)) for key in CONTRACT}
    if "user_id" in roots:
        found["user_id"] = _plain(action.user_id)
    if "agents" in roots:
        found["agents"] = _plain(action.agents)
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        # The engine stops reading at a NUL, so it would judge less than the tool gets.
        if "\0" in value or (not value.isascii() and _UNREADABLE.search(value)):
            raise ValueError("an input holds a NUL or half a surrogate pair")
        return value
    if isinstance(value, float):
        if math.isnan(value):
            raise ValueError("an input is NaN, which no comparison can judge")
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else float(value)
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset | set):
        return [_plain(item) for item in value]
    return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}
