"""Finds what ``unevaluatedProperties`` and ``unevaluatedItems`` apply to.

jsonschema's own search is quadratic in the keys, and reads patterns with Python's ``re``.
"""

from collections.abc import Iterator
from typing import Any

from .._json import Json
from .patterns import is_declared


def unevaluated_keys(validator: Any, value: Json, schema: Json) -> list[str]:
    """The keys of ``value`` that no other keyword of ``schema`` speaks of."""
    keys = list(value)
    for _, part in _applying(validator, value, schema):
        if "additionalProperties" in part or ("unevaluatedProperties" in part and part is not schema):
            return []
        keys = [key for key in keys if not is_declared(key, part)]
    return keys


def unevaluated_indexes(validator: Any, value: list[Any], schema: Json) -> list[int]:
    """The places in ``value`` that no other keyword of ``schema`` speaks of."""
    indexes = list(range(len(value)))
    for inner, part in _applying(validator, value, schema):
        if "items" in part or ("unevaluatedItems" in part and part is not schema):
            return []
        indexes = [index for index in indexes if index >= len(part.get("prefixItems", ()))]
        if "contains" in part:
            indexes = [index for index in indexes if not _fits(inner, value[index], part["contains"])]
    return indexes


def _applying(validator: Any, value: Any, schema: Any) -> Iterator[tuple[Any, Json]]:
    """``schema`` and its parts that hold for this same value, each with the validator for its references."""
    if isinstance(schema, bool):
        return
    yield validator, schema
    for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
        target = validator._resolver.lookup(schema[keyword])
        inner = validator.evolve(schema=target.contents, _resolver=target.resolver)
        yield from _applying(inner, value, target.contents)
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    parts = [*schema.get("allOf", ()), *(each for each in branches if _fits(validator, value, each))]
    if isinstance(value, dict):
        parts += [part for name, part in schema.get("dependentSchemas", {}).items() if name in value]
    if "if" in schema:
        chosen = ("if", "then") if _fits(validator, value, schema["if"]) else ("else",)
        parts += [schema[keyword] for keyword in chosen if keyword in schema]
    for part in parts:
        yield from _applying(validator, value, part)


def _fits(validator: Any, value: Any, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None
