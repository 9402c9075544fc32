"""What an approval is bound to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from .._actions.references import HOLD_VALUES, NAME_SCHEMAS
from .._base.json import canonical

_WORDING = frozenset({"description", "title", "examples", "$comment"})


def digest_of(value: Any) -> str:
    """A short digest of a JSON value."""
    return sha256(canonical(value).encode()).hexdigest()[:32]


def fingerprint_of(name: str, schema: Mapping[str, Any], effects: Iterable[str], version: str | None) -> str:
    """A digest of what a call is about. Rewording a tool or its inputs leaves it as it is."""
    return digest_of([name, _unworded(schema), sorted(effects), version])


def _unworded(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_unworded(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    kept = {}
    for word, value in schema.items():
        if word in _WORDING:
            continue
        if word in HOLD_VALUES:
            kept[word] = value
        elif word in NAME_SCHEMAS and isinstance(value, Mapping):
            kept[word] = {name: _unworded(inner) for name, inner in value.items()}
        elif word == "required" and isinstance(value, list):
            kept[word] = sorted(value, key=str)
        else:
            kept[word] = _unworded(value)
    return kept
