"""Keeps the keywords that a provider enforces, and says the others in the description."""

from typing import Any

from .._json import Json, dump
from .._keywords import BY_TYPE, CONDITIONS
from .providers import Rules

_SHAPE = {"properties", "required", "additionalProperties", "items", "additionalItems"}
_CHECKS = {name: (keywords | CONDITIONS | {"enum", "const"}) - _SHAPE for name, keywords in BY_TYPE.items()}
_CHECKS["null"] = frozenset()
_STRING_RULES = (("enum",), ("pattern",), ("format",), ("minLength", "maxLength"))
_ADVICE = ("default", "examples", "deprecated")


def constrain(kind: str, schema: Json, rules: Rules, path: str, notes: list[str]) -> Json:
    """The wire form of ``schema`` for values of one type, without its subschemas."""
    wire: Json = {"type": kind}
    checks = _CHECKS[kind]
    if checks.isdisjoint(schema):
        return wire
    keeps = rules.keeps[kind]
    moved = []
    for keyword, value in schema.items():
        if keyword in checks:
            if keyword in keeps and keeps[keyword](value):
                wire[keyword] = value.copy() if keyword == "enum" else value
            else:
                moved.append(keyword)
    if rules.one_string_rule and kind == "string":
        used = [group for group in _STRING_RULES if not wire.keys().isdisjoint(group)]
        moved += [keyword for group in used[1:] for keyword in group if wire.pop(keyword, None) is not None]
    if moved:
        wire["description"] = f"({'; '.join([_say(keyword, schema[keyword]) for keyword in moved])})"
        notes.append(f"{path}: {', '.join(moved)} moved into the description; validate() checks the value.")
    return wire


def annotation(schema: Json, name: str = "") -> str:
    """What the author tells the model. A title counts if it says more than the property's ``name``."""
    text = schema.get("description") or ""
    if not text and "title" in schema and _letters(schema["title"]) != _letters(name):
        text = schema["title"]
    if not isinstance(text, str):
        text = dump(text)
    if "default" in schema or "examples" in schema or "deprecated" in schema:
        advice = [_say(keyword, schema[keyword]) for keyword in _ADVICE if schema.get(keyword) is not None]
        if advice:
            return f"{text} ({'; '.join(advice)})".lstrip()
    return text


def describe(wire: Json, text: str) -> Json:
    """``wire`` with ``text`` at the head of its description."""
    if text:
        if "$ref" in wire:  # OpenAI and Gemini take no description beside a reference.
            return {"anyOf": [wire], "description": text}
        wire["description"] = f"{text} {wire['description']}" if "description" in wire else text
    return wire


def _say(keyword: str, value: Any) -> str:
    if type(value) is int or keyword in ("pattern", "format"):
        return f"{keyword}: {value}"
    return f"{keyword}: {dump(value)}"


def _letters(text: Any) -> str:
    return "".join(filter(str.isalnum, str(text))).lower()
