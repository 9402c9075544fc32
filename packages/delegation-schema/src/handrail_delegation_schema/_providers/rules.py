"""What each provider's schemas may hold."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from .._document.keywords import BY_TYPE
from .._names import plain_key

Test = Callable[[Any], object]


class Rules(NamedTuple):
    """One provider's dialect of JSON Schema."""

    name: str
    keeps: Mapping[str, Mapping[str, Test]]
    """By type, the keywords that it enforces, each with a test of the values that it takes."""
    objects: Literal["closed", "closed_unless_said", "open"]
    recursion: Literal["any", "through_optional", "refused", "no_refs"]
    all_required: bool = False
    spell: Callable[[str], str] | None = None
    one_string_rule: bool = False
    strict: bool = True

    def loose(self) -> "Rules":
        """The dialect outside strict mode, where only the root and the keys have rules."""
        recursion: Any = "no_refs" if self.recursion == "no_refs" else "any"
        return Rules(self.name, _EVERYTHING, "open", recursion, spell=self.spell, strict=False)


def _always(value: Any) -> bool:
    return True


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_int64(value: Any) -> bool:
    return type(value) is int and abs(value) < 10**18


def _is_short(count: Any) -> bool:
    # llama.cpp writes a rule for each repetition, and refuses a grammar with some thousands of them.
    return type(count) is int and count <= 500


_NOT_REGULAR = re.compile(r"\(\?(?!:)|\\[bBkAZz1-9]")
_LITERAL = r"(?:[\w @:/,=#%~-]|\\[.+*?()|])"
_REPEAT = r"(?:[*+?]|\{\d\d?(?:,\d{0,2})?\})?"
_ATOM = rf"(?:(?:{_LITERAL}|\[[\w @:/,=#%~.+-]+\]){_REPEAT})"
# llama.cpp has no \d or \w, and its "." and "[^x]" match a quote, which would end the JSON string.
_GRAMMAR_PATTERN = re.compile(rf"\^(?:{_ATOM}|\({_ATOM}+(?:\|{_ATOM}+)*\)[*+?]?)+\$", re.ASCII)


def _is_regular(pattern: str) -> bool:
    return not _NOT_REGULAR.search(pattern)


def _keeps(**by_type: Mapping[str, Test]) -> dict[str, Mapping[str, Test]]:
    return {name: {"enum": _always, **by_type.get(name, {})} for name in ("string", "number", "integer")} | {
        name: by_type.get(name, {}) for name in ("boolean", "null", "array", "object")
    }


_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_RANGE = ("minimum", "maximum")
_BOUNDS = (*_RANGE, "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minItems", "maxItems")
_ENUM = {"enum": _always}

_EVERYTHING = _keeps(
    string=dict.fromkeys(BY_TYPE["string"], _always),
    number=dict.fromkeys(BY_TYPE["number"], _is_number),
    integer=dict.fromkeys(BY_TYPE["integer"], _is_number),
    boolean=_ENUM,
    array=dict.fromkeys(_COUNTS, _always),
    object=dict.fromkeys(("minProperties", "maxProperties"), _always),
)

PROVIDERS = {
    "openai": Rules(
        "OpenAI",
        _keeps(
            string={"pattern": _is_regular, "format": _FORMATS.__contains__},
            number=dict.fromkeys(_BOUNDS, _is_number),
            integer=dict.fromkeys(_BOUNDS, _is_number),
            boolean=_ENUM,
            array=dict.fromkeys(_COUNTS, _always),
        ),
        objects="closed",
        recursion="any",
        all_required=True,
    ),
    "anthropic": Rules(
        "Anthropic",
        _keeps(
            string={"pattern": _is_regular, "format": (_FORMATS | {"uri"}).__contains__},
            boolean=_ENUM,
            array={"minItems": (0, 1).__contains__},
        ),
        objects="closed",
        recursion="refused",
        spell=plain_key,
    ),
    "gemini": Rules(
        "Gemini",
        _keeps(
            string={"format": _FORMATS.__contains__},
            number=dict.fromkeys(_RANGE, _is_number),
            integer=dict.fromkeys(_RANGE, _is_number),
            array=dict.fromkeys(_COUNTS, _always),
        ),
        objects="open",
        recursion="through_optional",
    ),
    "llamacpp": Rules(
        "llama.cpp",
        _keeps(
            string={
                "pattern": _GRAMMAR_PATTERN.fullmatch,
                "format": {"date-time", "time", "date", "uuid"}.__contains__,
                "minLength": _is_short,
                "maxLength": _is_short,
            },
            integer=dict.fromkeys(_BOUNDS, _is_int64),
            boolean=_ENUM,
            array=dict.fromkeys(_COUNTS, _is_short),
        ),
        objects="closed_unless_said",
        recursion="no_refs",
        one_string_rule=True,
    ),
}
