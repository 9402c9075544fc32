"""Refusing an option's value with a message that says what to give."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, TypeVar

from handrail._base.errors import ConfigurationError

T = TypeVar("T")


def check_names(given: Iterable[Any], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(known)}."
            raise ConfigurationError(f"{what} {name!r} is unknown. {hint}")


def check_id(name: str, value: Any) -> str | None:
    if value is not None and not (isinstance(value, str) and 0 < len(value) <= 500 and "\0" not in value):
        raise ConfigurationError(f"{name} must be text of 1 to 500 characters, not {value!r:.60}.")
    return value


def check_list(name: str, value: Any, kind: type[T], example: str) -> tuple[T, ...]:
    found = tuple(value) if isinstance(value, Iterable) else (value,)
    if value is None:
        return ()
    if isinstance(value, kind) or not all(isinstance(each, kind) for each in found):
        raise ConfigurationError(f"{name} must be a list such as {example}.")
    return found
