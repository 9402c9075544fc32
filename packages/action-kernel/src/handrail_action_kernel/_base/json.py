"""The one JSON form in which values are stored, hashed and compared."""

import json
from typing import Any

MAX_DEPTH = 100

# With no check for cycles, which then end as a RecursionError, like any value that nests too deep.
dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
canonical = json.JSONEncoder(separators=(",", ":"), allow_nan=False, sort_keys=True).encode
_decode = json.JSONDecoder().raw_decode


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
