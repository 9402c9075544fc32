"""Whether the user said a value, as a whole token."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from unicodedata import category

_WIDTH = 8
# Marks that make one token of what stands on both sides, as in an address, a path or a number.
_JOINED_BEFORE = r"(?:[-\u2212./\\@+~]|\w['’%=&?#*!$^|]+)\Z"
_JOINED_AFTER = r"(?!['’]s\b)[-./\\@+~'’%=&?#*!$^|:]+\w"
_THOUSANDS = ",\u00a0\u2009\u202f"  # Many locales group digits with a thin or no-break space.
_UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"

_hearing: ContextVar[tuple[Sequence[str], dict[Any, bool]]] = ContextVar("hearing")


@contextmanager
def listening(messages: Sequence[str]) -> Iterator[dict[Any, bool]]:
    """Let ``said`` see these messages. It gives the answers that ``said`` has found meanwhile."""
    answers: dict[Any, bool] = {}
    token = _hearing.set((messages, answers))
    try:
        yield answers
    finally:
        _hearing.reset(token)


def said(value: str | float | None) -> bool:
    """The function that conditions call."""
    if value is None:
        return False
    messages, answers = _hearing.get()
    if value not in answers:
        answers[value] = any(_stands_in(text, message) for text in _spellings(value) for message in messages)
    return answers[value]


def _spellings(value: str | float) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        return
    yield str(value)
    for places in range(3):
        if round(value, places) == value:
            yield from (f"{value:.{places}f}", f"{value:,.{places}f}")


def _stands_in(text: str, message: str) -> bool:
    start = message.find(text) if text.strip() else -1
    while start >= 0:
        end = start + len(text)
        before, after = message[max(0, start - _WIDTH) : start], message[end : end + _WIDTH]
        if text.isascii():  # Some scripts put no space round a foreign word.
            before, after = re.sub(_UNSPACED, " ", before), re.sub(_UNSPACED, " ", after)
        if not (
            _is_in_word(before[-1:])
            or _is_in_word(after[:1])
            or re.search(_JOINED_BEFORE, before)
            or re.match(_JOINED_AFTER, after)
            or (text[0].isdigit() and re.search(rf"\d[{_THOUSANDS}:]\Z", before))
            or (text[-1].isdigit() and re.match(rf"[{_THOUSANDS}]\d", after))
        ):
            return True
        start = message.find(text, start + 1)
    return False


def _is_in_word(character: str) -> bool:
    return bool(character) and (character == "_" or category(character)[0] in "LNM")
