"""Words a failed keyword so that a model can mend its answer. The payload's values are never quoted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from .._document.keywords import type_of
from .._errors import Path, show_path
from .._json import Json, dump

if TYPE_CHECKING:
    from jsonschema import ValidationError

_LONGEST = 600
_MOST_ADVICE = 10
_TYPE_NAMES = {"null": "null", "array": "an array", "integer": "an integer", "object": "an object"}
_RULES = {
    "minimum": "must be at least {rule}",
    "maximum": "must be at most {rule}",
    "exclusiveMinimum": "must be greater than {rule}",
    "exclusiveMaximum": "must be less than {rule}",
    "multipleOf": "must be a multiple of {rule}",
    "minLength": "must have at least {rule} characters, and has {size}",
    "maxLength": "must have at most {rule} characters, and has {size}",
    "minItems": "must have at least {rule} items, and has {size}",
    "maxItems": "must have at most {rule} items, and has {size}",
    "minProperties": "must have at least {rule} keys, and has {size}",
    "maxProperties": "must have at most {rule} keys, and has {size}",
    "contains": "must have an item that fits {rule}",
    "minContains": "must have at least {rule} items that fit 'contains'",
    "maxContains": "must have at most {rule} items that fit 'contains'",
    "not": "must not fit {rule}",
    "None": "is not allowed. Remove it",
}


class Finding(NamedTuple):
    """A problem, with the types or values that would mend it, by which a union sums up its branches."""

    path: Path
    message: str
    types: tuple[str, ...] = ()
    values: tuple[str, ...] = ()


def word(error: ValidationError) -> Iterator[Finding]:
    """The findings behind one of jsonschema's errors."""
    path, keyword = tuple(error.path), str(error.validator)
    value: Any = error.instance
    rule: Any = error.validator_value
    if isinstance(rule, Finding):
        yield rule._replace(path=path + rule.path)
    elif keyword in ("const", "enum"):
        yield _wrong_value(path, map(dump, [rule] if keyword == "const" else rule))
    elif keyword in _RULES:
        size = len(value) if isinstance(value, str | list | dict) else 0
        yield Finding(path, _RULES[keyword].format(rule=show(rule), size=size))
    else:
        yield Finding(path, _shorten(error.message))


def wrong_type(types: Iterable[str], value: Any) -> Finding:
    """Says which types are wanted, and which came."""
    types = tuple(dict.fromkeys(types))
    *wanted, found = (_TYPE_NAMES.get(name, f"a {name}") for name in (*types, type_of(value)))
    return Finding((), f"must be {' or '.join(wanted)}, not {found}", types=types)


def missing(name: str, schema: Any) -> Finding:
    """Says that a key is missing, and what goes under it."""
    hints = {key: schema[key] for key in ("type", "enum") if isinstance(schema, dict) and key in schema}
    return Finding((name,), f"is required but missing. Add it{f', as {show(hints)}' if hints else ''}")


def no_branch_fits(results: list[list[Finding]], value: Any) -> list[Finding]:
    """From each branch's findings, those of the branch that was meant, or a choice among the nearest."""
    typed = [found for found in results if not any(each.types and not each.path for each in found)]
    if not typed:
        types = (name for found in results for each in found if not each.path for name in each.types)
        return [wrong_type(types, value)]
    tags = [
        {each.path: each.values for each in found if each.values and len(each.path) < 2} for found in typed
    ]
    for path in tags[0] if len(typed) > 1 else ():
        if all(path in wrong for wrong in tags):
            return [_wrong_value(path, (option for wrong in tags for option in wrong[path]))]
    distances = [(bool(wrong), len(found)) for wrong, found in zip(tags, typed, strict=True)]
    least = min(distances)
    nearest = [found for found, distance in zip(typed, distances, strict=True) if distance == least]
    certain = set(nearest[0]).intersection(*nearest)
    findings = [each for each in nearest[0] if each in certain]
    choices = ([each for each in found if each not in certain] for found in nearest)
    options = dict.fromkeys(" and ".join(map(_relative, found[:3])) for found in choices if found)
    if options:
        listed = "; or ".join(islice(options, _MOST_ADVICE))
        findings.append(Finding((), _shorten(f"fits none of the allowed forms. Mend one of these: {listed}")))
    return findings


def show(rule: Any) -> str:
    """A part of the schema as JSON, cut short if it is long."""
    return _shorten(dump(rule))


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."


def _wrong_value(path: Path, options: Iterable[str]) -> Finding:
    values = tuple(dict.fromkeys(options))
    wanted = values[0] if len(values) == 1 else f"one of [{', '.join(values)}]"
    return Finding(path, f"must be {_shorten(wanted)}", values=values)


def _relative(finding: Finding) -> str:
    return f"{show_path(finding.path)[1:].lstrip('.') or 'it'} {finding.message}"


def unknown_keys(keys: list[str], value: Json, schema: Json) -> Iterator[Finding]:
    """Says that each of ``keys`` is not allowed, and for the first few what may have been meant."""
    if not keys:
        return
    declared, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    unused = [name for name in declared if name not in value]
    allowed = f". The keys are {show([*declared])}" if declared else ""
    if patterns:
        allowed += f". A key may match one of {show([*patterns])}"
    for key in keys[:_MOST_ADVICE]:
        close = get_close_matches(key, unused, n=1)
        advice = f"Did you mean {dump(close[0])}?" if close else f"Remove it{allowed}"
        yield Finding((key,), f"is not an allowed key. {advice}")
    for key in keys[_MOST_ADVICE:]:
        yield Finding((key,), "is not an allowed key. Remove it")
