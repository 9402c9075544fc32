"""Rewrites ``$ref``, ``allOf``, ``anyOf`` and ``oneOf`` as a flat list of plain schemas.

The result may allow more than the schema did, never less; validation uses the schema as it was written.
"""

from collections.abc import Iterable
from functools import cached_property, reduce
from itertools import zip_longest
from typing import Any

from .._json import MAX_DEPTH, Json
from .keywords import (
    COMBINERS,
    CONSTRAINTS,
    allows,
    array_items,
    declared_types,
    required_names,
    undeclared_values,
)
from .references import References

MAX_COMBINATIONS = 64
MAX_ALTERNATIVES = 5_000

Parts = tuple[Json, ...]
"""Schemas that all apply to one value. Each is the same object every time, so recursion can be seen."""

_GIVE_SHAPE = COMBINERS | {"type", "properties", "additionalProperties", "items", "enum", "const"}
_CONDITIONAL = ("if", "then", "else")
_FIRST_OR_BOTH = CONSTRAINTS - {
    *("type", "properties", "additionalProperties", "items", "prefixItems", "additionalItems"),
    *("allOf", *_CONDITIONAL),
}


class Alternatives:
    """Expands the schemas of one document."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._done: dict[int, tuple[Json, list[Parts]]] = {}
        self.unfollowed: list[str] = []

    @cached_property
    def _references(self) -> References:
        return References(self._document)

    def of(self, schema: Any, room: int = MAX_DEPTH) -> list[Parts]:
        """A value fits ``schema`` only if it fits all parts of one of these. Its own part comes first."""
        if isinstance(schema, bool):
            return [()] if schema else []
        if "not" in schema and self.takes_all(schema["not"]):
            return []
        if schema.keys().isdisjoint(COMBINERS):
            return [(schema,)]
        if not room:
            return [()]
        if id(schema) not in self._done:
            # A schema that is its own alternative adds none. Holding it also keeps its id in use.
            self._done[id(schema)] = schema, []
            self._done[id(schema)] = schema, self._expand(schema, room - 1)
        return self._done[id(schema)][1]

    def takes_all(self, schema: Any, room: int = 8) -> bool:
        """Whether every value surely fits ``schema``."""
        if isinstance(schema, bool):
            return schema
        if not room or CONSTRAINTS.intersection(schema) - {"allOf", "anyOf"} or "$dynamicRef" in schema:
            return False
        for word, enough in (("allOf", all), ("anyOf", any)):
            if word in schema and not enough(self.takes_all(each, room // 2) for each in schema[word]):
                return False
        if "$ref" not in schema:
            return True
        target = self._references.follow(schema, schema["$ref"])
        return target is not None and self.takes_all(target, room - 1)

    def _expand(self, schema: Json, room: int) -> list[Parts]:
        own = {keyword: value for keyword, value in schema.items() if keyword not in COMBINERS}
        found: list[Parts] = [(own,)]
        targets = [self._follow(schema, schema[key]) for key in ("$ref", "$dynamicRef") if key in schema]
        for member in (*targets, *schema.get("allOf", ())):
            combined = _combine(found, self.of(member, room))
            if combined is None:
                own.setdefault("allOf", []).append(member)
            else:
                found = combined
        for keyword in ("anyOf", "oneOf"):
            if keyword not in schema:
                continue
            branches = schema[keyword]
            options = [parts for branch in branches for parts in self.of(branch, room)]
            only_checks = all(
                isinstance(branch, dict) and _GIVE_SHAPE.isdisjoint(branch) for branch in branches
            )
            has_shape = any("type" in part or "properties" in part for parts in found for part in parts)
            combined = None if only_checks and has_shape else _combine(found, options)
            if combined is None:
                own[keyword] = branches
            else:
                found = combined
        if len(found) > 1:
            # These count what every fitting branch declares, so beside one branch they would allow less.
            own.pop("unevaluatedProperties", None)
            own.pop("unevaluatedItems", None)
        return found

    def _follow(self, schema: Json, reference: str) -> Any:
        target = self._references.follow(schema, reference)
        if target is None:
            self.unfollowed.append(reference)
            return True
        return target


def _combine(left: list[Parts], right: list[Parts]) -> list[Parts] | None:
    """Each of ``left`` with each of ``right``, or None if that multiplies past the limit."""
    if len(left) > 1 and len(right) > 1 and len(left) * len(right) > MAX_COMBINATIONS:
        return None
    if len(left) * len(right) > MAX_ALTERNATIVES:
        return None
    if len(left) == len(right) == 1:
        return [tuple({id(part): part for part in left[0] + right[0]}.values())]
    pairs = ({id(part): part for part in first + second} for first in left for second in right)
    return list({identity(pair.values()): tuple(pair.values()) for pair in pairs}.values())


def identity(parts: Iterable[Json]) -> frozenset[int]:
    """The same for two sets of parts that differ only in descriptions and the like."""
    return frozenset([id(part) for part in parts if not CONSTRAINTS.isdisjoint(part)])


def merge(parts: Parts) -> Json:
    """One plain schema for ``parts``. What has no place in it is kept under ``allOf``."""
    return reduce(_merge, parts) if parts else {}


def _merge(first: Json, second: Json) -> Json:
    merged = {**second, **first}
    if CONSTRAINTS.isdisjoint(first) and "nullable" not in first:
        return merged
    aside = [*first.get("allOf", ()), *second.get("allOf", ())]
    for keyword, value in second.items():
        if keyword not in first or keyword not in _FIRST_OR_BOTH:
            continue
        if keyword.startswith(("min", "max")):
            merged[keyword] = (max if keyword.startswith("min") else min)(first[keyword], value)
        elif keyword == "required":
            merged[keyword] = list(dict.fromkeys(required_names(first) + required_names(second)))
        elif keyword == "enum":
            merged[keyword] = [option for option in first[keyword] if option in value]
        elif first[keyword] != value:
            aside.append({keyword: value})
    if "if" in first and "if" in second:
        for keyword in _CONDITIONAL:
            if keyword not in first:
                merged.pop(keyword, None)
        aside.append({keyword: second[keyword] for keyword in _CONDITIONAL if keyword in second})
    if aside:
        merged["allOf"] = aside
    _merge_types(merged, first, second)
    _merge_properties(merged, first, second)
    _merge_items(merged, first, second)
    return merged


def _merge_types(merged: Json, first: Json, second: Json) -> None:
    ours, theirs = declared_types(first), declared_types(second)
    merged.pop("nullable", None)
    if ours is not None and theirs is not None:
        merged["type"] = [
            name for name in dict.fromkeys(ours + theirs) if allows(ours, name) and allows(theirs, name)
        ]
    elif ours or theirs or "type" in merged:
        merged["type"] = ours or theirs or []


def _merge_properties(merged: Json, first: Json, second: Json) -> None:
    ours, theirs = first.get("properties", {}), second.get("properties", {})
    our_rest, their_rest = undeclared_values(first), undeclared_values(second)
    if ours or theirs:
        merged["properties"] = {
            name: _both(ours.get(name, our_rest), theirs.get(name, their_rest)) for name in {**ours, **theirs}
        }
    if "additionalProperties" in merged:
        merged["additionalProperties"] = _both(our_rest, their_rest)


def _merge_items(merged: Json, first: Json, second: Json) -> None:
    if "items" not in merged and "prefixItems" not in merged:
        return
    (ours, our_rest), (theirs, their_rest) = array_items(first), array_items(second)
    merged.pop("additionalItems", None)
    merged["items"] = _both(our_rest, their_rest)
    if ours or theirs:
        merged["prefixItems"] = [
            _both(our_rest if our is None else our, their_rest if their is None else their)
            for our, their in zip_longest(ours, theirs)
        ]


def _both(first: Any, second: Any) -> Any:
    if first is True or second is False or first is second:
        return second
    return first if second is True or first is False else {"allOf": [first, second]}
