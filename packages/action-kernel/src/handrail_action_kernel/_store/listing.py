"""What streams are found by. Each change lies in an event's clear header, which the chain covers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from .._base.json import canonical, dumps

_LONGEST = 2000


class Listing(NamedTuple):
    """What an event changes in how its stream is found. ``None`` keeps a value, and ``""`` clears it."""

    phase: str | None = None
    tool: str | None = None
    agent: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    parent: str | None = None
    replaces: str | None = None
    undoes: str | None = None
    rule: str | None = None
    key: str | None = None
    """A stream that has one leaves a tombstone when it is pruned."""
    digest: str | None = None
    """From ``inputs_digest``."""
    doubt: str | None = None
    """Set while it is not known how much of the effect has happened."""
    expires_at: str | None = None
    decision: str | None = None
    """What the event's author decided. The stream is found by each such decision, and lists its last."""
    labels: Mapping[str, str] | None = None
    """These are added to the stream's."""


FIELDS = Listing._fields[:-1]
_LISTED = frozenset(FIELDS)
COLUMNS = ("kind", *FIELDS, "created_at", "updated_at", "decided_at")
"""The columns of a stream's row that its headers add up to."""


def inputs_digest(inputs: Any) -> str:
    """Equal for equal JSON values, whatever the order of their keys. 7.0 is 7."""
    return sha256(canonical(_with_whole_numbers(inputs)).encode()).hexdigest()


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def indexable(text: str) -> str:
    """``text``, or its start and a digest if a database could not index it."""
    if len(text) <= _LONGEST // 4 and text.isprintable():
        return text
    raw = text.encode(errors="surrogatepass")
    if len(raw) <= _LONGEST and text.encode(errors="replace") == raw and "\0" not in text:
        return text
    return f"{ascii(text[:40])[1:-1]}...{sha256(raw).hexdigest()}"


def label(name: str, value: str) -> str:
    """A label as its table has it."""
    return indexable(dumps([name, value]))


def to_header(listing: Listing, keyed: Callable[[str], str]) -> dict[str, Any]:
    """The part of an event's header that holds ``listing``."""
    header: dict[str, Any] = {}
    for name, value in zip(FIELDS, listing[:-1], strict=True):
        if value is not None:
            header[name] = indexable(value)
    if listing.digest:
        header["digest"] = keyed(listing.digest)
    if listing.labels:
        header["labels"] = dict(listing.labels)
    return header


class Actor(NamedTuple):
    """One decision on a stream."""

    seq: int
    actor: str | None
    decision: str
    at: str


@dataclass(slots=True)
class Changes:
    """What some events' headers add up to: columns of the stream's row, and rows of labels and actors."""

    columns: dict[str, str | None] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    actors: list[Actor] = field(default_factory=list)

    def add(self, stream: str, seq: int, at: str, by: str | None, header: Mapping[str, Any]) -> None:
        columns = self.columns
        if seq == 1:
            columns["kind"] = stream.partition("/")[0][:100]
            columns["created_at"] = columns["updated_at"] = at
        for name, value in header.items():
            if name in _LISTED:
                columns[name] = value or None
                columns["updated_at"] = at
        if "labels" in header:
            self.labels.update(label(name, value) for name, value in header["labels"].items())
        if header.get("decision"):
            columns["decided_at"] = at
            self.actors.append(Actor(seq, by, header["decision"], at))
