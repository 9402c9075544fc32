"""Defaults that are made anew for each call, such as an id or the time. They must not hide a repeat."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def generated_names(schema: Any) -> frozenset[str]:
    """The fields, at any depth, that may be left out although the schema has no default to show for them."""
    return frozenset(_names(schema))


def without_generated(given: Any, validated: Any, names: frozenset[str]) -> Any:
    """``validated`` without those of ``names`` that validation filled in. An empty list is no new value."""
    if names and isinstance(given, dict) and isinstance(validated, dict):
        return {
            name: without_generated(given.get(name, {}), item, names)
            for name, item in validated.items()
            if name in given or name not in names or not item
        }
    if names and isinstance(given, list) and isinstance(validated, list) and len(given) == len(validated):
        return [without_generated(*pair, names) for pair in zip(given, validated, strict=True)]
    return validated


def _names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        properties, required = schema.get("properties"), schema.get("required")
        for name, field in properties.items() if isinstance(properties, dict) else ():
            is_required = isinstance(required, list) and name in required
            if isinstance(field, dict) and "default" not in field and not is_required:
                yield name
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _names(part)
