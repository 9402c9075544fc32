"""Recognises schemas that no value fits, so that conversion drops them. It may miss one, and never errs."""

import math
from typing import Any

from .._json import Json
from .alternatives import Alternatives
from .keywords import (
    COMBINERS,
    CONSTRAINTS,
    allows,
    array_items,
    declared_types,
    required_names,
    undeclared_values,
)

_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def is_impossible(kind: str, plain: Json, alternatives: Alternatives) -> bool:
    """Whether ``plain``, which has no references or unions left, refuses every value of one type."""
    for part in (plain, *plain.get("allOf", ())):
        if isinstance(part, dict) and "not" in part and _takes_every(kind, part["not"], alternatives):
            return True
    if kind in ("integer", "number"):
        return _bounds_cross(plain, is_whole=kind == "integer")
    size = _SIZES.get(kind)
    if size and _bound(plain, f"min{size}", 0) > _bound(plain, f"max{size}", math.inf):
        return True
    needed = []
    if kind == "object":
        properties = plain.get("properties", {})
        needed = [properties.get(name, undeclared_values(plain)) for name in required_names(plain)]
    elif kind == "array" and plain.get("minItems"):
        first, later = array_items(plain)
        needed = [*first, later][: int(plain["minItems"])]
    return not all(map(alternatives.of, needed))


def allowed_options(options: list[Any], plain: Json) -> list[Any]:
    """The values of an ``enum`` or ``const`` that the schema's other lists of values leave."""
    for part in (plain, *plain.get("allOf", ())):
        if not isinstance(part, dict):
            continue
        if "const" in part:
            options = [option for option in options if option == part["const"]]
        if "enum" in part and part["enum"] is not options:
            options = [option for option in options if option in part["enum"]]
    return options


def _takes_every(kind: str, schema: Any, alternatives: Alternatives) -> bool:
    if (
        isinstance(schema, dict)
        and CONSTRAINTS.intersection(schema) == {"type"}
        and COMBINERS.isdisjoint(schema)
    ):
        return allows(declared_types(schema) or [], kind)
    return alternatives.takes_all(schema)


def _bounds_cross(plain: Json, *, is_whole: bool) -> bool:
    least, most = _bound(plain, "minimum", -math.inf), _bound(plain, "maximum", math.inf)
    above, below = _bound(plain, "exclusiveMinimum", -math.inf), _bound(plain, "exclusiveMaximum", math.inf)
    if is_whole and abs(max(least, above)) < math.inf:
        least = math.ceil(least) if least > above else math.floor(above) + 1
    return least > most or above >= min(most, below) or least >= below


def _bound(plain: Json, keyword: str, unsaid: float) -> float:
    value: float = plain.get(keyword, unsaid)
    return value if type(value) in (int, float) else unsaid
