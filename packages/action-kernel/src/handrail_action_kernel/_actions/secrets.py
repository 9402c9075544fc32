"""Finding secret inputs, and keeping them out of what people and models read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from .._base.errors import InputError

REDACTED = "[redacted]"
# Below this length a secret is hidden only as a word of its own, or "1" would shred every message.
_SHORT = 6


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
    if value in secrets:
        return REDACTED
    if isinstance(value, dict):
        return {key: mask_equal(item, secrets) for key, item in value.items()}
    return [mask_equal(item, secrets) for item in value] if isinstance(value, list) else value


def unmask(edited: Any, shown: Any, real: Any) -> Any:
    """``edited`` with each placeholder that was left alone turned back into its secret."""
    if edited == REDACTED:
        if shown != REDACTED:
            raise InputError(
                f"{REDACTED} cannot be traced to its secret after this edit. Write the real value."
            )
        return real
    if isinstance(edited, dict):
        shown, real = (shown, real) if isinstance(shown, dict) else ({}, {})
        return {key: unmask(item, shown.get(key), real.get(key)) for key, item in edited.items()}
    if isinstance(edited, list):
        shown, real = (shown, real) if isinstance(shown, list) else ([], [])
        # Only its place ties an item to its secret, so one that may have moved could get its neighbour's.
        alone, none_removed = len(edited) == len(shown) == 1, len(edited) >= len(shown)
        return [
            unmask(item, shown[index], real[index])
            if alone or (none_removed and [item] == shown[index : index + 1])
            else unmask(item, None, None)
            for index, item in enumerate(edited)
        ]
    return edited


def hidden_texts(real: Any, shown: Any) -> Iterator[str]:
    """The text of every value in ``real`` that ``shown`` hides."""
    if isinstance(real, dict):
        for key, item in real.items():
            yield from hidden_texts(item, shown.get(key) if isinstance(shown, dict) else shown)
    elif isinstance(real, list):
        for index, item in enumerate(real):
            yield from hidden_texts(item, shown[index] if isinstance(shown, list) else shown)
    elif shown == REDACTED and real not in ("", None, REDACTED) and not isinstance(real, bool):
        yield str(real)


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with each secret taken out of its text, also as Python, JSON or a URL would quote it."""
    forms = {form for secret in secrets for form in _forms(secret) if form}
    if not forms:
        return value
    ordered = sorted(forms, key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, str):
            for form in ordered:
                if len(form) >= _SHORT:
                    item = item.replace(form, REDACTED)
                elif form in item:
                    item = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", REDACTED, item)
            return item
        if isinstance(item, dict):
            return {clean(key) if len(key) >= _SHORT else key: clean(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [clean(inner) for inner in item]
        return REDACTED if type(item) in (int, float) and str(item) in forms else item

    return clean(value)


def error_text(error: BaseException) -> str:
    """An error's type and text. Pydantic's own quotes the ends of values, which ``redact`` would not know."""
    from pydantic_core import ValidationError

    if isinstance(error, ValidationError):
        text = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:10])
    else:
        try:
            text = str(error)
        except Exception:
            text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def _forms(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    return secret, secret.strip(), repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(raw), quote_plus(raw)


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
    target: Any = root
    try:
        start, *steps = unquote(reference).split("/")
        for step in steps:
            target = target[
                int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError, ValueError):
        start = ""
    return target if start == "#" else {"writeOnly": True}  # What cannot be followed may be secret.


def _for_key(schemas: list[Any], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        own = [
            inner for pattern, inner in schema.get("patternProperties", {}).items() if re.search(pattern, key)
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
