"""Keeps the keywords that a provider enforces, and says the others in the description."""

from json.encoder import encode_basestring
from typing import Any

from .._document.keywords import BY_TYPE, CONDITIONS
from .._json import Json, dump
from .rules import Rules

_SHAPE = {"properties", "required", "additionalProperties", "items", "additionalItems"}
_CHECKS = {name: (keywords | CONDITIONS | {"enum", "const"}) - _SHAPE for name, keywords in BY_TYPE.items()}
_STRING_RULES = (("enum",), ("pattern",), ("format",), ("minLength", "maxLength"))
_ADVICE = ("default", "examples", "deprecated")
ANNOTATIONS = frozenset({"title", *_ADVICE})
"""What the model is told besides the description."""


def constrain(kind: str, schema: Json, rules: Rules, path: str, notes: list[str]) -> Json:
    """The wire form of ``schema`` for values of one type, without its subschemas."""
    wire: Json = {"type": kind}
    checks = _CHECKS[kind]
    if checks.isdisjoint(schema):
        return wire
    keeps = rules.keeps[kind]
    said = ""
    for keyword in schema:
        if keyword in checks:
            value = schema[keyword]
            if (
                keyword in keeps
                and keeps[keyword](value)
                and not (rules.one_string_rule and _outranked(keyword, wire))
            ):
                wire[keyword] = value.copy() if keyword == "enum" else value
            else:
                shown = value if type(value) is int or keyword in ("pattern", "format") else _show(value)
                said = f"{said}; {keyword}: {shown}" if said else f"{keyword}: {shown}"
                notes.append(f"{path}: {keyword} moved into the description.")
    if said:
        wire["description"] = f"({said})"
    return wire


def _outranked(keyword: str, wire: Json) -> bool:
    """Whether a string already has a rule of another kind, when the grammar would follow only one."""
    return wire["type"] == "string" and any(
        keyword not in group and not wire.keys().isdisjoint(group) for group in _STRING_RULES
    )


def annotation(schema: Json, name: str) -> str:
    """What the author tells the model. A title counts if it says more than the property's ``name``."""
    text = schema.get("description")
    if not text and "title" in schema and _letters(schema["title"]) != _letters(name):
        text = schema["title"]
    for keyword in _ADVICE:
        if keyword in schema and schema[keyword] is not None:
            advice = f"({keyword}: {_show(schema[keyword])})"
            text = f"{text} {advice}" if text else advice
    return str(text or "")


def describe(wire: Json, text: str) -> Json:
    """``wire`` with ``text`` at the head of its description."""
    if text:
        if "$ref" in wire:  # OpenAI and Gemini take no description beside a reference.
            return {"anyOf": [wire], "description": text}
        if "description" in wire:
            text += (" " if wire["description"].startswith("(") else "\n") + wire["description"]
        wire["description"] = text
    return wire


def _show(value: Any) -> str:
    # Setting up the encoder costs more than all else that is done for a property.
    if type(value) is str:
        return encode_basestring(value)
    return repr(value).lower() if type(value) in (bool, int, float) else dump(value)


def _letters(text: Any) -> str:
    return "".join(filter(str.isalnum, str(text))).lower()
