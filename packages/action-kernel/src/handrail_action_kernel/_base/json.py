"""The one JSON form in which values are stored, hashed and compared."""

import json
from _json import encode_basestring_ascii, make_encoder
from typing import Any

MAX_DEPTH = 100

# `json.dumps` builds this encoder anew for each value, which takes longer than a small value does.
_encode = make_encoder(
    markers=None,  # With no check for cycles, which then end as a RecursionError, as deep nesting does.
    default=json.JSONEncoder().default,
    encoder=encode_basestring_ascii,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)
canonical = json.JSONEncoder(separators=(",", ":"), allow_nan=False, sort_keys=True).encode
_decode = json.JSONDecoder().raw_decode


def dumps(value: Any) -> str:
    """A value as compact JSON in ASCII. NaN and the infinities raise ``ValueError``."""
    return "".join(_encode(value, 0))


def parse(text: str) -> Any:
    """The value that ``dumps`` made ``text`` from. Faster than ``json.loads``, as it expects no spaces."""
    return _decode(text)[0]


def too_deep(value: Any) -> bool:
    """Whether a JSON value nests more than ``MAX_DEPTH`` levels."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return False
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    return True
