"""Chooses between the strict and the loose form, and gives the result an object at its root."""

from __future__ import annotations

import math
from typing import Any

from .._document.keywords import COMBINERS, walk
from .._errors import SchemaError
from .._json import Json, copy
from .._providers.descriptions import describe
from .._providers.quotas import exceeded
from .._providers.rules import Rules
from .codecs import SAME, Boxed, Codec, closed_object
from .sharing import NotStrict
from .unions import TestFor
from .values import Converter

_REFUSED_AT_ROOT = COMBINERS | {"not", "enum", "const", "nullable"}
_WIRE_DEPTH = 400


class WireSchema:
    """A schema as one provider takes it. ``Schema.for_provider`` makes it.

    Send ``schema`` with ``strict``. ``notes`` say what was changed, and first why ``strict`` is False.
    """

    __slots__ = ("_codec", "notes", "schema", "strict")

    def __init__(self, schema: Json, strict: bool, notes: list[str], codec: Codec) -> None:
        self.schema = schema
        self.strict = strict
        self.notes = notes
        self._codec = codec

    def encode(self, value: Any) -> Any:
        """A value of the original schema, as a model would send it under this one."""
        return self._codec.encode(copy(value))

    def decode(self, payload: Any) -> Any:
        """What a model sent, as a value of the original schema. Never raises: validate the result."""
        try:
            return self._codec.decode(copy(payload, _WIRE_DEPTH))
        except (SchemaError, RecursionError):
            return payload

    def __repr__(self) -> str:
        return f"WireSchema(schema={self.schema!r}, strict={self.strict}, notes={self.notes!r})"


def to_wire(document: Json, rules: Rules, strict: bool, exact: bool, test_for: TestFor) -> WireSchema:
    """The strict form if it is wanted and can be had, else the loose one."""
    reasons = []
    if strict:
        try:
            return _convert(document, rules, exact, test_for)
        except NotStrict as reason:
            reasons.append(f"Not strict: {reason}.")
    loose = rules.loose()
    if _goes_as_it_is(document, loose):
        return WireSchema(copy(document), False, reasons, SAME)
    wire = _convert(document, loose, exact, test_for)
    wire.notes[:0] = reasons
    return wire


def _goes_as_it_is(document: Json, rules: Rules) -> bool:
    if document.get("type") != "object" or not _REFUSED_AT_ROOT.isdisjoint(document):
        return False
    for schema in walk(document):
        if "$ref" in schema and (rules.recursion == "no_refs" or not schema["$ref"].startswith("#")):
            return False
        if any(isinstance(value, float) and not math.isfinite(value) for value in schema.values()):
            return False
        if rules.spell and any(rules.spell(name) != name for name in schema.get("properties", ())):
            return False
    return True


def _convert(document: Json, rules: Rules, exact: bool, test_for: TestFor) -> WireSchema:
    converter = Converter(document, rules, exact, test_for)
    schema, codec = converter.value(document, "$", document.get("title", ""))
    notes = converter.notes
    definitions = {}
    if converter.defined:
        definitions = {name: container.wire for container, name in converter.defined.items()}
        schema = _open_reference(schema, definitions)
    if schema.get("type") != "object":
        schema, codec = closed_object({"value": schema}), Boxed("value", codec)
        notes.append("$: sent under the key 'value', because the root must be a plain object.")
    if definitions:
        schema["$defs"] = definitions
    if definitions or converter.repeats:
        schema = copy(schema, _WIRE_DEPTH)
    for reference in converter.alternatives.unfollowed:
        notes.append(
            f"$ref {reference!r} is not in this schema and is not fetched, so no value for it validates."
        )
    if rules.strict and (reason := exceeded(schema, rules.name, converter.usage)):
        raise NotStrict(reason)
    return WireSchema(schema, rules.strict, notes, codec)


def _open_reference(root: Json, definitions: Json) -> Json:
    """The definition itself in place of a root that only refers to it."""
    only, *others = root.get("anyOf", [root])
    if others or "$ref" not in only:
        return root
    opened: Json = definitions[only["$ref"].rpartition("/")[2]].copy()
    return describe(opened, root.get("description", ""))
