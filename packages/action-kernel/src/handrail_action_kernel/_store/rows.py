"""What a store holds, and the rules for the names and values that go in."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from .._base.errors import StoreError
from .._base.json import dumps

MAX_NAME_BYTES = 1000
MAX_VALUE_BYTES = 256_000_000


@dataclass(frozen=True, slots=True)
class Event:
    """One entry of a stream. Its ``hash`` covers it and every entry before it."""

    stream: str
    seq: int
    type: str
    data: dict[str, Any]
    at: datetime
    by: str | None
    user_id: str | None
    hash: str

    def to_json(self) -> dict[str, Any]:
        """The event as JSON."""
        return {name: getattr(self, name) for name in self.__slots__} | {"at": stamp(self.at)}


@dataclass(frozen=True, slots=True)
class Record:
    """A value under a key, with the version that a compare-and-set names."""

    space: str
    key: str
    value: Any = field(repr=False)
    version: int
    user_id: str | None
    tag: str | None
    updated_at: datetime

    def to_json(self) -> dict[str, Any]:
        """The record as JSON."""
        return {name: getattr(self, name) for name in self.__slots__} | {"updated_at": stamp(self.updated_at)}


@dataclass(frozen=True, slots=True)
class Lease:
    """One holder's turn on a name. Pass it to ``Store.append`` to fence the write."""

    name: str
    token: str
    ttl: float


def stamp(moment: datetime | None = None) -> str:
    """A moment, or now, as text that sorts by time."""
    return (moment.astimezone(UTC) if moment else datetime.now(UTC)).isoformat("T", "microseconds")


def check_names(**names: str | None) -> None:
    """Refuse, alike in both dialects, a name that one of them could not index."""
    for what, name in names.items():
        if name is None or (type(name) is str and len(name) <= MAX_NAME_BYTES // 4 and name.isprintable()):
            continue
        if not isinstance(name, str):
            raise StoreError(f"{what} must be text, not {type(name).__name__}. Pass str({what}).")
        try:
            fits = len(name.encode()) <= MAX_NAME_BYTES and "\0" not in name
        except UnicodeEncodeError:
            fits = False
        if not fits:
            raise StoreError(
                f"{what} {name[:40]!r} cannot be stored. "
                f"Use valid Unicode of at most {MAX_NAME_BYTES} bytes, with no NUL."
            )


def encode(value: Any) -> str:
    """A value as the text that is stored."""
    try:
        text = dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"A store holds only JSON values: {error}.") from None
    if len(text) > MAX_VALUE_BYTES:
        raise StoreError(
            f"A value of {len(text):,} bytes is past the limit of {MAX_VALUE_BYTES:,}. Split it."
        )
    return text
