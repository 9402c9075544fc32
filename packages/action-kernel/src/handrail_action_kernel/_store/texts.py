"""Texts that many events share, such as declarations and policies. Each is stored once, by its digest."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

from .database import Sql
from .errors import DamagedError, damaged

_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def text_digest(text: str) -> str:
    """The name under which the store keeps ``text``."""
    return sha256(text.encode()).hexdigest()[:32]


def put(sql: Sql, text: str) -> None:
    """Store a text, also in place of a damaged copy, which would spoil every new event that names it."""
    digest = text_digest(text)
    with suppress(DamagedError):
        _read(sql, digest)
        return
    sql.change(
        "INSERT INTO handrail_texts VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET value = excluded.value",
        (digest, sql.cipher.encrypt(text, "texts", digest)),
    )


def get(sql: Sql, digest: str) -> str:
    known = sql.memo.texts
    if (text := known.get(digest)) is not None:
        return text
    text = _read(sql, digest)
    if len(known) >= _REMEMBERED:
        known.clear()
    known[digest] = text
    return text


def _read(sql: Sql, digest: str) -> str:
    for (stored,) in sql.rows("SELECT value FROM handrail_texts WHERE digest = ?", (digest,)):
        if text_digest(text := sql.cipher.decrypt(stored, "texts", digest)) == digest:
            return text
    raise damaged(f"The text {digest}")
