"""Reading the JSON that a model wrote. A slip is mended only where it can mean one thing.

Whatever is left wrong reaches the kernel as it is, which refuses it and tells the model why.
"""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic_core import from_json

Json = dict[str, Any]

_as_finite_text = json.JSONEncoder(allow_nan=False).encode
_next_value = json.JSONDecoder(strict=False).raw_decode  # It takes raw newlines and tabs in strings.
_SPACE = re.compile(r"\s*")
_END_OF_THOUGHT = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]")
_TYPES = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def parse(text: str, **options: Any) -> Any:
    """Return the value of well-formed JSON, or ``None``."""
    try:
        value = from_json(text.encode(errors="replace"), **options)
        _as_finite_text(value)  # NaN and 1e999 parse, but cannot be recorded.
    except ValueError:
        return None
    return value


def read(text: str) -> Any:
    """Return the one value that the text holds, or ``None``.

    Some servers stream ``{}`` before the arguments, or the arguments twice.
    """
    if (value := parse(text)) is not None:
        return value
    text, position, values = text.strip(), 0, []
    try:
        while position < len(text):
            value, position = _next_value(text, position)
            values.append(_as_finite_text(value))
            position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError):
        return None
    distinct = set(values) - {"{}"} or set(values)
    return parse(distinct.pop()) if len(distinct) == 1 else None


def read_arguments(text: str) -> Json | None:
    """Return a call's arguments, also from a code fence or from JSON that was encoded twice."""
    if text.strip() in ("", "null", '""'):
        return {}
    value = read(text)
    if value is None and text.lstrip().startswith("```"):
        value = _fenced(text)
    if isinstance(value, str):
        value = read(value)
    return value if isinstance(value, dict) else None


def read_answer(text: str) -> Any:
    """Return a typed answer, also from behind the model's thoughts or from its one code fence."""
    if (value := read(text)) is not None:
        return value
    if (value := _fenced(text)) is not None and text.lstrip().startswith("```"):
        return value
    answer = _END_OF_THOUGHT.split(text, maxsplit=1)[-1]
    if answer.lstrip().startswith("<think"):
        return None  # A draft in a thought that never ended.
    value = read(answer)
    return _fenced(answer) if value is None else value


def _fenced(text: str) -> Any:
    inside = text.partition("```")[2].rpartition("```")[0]
    return read(inside[4:] if inside[:4].lower() == "json" else inside)


def fit(value: Any, schema: Json) -> Any:
    """Parse JSON text where the schema takes no text, and drop a null that stands for "left out"."""
    return _fit(value, _alternatives([schema], schema), schema)


def _fit(value: Any, alternatives: list[Json], root: Json) -> Any:
    if isinstance(value, str) and not _taking("string", alternatives):
        parsed = read(value)
        is_json = parsed is not None or value == "null"
        if is_json and type(parsed) in _TYPES and _taking(_TYPES[type(parsed)], alternatives):
            value = parsed
    if isinstance(value, dict):
        return _fit_object(value, _taking("object", alternatives), root)
    if isinstance(value, list):
        arrays = _taking("array", alternatives)
        items = _alternatives([{} if "prefixItems" in each else each.get("items") for each in arrays], root)
        return [_fit(item, items, root) for item in value] if items else value
    return value


def _fit_object(value: Json, objects: list[Json], root: Json) -> Json:
    fitted = {}
    for name, item in value.items():
        declared = [each["properties"][name] for each in objects if name in each.get("properties", ())]
        others: list[Any] = [
            {} if "patternProperties" in each else each.get("additionalProperties") for each in objects
        ]
        alternatives = _alternatives(declared or others, root)
        is_left_out = item is None and declared and not _taking("null", alternatives)
        if is_left_out and not any(name in each.get("required", ()) for each in objects):
            continue
        fitted[name] = _fit(item, alternatives, root) if alternatives else item
    return fitted


def _alternatives(nodes: list[Any], root: Json) -> list[Json]:
    """Follow references and unions to the plain schemas of which a value must fit one."""
    found: list[Json] = []
    nodes, seen = list(nodes), set()
    while nodes:
        node = nodes.pop()
        if not isinstance(node, dict):
            found.append({})
        elif id(node) not in seen:
            seen.add(id(node))
            if "type" in node:
                found.append(node)
            elif "$ref" in node:
                nodes.append(_target(node["$ref"], root))
            elif branches := node.get("anyOf") or node.get("oneOf"):
                nodes += branches
            elif len(node.get("allOf", ())) == 1:
                nodes += node["allOf"]
            else:
                found.append(node)
    return found


def _target(reference: str, root: Json) -> Any:
    node: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, dict) else None
    return node


def _taking(kind: str, alternatives: list[Json]) -> list[Json]:
    """Return those that may take a value of this type."""
    return [each for each in alternatives if _takes(kind, each)]


def _takes(kind: str, node: Json) -> bool:
    if "type" in node:
        named = node["type"] if isinstance(node["type"], list) else [node["type"]]
    elif "enum" in node:
        named = [_TYPES.get(type(choice), "string") for choice in node["enum"]]
    else:
        return True
    return kind in named or (kind == "integer" and "number" in named)
