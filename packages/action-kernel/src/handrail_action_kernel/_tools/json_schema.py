"""Checking values against a JSON Schema with jsonschema-rs, in time that is in step with their size."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import jsonschema_rs

from .._actions.references import NOWHERE, resolve, subschemas
from .._base.errors import DeclarationError
from .._base.json import dumps
from .._base.patterns import strict_form

Problem = tuple[Sequence[object], str, str]
_Kind = jsonschema_rs.ValidationErrorKind
_DRAFT = re.compile(r"https?://json-schema\.org/draft")
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
# Nothing is ever fetched, and no message quotes a value, which may be secret or huge.
_OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": False, "mask": "the value"}


class Validator:
    """A compiled schema, or ``DeclarationError`` if it is broken."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = _rewritten(schema, lambda part: _respell(part, schema))
        try:
            self._whole = jsonschema_rs.validator_for(self._schema, **_OPTIONS)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, ("$", *error.instance_path)))
            raise DeclarationError(f"The JSON Schema is broken at {place}: {error.message}.") from None
        except ValueError as error:
            raise DeclarationError(f"The JSON Schema is broken: {error}.") from None

    def problems(self, value: Any) -> Iterator[Problem]:
        """Nothing if ``value`` fits. Else each problem's path, its message, and the rule that it breaks."""
        try:
            if not self._whole.is_valid(value):
                yield from self._explain(value)
        except UnicodeEncodeError:
            yield from self.problems(
                json.loads(_HALF_A_PAIR.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
            )

    @cached_property
    def _parts(self) -> jsonschema_rs.ValidatorMap:
        # Asked for errors, the engine follows every path through a recursive schema. Under `not`, it only
        # asks itself whether the value fits, which it remembers. So references are followed here, each once.
        return jsonschema_rs.validator_map_for(_rewritten(self._schema, _hide_reference), **_OPTIONS)

    def _explain(self, value: Any) -> Iterator[Problem]:
        waiting: list[tuple[str, tuple[object, ...], Any]] = [("#", (), value)]
        seen, explained = set(), False
        while waiting:
            reference, start, part = waiting.pop()
            validator = self._parts.get(reference)
            if validator is None or (reference, start) in seen:
                continue
            seen.add((reference, start))
            for error in validator.iter_errors(part):
                path = (*start, *error.instance_path)
                if inner := _hidden_reference(error):
                    waiting.append((inner, path, _at(part, error.instance_path)))
                else:
                    explained = True
                    yield path, _message(error), f"it breaks the rule {error.kind.name}"
        if not explained:
            yield (), "the value does not fit the schema", "it does not fit"


def _rewritten(schema: dict[str, Any], change: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
    copy: dict[str, Any] = json.loads(dumps(schema))
    for part in list(subschemas(copy)):
        change(part)
    return copy


def _respell(part: dict[str, Any], root: dict[str, Any]) -> None:
    """Put what real schemas say loosely as the engine needs it."""
    if not _DRAFT.match(str(part.get("$schema"))):
        part.pop("$schema", None)
    if isinstance(part.get("pattern"), str):
        part["pattern"] = strict_form(part["pattern"])
    if isinstance(part.get("patternProperties"), dict):
        part["patternProperties"] = {
            strict_form(key): each for key, each in part["patternProperties"].items()
        }
    for word in ("contentEncoding", "contentMediaType"):  # Only annotations, in today's draft.
        part.pop(word, None)
    reference = part.get("$ref")
    if isinstance(reference, str) and _dangles(reference, root):  # It costs only the values that reach it.
        part["not"] = {"$comment": part.pop("$ref")}


def _dangles(reference: str, root: dict[str, Any]) -> bool:
    if _DRAFT.match(reference) or resolve(reference, root) is not NOWHERE:
        return False
    names = ("$id", "$anchor", "$dynamicAnchor", "id")
    return not any(name in part for part in subschemas(root) if part is not root for name in names) and (
        reference.startswith("#/") or not any(name in root for name in names)
    )


def _hide_reference(part: dict[str, Any]) -> None:
    for word in ("$ref", "$dynamicRef", "$recursiveRef"):
        if isinstance(part.get(word), str):
            part["allOf"] = [*part.get("allOf", ()), {"not": {"not": {word: part.pop(word)}}}]


def _hidden_reference(error: jsonschema_rs.ValidationError) -> str | None:
    match error.kind:
        case _Kind.Not(schema={"not": {"$ref": str(found)} | {"$dynamicRef": str(found)}}):
            return found
    return None


def _message(error: jsonschema_rs.ValidationError) -> str:
    match error.kind:
        case _Kind.Enum(options=options):
            return f"the value is not one of {json.dumps(options, ensure_ascii=False)}"
        case _Kind.Not(schema={"$comment": str(reference), **rest}) if not rest:
            return f"the JSON Schema refers to {reference!r}, which it does not hold"
    return error.message


def _at(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        value = value[int(step) if isinstance(value, list) else str(step)]
    return value
