"""An action's inputs as a form, and the form back as inputs. No secret goes out, and no placeholder in."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from handrail._web.text import REDACTED, as_json, visible
from handrail_action_kernel import Action, InputError

MAX_FIELDS, MAX_CHARS = 200, 250_000
_LINE_CHARS = 60
_WHOLE = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?([0-9]{1,100}\.?[0-9]{0,100}|\.[0-9]{1,100})([eE][+-]?[0-9]{1,2})?")
Kind = Literal["text", "integer", "number", "decimal", "choice", "json"]


@dataclass(frozen=True, kw_only=True)
class Field:
    id: str
    name: str
    text: str
    kind: Kind
    """A ``decimal`` is a number that is kept as text, so that it stays exact."""
    is_secret: bool = False
    may_be_null: bool = False
    choices: Mapping[str, Any] | None = None

    @property
    def is_one_line(self) -> bool:
        return self.kind != "json" and "\n" not in self.text and len(self.text) <= _LINE_CHARS


def fields_of(action: Action) -> list[Field]:
    """Return a field for each input, or none if there is too much to edit in a browser."""
    shown = action.shown_inputs
    if not isinstance(shown, dict) or len(shown) > MAX_FIELDS:
        return []
    fields = [_field(action, f"input-{position}", name) for position, name in enumerate(shown)]
    return fields if sum(len(field.text) for field in fields) <= MAX_CHARS else []


def edited_inputs(action: Action, form: Mapping[str, str]) -> dict[str, Any]:
    """Return the inputs that a form asks for. The kernel puts a secret back where its mark was left."""
    if not (fields := fields_of(action)):
        raise InputError("These inputs cannot be edited here. Use `handrail approve`, or deny the action.")
    inputs = dict(action.shown_inputs)
    for field in fields:
        text = form.get(field.id, field.text).replace("\r\n", "\n")
        if text == field.text:
            continue
        try:
            value = _value(field, text)
            typed_into = _marks_in_text(value) > _marks_in_text(inputs[field.name])
        except RecursionError:
            raise InputError(f"{field.name} nests too deeply. Flatten it.") from None
        if typed_into:
            raise InputError(
                f"In {field.name}, {REDACTED} has become part of a longer text. Write the real value in full."
            )
        inputs[field.name] = value
    return inputs


def _field(action: Action, id: str, name: str) -> Field:
    value = action.shown_inputs[name]
    if value == REDACTED:
        is_text = isinstance(action.inputs[name], str)
        return Field(id=id, name=name, text="", kind="text" if is_text else "json", is_secret=True)
    branches = _branches(action.declaration.input_schema or {}, name)
    types = {each for branch in branches for each in _types(branch)}
    text = value if isinstance(value, str) else as_json(value)
    choices = _choices(branches)
    if choices and text in choices and choices[text] == value:
        return Field(id=id, name=name, text=text, kind="choice", choices=choices)
    kind = _kind(value, types - {"null"})
    if kind == "json":
        text = as_json(value)
    elif value is None:
        text = ""
    return Field(id=id, name=name, text=text, kind=kind, may_be_null="null" in types)


def _kind(value: Any, types: set[str]) -> Kind:
    is_decimal = types == {"number", "string"}
    if isinstance(value, str):
        if is_decimal and _NUMBER.fullmatch(value):
            return "decimal"
        # A browser would drop or rewrite some characters of plain text, such as a carriage return.
        return "text" if visible(value) == value else "json"
    if value is None and types == {"string"}:
        return "text"
    if types == {"integer"}:
        return "integer"
    if value is None and is_decimal:
        return "decimal"
    return "number" if type(value) in (int, float) or types == {"number"} else "json"


def _branches(schema: Mapping[str, Any], name: str) -> list[Mapping[str, Any]]:
    """Return the alternatives that a schema gives for one input, as far as they are plain to see."""

    def resolved(node: Any) -> Mapping[str, Any]:
        if isinstance(node, Mapping) and str(node.get("$ref")).startswith("#/$defs/"):
            node = schema.get("$defs", {}).get(node["$ref"].removeprefix("#/$defs/"))
        return node if isinstance(node, Mapping) else {}

    node = resolved(schema.get("properties", {}).get(name))
    return [resolved(branch) for branch in node.get("anyOf", [node])]


def _types(branch: Mapping[str, Any]) -> list[str]:
    given = branch.get("type", "any")
    return [given] if isinstance(given, str) else list(given)


def _choices(branches: list[Mapping[str, Any]]) -> dict[str, Any] | None:
    values: list[Any] = []
    for branch in branches:
        if "enum" in branch:
            values += branch["enum"]
        elif branch.get("type") == "boolean":
            values += [True, False]
        elif branch.get("type") == "null":
            values.append(None)
        else:
            return None
    choices = {each if isinstance(each, str) else as_json(each, None): each for each in values}
    is_plain = len(choices) == len(values) and all(text.isprintable() for text in choices)
    return choices if is_plain else None


def _value(field: Field, text: str) -> Any:
    if field.choices:
        return field.choices.get(text, text)
    if field.kind == "json":
        try:
            return json.loads(text, object_pairs_hook=_without_repeats)
        except ValueError as error:
            raise InputError(
                f'{field.name} must be JSON, such as 12.5, true, "text" or ["a", "b"]. {error}.'
            ) from None
    if field.may_be_null and not text.strip():
        return None
    if field.kind != "text":
        return _number(field, text.strip())
    # Enter, or a phone's keyboard, leaves blanks at the end that nobody sees.
    return text.rstrip() if field.text == field.text.rstrip() and not field.is_secret else text


def _number(field: Field, text: str) -> int | float | str:
    is_whole = field.kind == "integer"
    if not (_WHOLE if is_whole else _NUMBER).fullmatch(text):
        wanted = "a whole number, such as 1250" if is_whole else "a number, such as 1250.50"
        if "," in text:
            fix = "A comma can be read two ways, so leave it out" + ("" if is_whole else " or use a point")
        else:
            fix = "Write only the digits, with no currency sign, unit or space"
        raise InputError(f"{field.name} must be {wanted}. {fix}.")
    if field.kind == "decimal":
        return text
    return int(text) if _WHOLE.fullmatch(text) else float(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"The key {key!r} is there twice")
        found[key] = value
    return found


def _marks_in_text(value: Any) -> int:
    """Count the marks that are part of a longer text. The kernel judges those that stand alone."""
    text = json.dumps(value)
    return text.count(REDACTED) - text.count(f'"{REDACTED}"')
