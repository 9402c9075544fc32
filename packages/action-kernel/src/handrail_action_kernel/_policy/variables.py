"""What a condition can see of a call, as values that CEL reads faithfully."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .reads import Path, Reads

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
    "version": None,
    "undoable": False,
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
_LARGEST = 1e300  # So far below the largest float that no sum overflows.
MISSING: Any = object()


class Unjudged(ValueError):
    """An expression has no value for this call. The message holds nothing from the call."""


def of_call(action: Any, reads: Reads) -> dict[str, Any]:
    """The call's variables that an expression reads."""
    found: dict[str, Any] = {}
    for root in reads.roots:
        if root in ("inputs", "context"):
            found[root] = named_fields(getattr(action, root), root, reads)
        elif root in ("user_id", "session_id", "agents"):
            found[root] = plain(getattr(action, root))
        elif root == "tool":
            found["tool"] = plain(action.tool)
            found |= {f"tool.{key}": plain(getattr(action.declaration, key)) for key in TOOL}
        elif root == "contract":
            found |= {f"contract.{key}": plain(getattr(action.contract, key)) for key in CONTRACT}
    return found


def named_fields(value: Any, root: str, reads: Reads) -> Any:
    """A variable with only the fields that are read, so that a large file is not copied."""
    fields = reads.fields[root]
    if fields is None or not isinstance(value, dict):
        return plain(value, reads.optional)
    found = {}
    for key in fields:
        item = value.get(key)
        if item is not None:
            found[key] = plain(item, reads.optional)
        elif key in value and key not in reads.optional:
            found[key] = None
    return found


def follow(value: Any, fields: Path) -> Any:
    """What lies at the end of a path of fields, or ``MISSING``."""
    for field in fields:
        if not isinstance(value, dict) or field not in value:
            return MISSING
        value = value[field]
    return value


def plain(value: Any, optional: Collection[str] = ()) -> Any:
    """The value for the engine. A field in ``optional`` counts as absent when it is null."""
    if isinstance(value, str):
        # The engine stops reading at a NUL, so it would judge less than the tool gets.
        if "\0" in value or (not value.isascii() and _UNREADABLE.search(value)):
            raise Unjudged("a value holds a NUL or half a surrogate pair")
        return value
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else finite(float(value))
    if value is None:
        return None
    if isinstance(value, dict | Mapping):
        return {
            plain(key): plain(item, optional)
            for key, item in value.items()
            if item is not None or key not in optional
        }
    if isinstance(value, list | tuple | frozenset | set):
        return [plain(item, optional) for item in value]
    return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}


def finite(value: Any) -> Any:
    """The value, unless it is NaN, infinite or over 1e300, which would pass for being under a limit."""
    if isinstance(value, float) and not abs(value) <= _LARGEST:
        raise Unjudged("a number is NaN or infinite, which no limit can judge")
    return value
