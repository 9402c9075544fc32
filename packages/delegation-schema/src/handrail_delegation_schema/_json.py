"""Copies and reads JSON data, up to a fixed depth."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from ._errors import SchemaError

MAX_DEPTH = 100

Json = dict[str, Any]

_SCALARS = frozenset({str, int, float, bool, type(None)})

dump = json.JSONEncoder(ensure_ascii=False).encode


def copy(value: Any, room: int = MAX_DEPTH) -> Any:
    """``value`` in new dicts and lists. ``SchemaError`` if it is nested too deep or is not JSON data."""
    if type(value) is dict or (type(value) is not list and isinstance(value, Mapping)):
        if room:
            copied = {**value}
            for key, item in copied.items():
                if not isinstance(key, str):
                    raise SchemaError(f"The key {key!r} is not a string, as JSON's keys must be. Quote it.")
                if type(item) not in _SCALARS:
                    copied[key] = copy(item, room - 1)
            return copied
    elif isinstance(value, list | tuple):
        if room:
            return [item if type(item) in _SCALARS else copy(item, room - 1) for item in value]
    elif value is None or isinstance(value, str | int | float):
        return value
    else:
        raise SchemaError(
            f"A value of type {type(value).__name__} is not JSON data. "
            "Use dicts, lists, strings, numbers, booleans and None."
        )
    raise SchemaError(f"Objects and arrays are nested more than {MAX_DEPTH} levels deep. Flatten them.")


def load(text: str | bytes) -> Any:
    """The value of JSON text, or ``ValueError``."""
    try:
        return json.loads(text, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
