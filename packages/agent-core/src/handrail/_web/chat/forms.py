"""A question's schema as a form, and the filled form as its answer. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from handrail._journal.state import as_text
from handrail._run.questions import typed_answer
from handrail._web.chat.wording import spoken

Schema = dict[str, Any]
Kind = Literal["text", "number", "date", "password", "one", "several", "lines"]
"""The first four are types of HTML's ``input``."""
_MOST_REFERENCES = 20


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str | None
    """``None`` if it is the whole answer."""
    label: str
    hint: str
    kind: Kind
    choices: list[tuple[Any, str]]
    """Each value, with its label."""
    required: bool
    schema: Schema
    """For ``lines``, that of one line."""


def fields_of(schema: Schema) -> list[Field]:
    shape = _shape(schema, schema)
    if not shape.get("properties"):
        return [_field(None, shape, schema, required=True)]
    return [
        _field(name, _shape(each, schema), schema, required=name in shape.get("required", ()))
        for name, each in shape["properties"].items()
    ]


def answer_from(schema: Schema, typed: Callable[[str], list[str]]) -> Any:
    """Return the answer that a form means. ``typed`` gives the values of an input by its name."""
    answer = {}
    for index, field in enumerate(fields_of(schema)):
        texts = [text for text in typed(f"field-{index}") if text.strip()]
        if texts or field.required:
            answer[field.name] = _value(field, texts)
    return answer.get(None, answer)


def may_be_null(schema: Schema) -> bool:
    return any(each.get("type") == "null" for each in schema.get("anyOf", ()))


def _value(field: Field, texts: list[str]) -> Any:
    chosen = [value for index, (value, _) in enumerate(field.choices) if str(index) in texts]
    match field.kind:
        case "several":
            return chosen
        case "one":
            return chosen[0] if chosen else ""
        case "lines":
            return [typed_answer(line, field.schema) for line in "".join(texts).splitlines() if line.strip()]
    return typed_answer("".join(texts), field.schema)


def _field(name: str | None, shape: Schema, root: Schema, *, required: bool) -> Field:
    is_list = shape.get("type") == "array"
    item = _shape(shape.get("items", {}), root) if is_list else shape
    choices, hint = _choices(item), shape.get("description", "")
    kind: Kind = "text"
    if choices:
        kind = "several" if is_list else "one"
    elif is_list:
        kind, hint = "lines", f"{hint} One on each line."
    elif shape.get("type") in ("integer", "number"):
        kind = "number"
    elif shape.get("format") in ("date", "password"):
        kind = shape["format"]
    elif shape.get("format") == "date-time":
        hint += " Write it as 2030-12-31 14:30."
    elif shape.get("type") == "object":
        hint += " Write it as JSON."
    label = "Your answer" if name is None else spoken(name)
    if name is not None and shape.get("title", label).lower() != label.lower():
        label = shape["title"]
    return Field(
        name=name,
        label=label,
        hint=hint.strip(),
        kind=kind,
        choices=choices,
        required=required,
        schema={"$defs": root.get("$defs", {}), "anyOf": [item]},
    )


def _choices(shape: Schema) -> list[tuple[Any, str]]:
    if shape.get("type") == "boolean":
        return [(True, "Yes"), (False, "No")]
    if "enum" in shape:
        return [(value, as_text(value)) for value in shape["enum"]]
    options = shape.get("oneOf") or shape.get("anyOf") or [shape]
    if all("const" in each for each in options):
        return [(each["const"], each.get("title") or as_text(each["const"])) for each in options]
    return []


def _shape(schema: Any, root: Schema) -> Schema:
    """Return what a schema refers to, or the first of its alternatives, under its own title."""
    shape: Schema = dict(schema) if isinstance(schema, dict) else {}
    for _ in range(_MOST_REFERENCES):
        if "$ref" in shape:
            inner = root.get("$defs", {}).get(shape.pop("$ref").rpartition("/")[2], {})
            shape = {**inner, "title": None, **shape}
        elif "anyOf" in shape and not _choices(shape):
            options = [each for each in shape.pop("anyOf") if each.get("type") != "null"]
            shape = {**options[0], **shape} if options else shape
    return {name: value for name, value in shape.items() if value is not None or name == "const"}
