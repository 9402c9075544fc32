"""Defaults that are made anew for each call, such as an id or the time. They must not hide a repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._actions.events import Inputs
from .._base.json import canonical, dumps, parse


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


def carried_over(old: Inputs, new: Inputs) -> Inputs:
    """``new``, where a value that was generated for ``old`` and left as it was still counts as generated."""
    generated = set(_left_out(parse(old.text), parse(old.identity))) if old.identity else None
    if not generated:
        return new
    identity = without_fields(parse(new.identity or new.text), lambda *field: canonical(field) in generated)
    return new._replace(identity=dumps(identity))


def without_fields(value: Any, is_dropped: Callable[[str, Any], bool]) -> Any:
    """``value`` without the fields, at any depth, whose name and value ``is_dropped`` picks."""
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if not is_dropped(name, item)}
        return {name: without_fields(item, is_dropped) for name, item in kept.items()}
    return [without_fields(item, is_dropped) for item in value] if isinstance(value, list) else value


def _left_out(whole: Any, part: Any) -> Iterator[str]:
    """Each field, with its value, that ``part`` lacks."""
    if isinstance(whole, dict) and isinstance(part, dict):
        for name, item in whole.items():
            yield from _left_out(item, part[name]) if name in part else [canonical([name, item])]
    elif isinstance(whole, list) and isinstance(part, list):
        for pair in zip(whole, part, strict=False):
            yield from _left_out(*pair)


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
