"""Words a failed keyword so that a model can mend its answer. The payload's values are never quoted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from ._errors import Problem
from ._json import Json, dump
from ._keywords import type_of

if TYPE_CHECKING:
    from jsonschema import ValidationError

_LONGEST = 600
_TYPE_NAMES = {"null": "null", "array": "an array", "integer": "an integer", "object": "an object"}
_RULES = {
    "const": "must be {rule}",
    "enum": "must be one of {rule}",
    "minimum": "must be at least {rule}",
    "maximum": "must be at most {rule}",
    "exclusiveMinimum": "must be greater than {rule}",
    "exclusiveMaximum": "must be less than {rule}",
    "multipleOf": "must be a multiple of {rule}",
    "minLength": "must have at least {rule} characters, and has {size}",
    "maxLength": "must have at most {rule} characters, and has {size}",
    "minItems": "must have at least {rule} items, and has {size}",
    "maxItems": "must have at most {rule} items, and has {size}",
    "minProperties": "must have at least {rule} keys, and has {size}",
    "maxProperties": "must have at most {rule} keys, and has {size}",
    "pattern": "must match the pattern {rule}",
    "uniqueItems": "must not repeat an item",
    "contains": "must have an item that fits {rule}",
    "minContains": "must have at least {rule} items that fit 'contains'",
    "maxContains": "must have at most {rule} items that fit 'contains'",
    "not": "must not fit {rule}",
    "unevaluatedItems": "has more items than the schema allows",
}


def word(error: ValidationError) -> Iterator[Problem]:
    """The problems behind one of jsonschema's errors."""
    path, keyword = tuple(error.path), str(error.validator)
    value: Any = error.instance
    schema: Any = error.schema
    if keyword == "additionalProperties":
        yield from (Problem((*path, key), message) for key, message in _unknown_keys(value, schema))
    elif keyword in _RULES:
        size = len(value) if isinstance(value, str | list | dict) else 0
        yield Problem(path, _RULES[keyword].format(rule=show(error.validator_value), size=size))
    else:
        yield Problem(path, error.message[:_LONGEST])


def wrong_type(types: list[str], value: Any) -> str:
    """Says which types are wanted, and which came."""
    wanted = " or ".join(_TYPE_NAMES.get(name, f"a {name}") for name in dict.fromkeys(types))
    found = type_of(value)
    return f"must be {wanted}, not {_TYPE_NAMES.get(found, f'a {found}')}"


def missing(schema: Any) -> str:
    """Says that a key is missing, and what goes under it."""
    hints = {
        key: schema[key] for key in ("type", "enum", "const") if isinstance(schema, dict) and key in schema
    }
    return f"is required but missing. Add it{f', as {show(hints)}' if hints else ''}"


def show(rule: Any) -> str:
    """A part of the schema as JSON, cut short if it is long."""
    text = dump(rule)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."


def _unknown_keys(value: Json, schema: Json) -> Iterator[tuple[str, str]]:
    declared, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    unused = [name for name in declared if name not in value]
    allowed = f". The keys are {show([*declared])}" if declared else ""
    if patterns:
        allowed += f". A key may match one of {show([*patterns])}"
    for key in value:
        if key not in declared and not any(re.search(pattern, key) for pattern in patterns):
            close = get_close_matches(key, unused, n=1)
            advice = f"Did you mean {dump(close[0])}?" if close else f"Remove it{allowed}"
            yield key, f"is not an allowed key. {advice}"
