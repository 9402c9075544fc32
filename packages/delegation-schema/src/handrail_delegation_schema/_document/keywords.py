"""JSON Schema's keywords: what each applies to, and where subschemas are."""

from collections.abc import Iterator
from typing import Any

from .._json import Json

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

COMBINERS = frozenset({"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf"})
CONDITIONS = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else"})

_NUMBER = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
BY_TYPE: dict[str, frozenset[str]] = {
    "object": frozenset(
        {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
        | {"minProperties", "maxProperties", "unevaluatedProperties"}
        | {"dependencies", "dependentRequired", "dependentSchemas"}
    ),
    "array": frozenset(
        {"items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems"}
        | {"uniqueItems", "contains", "minContains", "maxContains"}
    ),
    "string": frozenset(
        {"minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"}
    ),
    "number": _NUMBER,
    "integer": _NUMBER,
    "boolean": frozenset(),
    "null": frozenset(),
}
CONSTRAINTS = CONDITIONS.union({"type", "enum", "const"}, *BY_TYPE.values())

_HOLD_NAMED = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
_HOLD_SCHEMAS = CONDITIONS | {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}


def children(schema: Json) -> Iterator[Json]:
    """The subschemas directly in ``schema``. A property's name or an example is never taken for a keyword."""
    for keyword, held in schema.items():
        if keyword in _HOLD_NAMED and isinstance(held, dict):
            held = list(held.values())
        elif keyword not in _HOLD_SCHEMAS:
            continue
        for child in held if isinstance(held, list) else [held]:
            if isinstance(child, dict):
                yield child


def walk(schema: Json) -> Iterator[Json]:
    """``schema`` and every subschema in it."""
    waiting = [schema]
    while waiting:
        yield (schema := waiting.pop())
        waiting.extend(children(schema))


def declared_types(schema: Json) -> list[str] | None:
    """The types that ``type`` and OpenAPI's ``nullable`` allow, or None if the schema does not say."""
    declared = schema.get("type")
    if declared is None:
        return None
    types = [declared] if isinstance(declared, str) else declared
    return [*types, "null"] if schema.get("nullable") is True and "null" not in types else types


def allows(types: list[str], name: str) -> bool:
    """Whether values of the type ``name`` are among ``types``."""
    return name in types or (name == "integer" and "number" in types)


def required_names(schema: Json) -> list[str]:
    """The names in ``required``. Draft 3's ``required: true`` names none."""
    names = schema.get("required")
    return names if isinstance(names, list) else []


def array_items(schema: Json) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and of all later ones, in either draft's spelling."""
    items = schema.get("items", True)
    if isinstance(items, list):
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


def undeclared_values(schema: Json, unsaid: bool = True) -> Any:
    """A schema that every value under an undeclared key fits. ``unsaid`` stands in for a missing keyword."""
    rest = schema.get("additionalProperties", unsaid)
    patterns = schema.get("patternProperties")
    if not patterns:
        return rest
    takes_all = not patterns.keys().isdisjoint(("", ".*", "^.*"))
    return {"anyOf": [*patterns.values(), False if takes_all else rest]}


def type_of(value: Any) -> str:
    """The JSON type of a value. Every whole number is an integer."""
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "integer" if value % 1 == 0 else "number"
    return "null" if value is None else "object" if isinstance(value, dict) else "array"
