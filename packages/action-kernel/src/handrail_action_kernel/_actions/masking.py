"""Finding the secrets among a call's inputs, by what their schema marks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._base.json import canonical
from .._base.patterns import matches
from .._base.redaction import REDACTED
from .references import NOWHERE, resolve


def marks_secrets(schema: Any) -> bool:
    """Whether any part of a JSON Schema is marked secret."""
    if isinstance(schema, Mapping):
        return _is_secret(schema) or any(map(marks_secrets, schema.values()))
    return isinstance(schema, list | tuple) and any(map(marks_secrets, schema))


def mask(value: Any, schema: Mapping[str, Any]) -> Any:
    """``value`` without what the schema marks. Where it does not fit, the strays are hidden too."""
    return _mask(value, [schema], schema)


def mask_all(value: Any) -> Any:
    """``value`` with only the names of its inputs left."""
    return dict.fromkeys(value, REDACTED) if isinstance(value, dict) else REDACTED


def mask_equal(value: Any, secrets: list[Any]) -> Any:
    """``value`` without the parts that equal one of ``secrets``."""
    plain = {secret for secret in secrets if not isinstance(secret, dict | list)}
    nested = {canonical(secret) for secret in secrets if isinstance(secret, dict | list)}

    def hide(item: Any) -> Any:
        if not isinstance(item, dict | list):
            return REDACTED if item in plain else item
        if nested and canonical(item) in nested:
            return REDACTED
        if isinstance(item, dict):
            return {key: hide(inner) for key, inner in item.items()}
        return [hide(inner) for inner in item]

    return hide(value)


def _is_secret(schema: Mapping[str, Any]) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


def _mask(value: Any, schemas: list[Any], root: Mapping[str, Any]) -> Any:
    applying = _expand(schemas, root)
    if value is None or not applying:
        return value
    if any(map(_is_secret, applying)):
        return REDACTED
    if isinstance(value, dict) and not _only(applying, "array"):
        # A misspelt name must not put a password on show.
        guarded = any(
            _is_secret(inner)
            for schema in applying
            if schema.get("additionalProperties") is False
            for inner in _expand(list(schema.get("properties", {}).values()), root)
        )
        return {
            key: _mask(item, inner, root)
            if any(inner := _for_key(applying, key)) or not guarded
            else REDACTED
            for key, item in value.items()
        }
    if isinstance(value, list) and not _only(applying, "object"):
        return [_mask(item, _for_index(applying, index), root) for index, item in enumerate(value)]
    # Such as an object that a model sent as JSON text.
    misshapen = _only(applying, "object", "array") and _reaches_secret(applying, root)
    return REDACTED if misshapen else value


def _only(schemas: list[Any], *types: str) -> bool:
    named = [s["type"] for s in schemas if "type" in s and s["type"] != "null"]
    return bool(named) and all(name in types for name in named)


def _reaches_secret(schemas: list[Any], root: Mapping[str, Any]) -> bool:
    return marks_secrets(schemas) or ('"$ref"' in json.dumps(schemas) and marks_secrets(root))


def _expand(schemas: list[Any], root: Mapping[str, Any]) -> list[Any]:
    """The schemas, and all that they pull in for the same value."""
    found: dict[int, Any] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, Mapping) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [schema.get("if"), schema.get("then"), schema.get("else")]
            waiting += [*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
            waiting += schema.get("dependentSchemas", {}).values()
            waiting += [_follow(schema[word], root) for word in ("$ref", "$dynamicRef") if word in schema]
    return list(found.values())


def _follow(reference: str, root: Mapping[str, Any]) -> Any:
    target = resolve(reference, root)
    return {"writeOnly": True} if target is NOWHERE else target  # What cannot be followed may be secret.


def _for_key(schemas: list[Any], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        own = [
            inner for pattern, inner in schema.get("patternProperties", {}).items() if matches(pattern, key)
        ]
        if key in schema.get("properties", {}):
            own.append(schema["properties"][key] or True)
        found += own or [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]
    return found


def _for_index(schemas: list[Any], index: int) -> list[Any]:
    found = []
    for schema in schemas:
        first, rest = schema.get("prefixItems", ()), schema.get("items", schema.get("unevaluatedItems"))
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems")
        found += [first[index] if index < len(first) else rest, schema.get("contains")]
    return found
