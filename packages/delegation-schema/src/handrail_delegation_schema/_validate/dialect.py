"""jsonschema's Draft 2020-12, with the older spellings that real schemas mix in and errors that say more."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from .._document.keywords import declared_types, walk
from .._json import Json
from .patterns import is_declared, matches
from .unevaluated import unevaluated_indexes, unevaluated_keys
from .wording import Finding, missing, no_branch_fits, show, unknown_keys, word, wrong_type

Errors = Iterator[ValidationError]

_STANDARD: Any = Draft202012Validator.VALIDATORS
_INTO_TUPLE = re.compile(r"/items/(?=\d+(?:/|$))")

# Without these a recursive schema checks a value once for every path that leads to it.
_verdicts: ContextVar[dict[tuple[str, int, int], list[Finding]]] = ContextVar("verdicts")


def modernize(document: Json) -> Json:
    """Respell, in place, what older drafts and OpenAPI say differently."""
    for schema in walk(document):
        schema.pop("$schema", None)
        if "nullable" in schema and "type" in schema:
            schema["type"] = declared_types(schema)
        if isinstance(schema.get("required"), bool):
            del schema["required"]
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if isinstance(schema.get("items"), list):
            schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
        if isinstance(schema.get("$ref"), str):
            schema["$ref"] = _INTO_TUPLE.sub("/prefixItems/", schema["$ref"])
        if str(schema.get("$id")).startswith("#"):
            schema["$anchor"] = schema.pop("$id")[1:] or "_"
    return document


def check(validator: Any, value: Any) -> list[Finding]:
    """What a validator of this dialect finds wrong with ``value``."""
    token = _verdicts.set({})
    try:
        return _findings(validator.iter_errors(value))
    finally:
        _verdicts.reset(token)


def _findings(errors: Iterable[ValidationError]) -> list[Finding]:
    return list(dict.fromkeys([finding for error in errors for finding in word(error)]))


def _error(finding: Finding) -> ValidationError:
    return ValidationError(finding.message, validator_value=finding)


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _type(validator: Any, types: Any, value: Any, schema: Json) -> Errors:
    types = [types] if isinstance(types, str) else types
    if _is_not_finite(value):
        yield ValidationError("must be a finite number; JSON has no NaN or Infinity")
    elif not any(validator.is_type(value, name) for name in types):
        yield _error(wrong_type(types, value))


def _required(validator: Any, names: list[str], value: Any, schema: Json) -> Errors:
    for name in names if isinstance(value, dict) else ():
        if name not in value:
            yield _error(missing(name, schema.get("properties", {}).get(name)))


def _properties(validator: Any, properties: Json, value: Any, schema: Json) -> Errors:
    for name, subschema in properties.items() if isinstance(value, dict) else ():
        if name in value:
            yield from _descend(validator, value[name], subschema, name)


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield _error(Finding((), f"must match the pattern {show(pattern)}"))


def _pattern_properties(validator: Any, patterns: Json, value: Any, schema: Json) -> Errors:
    for pattern, subschema in patterns.items() if isinstance(value, dict) else ():
        for key in value:
            if matches(pattern, key):
                yield from _descend(validator, value[key], subschema, key)


def _additional_properties(validator: Any, rest: Any, value: Any, schema: Json) -> Errors:
    if rest is True or not isinstance(value, dict):
        return
    keys = [key for key in value if not is_declared(key, schema)]
    if rest is False:
        yield from map(_error, unknown_keys(keys, value, schema))
    else:
        for key in keys:
            yield from validator.descend(value[key], rest, path=key)


def _unevaluated_properties(validator: Any, rest: Any, value: Any, schema: Json) -> Errors:
    for key in unevaluated_keys(validator, value, schema) if isinstance(value, dict) else ():
        yield from _descend(validator, value[key], rest, key)


def _unevaluated_items(validator: Any, rest: Any, value: Any, schema: Json) -> Errors:
    for index in unevaluated_indexes(validator, value, schema) if isinstance(value, list) else ():
        yield from _descend(validator, value[index], rest, index)


def _items(validator: Any, items: Any, value: Any, schema: Json) -> Errors:
    for index in range(len(schema.get("prefixItems", ())), len(value)) if isinstance(value, list) else ():
        yield from _descend(validator, value[index], items, index)


def _descend(validator: Any, value: Any, schema: Any, step: str | int) -> Any:
    # jsonschema's own error for the schema `false` has no path.
    if schema is False:
        return [ValidationError("is not allowed. Remove it", path=[step])]
    return validator.descend(value, schema, path=step)


def _dependencies(validator: Any, dependencies: Json, value: Any, schema: Json) -> Errors:
    for name, needs in dependencies.items() if isinstance(value, dict) else ():
        if name in value and isinstance(needs, list):
            message = f"is required when {show(name)} is given. Add it"
            yield from (ValidationError(message, path=[need]) for need in needs if need not in value)
        elif name in value:
            yield from validator.descend(value, needs)


def _property_names(validator: Any, names: Any, value: Any, schema: Json) -> Errors:
    for key in value if isinstance(value, dict) else ():
        for finding in _findings(validator.descend(key, names)):
            yield ValidationError(f"this key's name {finding.message}", path=[key])


def _multiple_of(validator: Any, step: Any, value: Any, schema: Json) -> Errors:
    # In binary floats 19.99 is no multiple of 0.01; as it was written, it is.
    is_number = validator.is_type(value, "number") and not _is_not_finite(value)
    if is_number and Fraction(str(value)) % Fraction(str(step)):
        yield from _STANDARD["multipleOf"](validator, step, value, schema)


def _unique_items(validator: Any, unique: bool, value: Any, schema: Json) -> Errors:
    # jsonschema compares every pair of objects.
    first: dict[Hashable, int] = {}
    for index, item in enumerate(value) if unique and isinstance(value, list) else ():
        if (earlier := first.setdefault(_frozen(item), index)) != index:
            yield ValidationError(f"repeats item {earlier}, and items must be unique", path=[index])


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset([(key, _frozen(item)) for key, item in value.items()])
    return tuple(map(_frozen, value)) if isinstance(value, list) else (value, type(value) is bool)


def _union(validator: Any, branches: list[Any], value: Any, schema: Json) -> Errors:
    results, fitting = [], []
    for branch in branches:
        # The list keeps `_findings` off the stack, which has to hold 100 levels.
        results.append(_findings(list(validator.descend(value, branch))))
        if not results[-1]:
            fitting.append(branch)
            if branches is not schema.get("oneOf"):
                break
    if len(fitting) > 1:
        return iter([_error(Finding((), f"must fit only one of these, and fits them all: {show(fitting)}"))])
    return map(_error, [] if fitting else no_branch_fits(results, value))


def _remembered(keyword: str) -> Callable[[Any, str, Any, Json], Errors]:
    def follow(validator: Any, reference: str, value: Any, schema: Json) -> Errors:
        verdicts, key = _verdicts.get(), (keyword, id(schema), id(value))
        if key not in verdicts:
            verdicts[key] = _findings(list(_STANDARD[keyword](validator, reference, value, schema)))
        return map(_error, verdicts[key])

    return follow


Dialect: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "$dynamicRef": _remembered("$dynamicRef"),
        "$ref": _remembered("$ref"),
        "additionalProperties": _additional_properties,
        "anyOf": _union,
        "dependencies": _dependencies,
        "dependentRequired": _dependencies,
        "items": _items,
        "multipleOf": _multiple_of,
        "oneOf": _union,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "properties": _properties,
        "propertyNames": _property_names,
        "required": _required,
        "type": _type,
        "unevaluatedItems": _unevaluated_items,
        "unevaluatedProperties": _unevaluated_properties,
        "uniqueItems": _unique_items,
    },
)
