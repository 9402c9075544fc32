"""An event as its table holds it, and the hashes that chain a stream's events."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quote
from typing import Any, NamedTuple

from .._base.json import parse
from .cipher import Cipher
from .errors import damaged
from .rows import Event, encode

_SALT_LENGTH = 32


class EventRow(NamedTuple):
    """A row of ``handrail_events``, after the name of its stream."""

    stream: str
    seq: int
    type: str
    at: str
    actor: str | None
    user_id: str | None
    hash: str
    header: str | None
    data: str
    sealed: str | None
    salt: str | None
    """Of a body in clear."""
    digest: str | None = None
    """Of an encrypted body, whose salt is encrypted with it. Events of format 1 have neither."""
    id: int = 0


STORED = EventRow._fields[1:-1]
SELECTED = ", ".join(["s.name", *(f"e.{column}" for column in EventRow._fields[1:])])
"""What gives an ``EventRow``, from the streams ``s`` and the events ``e``."""
Start = tuple[str, int, str, str, str | None, str | None]
"""The fields of an ``EventRow`` before its hash."""
WIDTH = len(EventRow._fields)


def new_salt() -> str:
    return os.urandom(_SALT_LENGTH // 2).hex()


def digest_of(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def seal(values: Mapping[str, Any]) -> str:
    """Sealed values as they are stored. Their own salt keeps their digest from confirming a guess."""
    return encode({"": new_salt(), **values})


def link(previous: str, start: Start, header: str | None, digest: str | None) -> str:
    """The hash of an event, after the hash before it: of its clear header and its body's salted digest."""
    return sha256(f'[{_fields(previous, start)},{header or "null"},"{digest}"]'.encode()).hexdigest()


def hash_of(previous: str, row: EventRow) -> str:
    """The hash that a stored event should have. It takes no key."""
    return link(previous, row[:6], row.header, digest_of(row.salt + row.data) if row.salt else row.digest)


def format_1_hash_of(previous: str, row: EventRow) -> str:
    """The hash of an event of format 1, which covers the body itself."""
    return digest_of(f"[{_fields(previous, row[:6])}]{row.data}")


def _fields(previous: str, start: Start) -> str:
    # The same text as `dumps` gives, in a third of the time.
    stream, seq, type, at, by, user_id = start
    actor = "null" if by is None else quote(by)
    owner = "null" if user_id is None else quote(user_id)
    return f'"{previous}",{quote(stream)},{seq},{quote(type)},{quote(at)},{actor},{owner}'


def encrypted(cipher: Cipher, row: EventRow) -> EventRow:
    """A clear row with its body encrypted. Its hash stays the same."""
    body = f"{row.salt or ''}{row.data}"
    return row._replace(
        data=cipher.encrypt(body, "events", row.stream, row.seq),
        sealed=row.sealed and cipher.encrypt(row.sealed, "events", row.stream, row.seq, "sealed"),
        salt=None,
        digest=row.salt and digest_of(body),
    )


def decrypted(cipher: Cipher, row: EventRow) -> EventRow:
    """A row as it was before it was encrypted, if it was."""
    if row.salt:
        return row
    body = cipher.decrypt(row.data, "events", row.stream, row.seq)
    length = _SALT_LENGTH if row.digest else 0
    return row._replace(
        data=body[length:],
        sealed=row.sealed and cipher.decrypt(row.sealed, "events", row.stream, row.seq, "sealed"),
        salt=body[:length] or None,
        digest=None,
    )


def to_event(cipher: Cipher, row: EventRow) -> Event:
    """The event that a row holds, or ``DamagedError``."""
    try:
        row = decrypted(cipher, row)
        data, sealed = parse(row.data), parse(row.sealed) if row.sealed else {}
        sealed.pop("" if row.salt else "salt", None)
        at = datetime.fromisoformat(row.at)
    except (AttributeError, TypeError, ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or bytes in map(type, row):
        raise damaged(f"Event {row.seq} of {row.stream}")
    return Event(
        row.stream,
        row.seq,
        row.type,
        data,
        at,
        row.actor,
        row.user_id,
        row.hash,
        sealed,
        row.header,
        row.salt,
        row.id,
    )
