"""Validation by jsonschema: Draft 2020-12, with the older spellings that real schemas mix in."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import UnknownType
from referencing import Registry
from referencing.exceptions import Unresolvable

from ._errors import Problem, SchemaError, show_path
from ._json import Json, copy
from ._keywords import array_items, declared_types, required_names, walk
from ._wording import missing, show, word, wrong_type

Errors = Iterator[ValidationError]

_STANDARD: Any = Draft202012Validator.VALIDATORS

# Without these a recursive union is checked once for every path through its branches.
_verdicts: ContextVar[dict[tuple[int, int], list[Problem]]] = ContextVar("verdicts")


class Validator:
    """One document, compiled."""

    def __init__(self, document: Json) -> None:
        self._document = copy(document)
        for schema in walk(self._document):
            _modernize(schema)
        # An empty registry has no way to retrieve anything.
        self._compiled = _Dialect(self._document, registry=Registry())

    def problems(self, payload: Any, schema: Json | None = None) -> list[Problem]:
        """What is wrong with ``payload``, under the document or one ``schema`` that refers into it."""
        try:
            payload = copy(payload)
        except SchemaError as error:
            return [Problem((), str(error))]
        compiled = self._compiled
        if schema is not None:
            schema = copy(schema, 400)
            for subschema in walk(schema):
                _modernize(subschema)
            compiled = compiled.evolve(schema=schema)
        token = _verdicts.set({})
        try:
            return _problems(compiled.iter_errors(payload))
        except Unresolvable as error:
            cause = f"the schema refers to {error.ref!r}, which is not in it and is never fetched"
        except re.error as error:
            cause = f"Python cannot read the schema's pattern {error.pattern!r} ({error.msg})"
        except RecursionError:
            cause = "the value is nested too deep for this schema, or the schema refers only to itself"
        except (AttributeError, KeyError, TypeError, UnknownType) as error:
            raise self.fault(error) from error
        finally:
            _verdicts.reset(token)
        return [Problem((), f"cannot be checked: {cause}")]

    def fault(self, error: Exception) -> SchemaError:
        """Names the place where the document is not JSON Schema, which is what caused ``error``."""
        meta = Draft202012Validator(Draft202012Validator.META_SCHEMA)
        found = max(meta.iter_errors(self._document), key=lambda found: len(found.path), default=None)
        if found is None:
            return SchemaError(f"The schema cannot be read: {error!r}.")
        return SchemaError(
            f"The schema is not valid JSON Schema at {show_path(found.path)}: {found.message}."
        )


def _modernize(schema: Json) -> None:
    """Respell what older drafts and OpenAPI say differently. Nothing that a pointer may name is moved."""
    schema.pop("$schema", None)
    if "nullable" in schema and "type" in schema:
        schema["type"] = declared_types(schema)
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if str(schema.get("$id")).startswith("#"):
        schema["$anchor"] = schema.pop("$id")[1:] or "_"


def _problems(errors: Iterable[ValidationError]) -> list[Problem]:
    return list(dict.fromkeys(problem for error in errors for problem in word(error)))


def _errors(problems: Iterable[Problem]) -> Errors:
    return (ValidationError(problem.message, path=problem.path, validator="worded") for problem in problems)


def _type(validator: Any, types: Any, value: Any, schema: Json) -> Errors:
    types = [types] if isinstance(types, str) else types
    if isinstance(value, float) and not math.isfinite(value):
        yield ValidationError("must be a finite number; JSON has no NaN or Infinity")
    elif not any(validator.is_type(value, name) for name in types):
        yield ValidationError(wrong_type(types, value))


def _required(validator: Any, names: list[str], value: Any, schema: Json) -> Errors:
    for name in required_names(schema) if isinstance(value, dict) else ():
        if name not in value:
            yield ValidationError(missing(schema.get("properties", {}).get(name)), path=[name])


def _properties(validator: Any, properties: Json, value: Any, schema: Json) -> Errors:
    for name, subschema in properties.items() if isinstance(value, dict) else ():
        if name in value:
            yield from _descend(validator, value[name], subschema, name)


def _items(validator: Any, _: Any, value: Any, schema: Json) -> Errors:
    first, rest = array_items(schema)
    start = 0 if isinstance(schema["items"], list) else len(first)
    for index in range(start, len(value)) if isinstance(value, list) else ():
        yield from _descend(validator, value[index], first[index] if index < len(first) else rest, index)


def _descend(validator: Any, value: Any, schema: Any, step: str | int) -> Iterable[ValidationError]:
    # jsonschema's error for the schema `false` has no path.
    if schema is False:
        return [ValidationError("is not allowed. Remove it", path=[step])]
    return validator.descend(value, schema, path=step)  # type: ignore[no-any-return]


def _dependencies(validator: Any, dependencies: Json, value: Any, schema: Json) -> Errors:
    for name, needs in dependencies.items() if isinstance(value, dict) else ():
        if name in value and isinstance(needs, list):
            message = f"is required when {show(name)} is given. Add it"
            yield from (ValidationError(message, path=[need]) for need in needs if need not in value)
        elif name in value:
            yield from validator.descend(value, needs)


def _property_names(validator: Any, names: Any, value: Any, schema: Json) -> Errors:
    for key in value if isinstance(value, dict) else ():
        found = _problems(validator.descend(key, names))
        yield from _errors(Problem([key], f"this key's name {problem.message}") for problem in found)


def _multiple_of(validator: Any, step: Any, value: Any, schema: Json) -> Errors:
    # In binary floats 19.99 is no multiple of 0.01; as it was written, it is.
    if isinstance(value, float) and not math.isfinite(value):
        return
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield from _STANDARD["multipleOf"](validator, step, value, schema)


def _any_of(validator: Any, branches: list[Any], value: Any, schema: Json) -> Errors:
    verdicts, key = _verdicts.get(), (id(branches), id(value))
    if key not in verdicts:
        only_one = schema.get("oneOf") is branches
        results = []
        for branch in branches:
            results.append(_problems(validator.descend(value, branch)))
            if not (results[-1] or only_one):
                break
        verdicts[key] = _verdict(results, branches)
    return _errors(verdicts[key])


def _verdict(results: list[list[Problem]], branches: list[Any]) -> list[Problem]:
    """Nothing if one branch fits. Else the problems of the branch that was meant, or of the nearest ones."""
    fitting = [branch for branch, found in zip(branches, results, strict=False) if not found]
    if len(fitting) > 1:
        return [Problem((), f"must fit exactly one of these, and fits them all: {show(fitting)}")]
    if fitting:
        return []
    least = min(map(_distance, results), default=None)
    nearest = list({tuple(found): found for found in results if _distance(found) == least}.values())
    if len(nearest) == 1 and least is not None and least[:2] == (False, False):
        return nearest[0]
    # Problems that the nearest branches share are certain; the rest are a choice.
    shared = [
        problem for problem in (nearest[0] if nearest else ()) if all(problem in found for found in nearest)
    ]
    choices = [[problem for problem in found if problem not in shared] for found in nearest]
    if shared and not all(choices):
        return shared
    options = dict.fromkeys(" and ".join(map(_relative, found[:3])) for found in choices[:10])
    return [*shared, Problem((), "fits none of the allowed forms. Either it " + "; or it ".join(options))]


def _distance(found: list[Problem]) -> tuple[bool, bool, int]:
    """Lowest for the branch of the value's type and tag."""
    other_type = any(not problem.path and _WRONG_TYPE.match(problem.message) for problem in found)
    other_tag = any(len(problem.path) <= 1 and _WRONG_TAG.match(problem.message) for problem in found)
    return other_type, other_tag, 0 if other_type else len(found)


def _relative(problem: Problem) -> str:
    return (
        f"has {show_path(problem.path)[1:].lstrip('.')}, which {problem.message}"
        if problem.path
        else problem.message
    )


_WRONG_TYPE = re.compile(r"must be (an? [a-z]+|null)( or [a-z ]+)?, not ")
_WRONG_TAG = re.compile(r'must be (one of \[[^,]*\]$|["\d]|true|false)')

_Dialect: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "anyOf": _any_of,
        "dependencies": _dependencies,
        "dependentRequired": _dependencies,
        "items": _items,
        "multipleOf": _multiple_of,
        "oneOf": _any_of,
        "properties": _properties,
        "propertyNames": _property_names,
        "required": _required,
        "type": _type,
    },
)
