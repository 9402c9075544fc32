"""What a store holds, and the rules for the names and values that go in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .._base.errors import StoreError
from .._base.json import dumps, parse
from .listing import Listing

MAX_NAME_BYTES = 2000
_SURELY_FITS = MAX_NAME_BYTES // 4
MAX_INDEXED_BYTES = 2600  # What one entry of a Postgres index can hold.
MAX_VALUE_BYTES = 256_000_000


class NewEvent(NamedTuple):
    """An event to append. ``by`` and ``at`` default to the append's and to now."""

    type: str
    data: Mapping[str, Any]
    by: str | None = None
    at: datetime | None = None
    sealed: Mapping[str, Any] | None = None
    """The real values of what ``data`` redacts. No export or command shows them."""
    listing: Listing | None = None
    """What this event changes in how its stream is found."""
    texts: Sequence[str] = ()
    """Texts that ``data`` names by ``text_digest``. The store keeps each once."""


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
    sealed: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The real values of what ``data`` redacts."""
    header: str | None = field(default=None, repr=False)
    """What the event changed in its stream's listing, as JSON text."""
    salt: str | None = field(default=None, repr=False)
    """What ``data`` is hashed with. Events of format 1 have none."""
    position: int = field(default=0, repr=False, compare=False)
    """Its place in the order in which the store took all events. Only an event that was read has one."""

    def real(self, name: str, default: Any = None) -> Any:
        """A value of ``data``, with its secrets."""
        return self.sealed[name] if name in self.sealed else self.data.get(name, default)

    def to_json(self) -> dict[str, Any]:
        """The event as JSON, without its sealed values."""
        return {
            "stream": self.stream,
            "seq": self.seq,
            "type": self.type,
            "data": self.data,
            "at": stamp(self.at),
            "by": self.by,
            "user_id": self.user_id,
            "hash": self.hash,
            "header": self.header and parse(self.header),
            "salt": self.salt,
        }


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
    for name in names.values():
        if name is not None and not (type(name) is str and len(name) <= _SURELY_FITS and name.isprintable()):
            _check_lengths(names, MAX_NAME_BYTES)


def _check_lengths(names: Mapping[str, str | None], limit: int) -> None:
    for what, name in names.items():
        if name is None:
            continue
        if not isinstance(name, str):
            raise StoreError(f"{what} must be text, not {type(name).__name__}. Pass str({what}).")
        try:
            fits = len(name.encode()) <= limit and "\0" not in name
        except UnicodeEncodeError:
            fits = False
        if not fits:
            raise StoreError(
                f"{what} {name[:40]!r} cannot be stored. "
                f"Use valid Unicode of at most {limit} bytes, with no NUL."
            )


def check_record_names(space: str, **names: str | None) -> None:
    """Refuse a record's name that, with its space, could not be indexed. A key alone may be longer."""
    check_names(space=space)
    _check_lengths({"key": names.pop("key", None)}, MAX_INDEXED_BYTES - len(space.encode()))
    _check_lengths(names, min(MAX_NAME_BYTES, MAX_INDEXED_BYTES - len(space.encode())))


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
