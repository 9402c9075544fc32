"""Finding words in a stream's names and first event, which may be encrypted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .chain import SELECTED, EventRow, to_event
from .database import Sql, in_batches, marks
from .errors import DamagedError

_NAMES = ("name", "user_id", "tool", "agent", "session_id", "run_id", "rule", "key")
_ALL_NAMES = " || ' ' || ".join(f"coalesce(s.{name}, '')" for name in _NAMES)
MAY_HAVE_WORD = (
    "EXISTS (SELECT 1 FROM handrail_events e WHERE e.stream_id = s.id AND e.seq = 1 "
    f"AND lower({_ALL_NAMES} || e.data) LIKE ?)"
)
"""Lets the database pass over the streams in clear that surely lack a word."""


def like_patterns(text: str) -> list[str]:
    """Parameters for ``MAY_HAVE_WORD``: of the words that JSON writes as they are."""
    return [f"%{word}%" for word in text.lower().split()[:10] if re.fullmatch(r"[a-z0-9@._-]{2,100}", word)]


def searchable(sql: Sql, rows: list[dict[str, Any]]) -> dict[str, str]:
    """For each stream, the text in which words are looked for. Sealed values are no part of it."""
    texts = {row["name"]: "\n".join(str(row[name] or "") for name in _NAMES[1:]) for row in rows}
    for some in in_batches([row["id"] for row in rows]):
        statement = (
            f"SELECT {SELECTED} FROM handrail_streams s JOIN handrail_events e ON e.stream_id = s.id "
            f"WHERE s.id IN ({marks(some)}) AND e.seq = 1"
        )
        for first in map(EventRow._make, sql.rows(statement, some)):
            try:
                data = to_event(sql.cipher, first).data
            except DamagedError:
                continue
            message = data.get("message")
            said = message.get("text") if isinstance(message, dict) else message
            texts[first.stream] += "\n" + "\n".join(_leaves([data.get("inputs"), data.get("intent"), said]))
    return {name: f"{str(name).partition('/')[2]}\n{text}".lower() for name, text in texts.items()}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)
