"""Texts that many events share, such as declarations and policies. Each is stored once, by its digest."""

from __future__ import annotations

from functools import lru_cache
from hashlib import sha256

from .database import Sql
from .errors import damaged

_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def text_digest(text: str) -> str:
    """The name under which the store keeps ``text``."""
    return sha256(text.encode()).hexdigest()[:32]


def put(sql: Sql, text: str) -> None:
    digest = text_digest(text)
    row = (digest, sql.cipher.encrypt(text, "texts", digest))
    sql.change("INSERT INTO handrail_texts VALUES (?, ?) ON CONFLICT DO NOTHING", row)


def get(sql: Sql, digest: str) -> str:
    known = sql.memo.texts
    if (text := known.get(digest)) is not None:
        return text
    found = sql.rows("SELECT value FROM handrail_texts WHERE digest = ?", (digest,))
    text = sql.cipher.decrypt(found[0][0], "texts", digest) if found else ""
    if text_digest(text) != digest:
        raise damaged(f"The text {digest}")
    if len(known) >= _REMEMBERED:
        known.clear()
    known[digest] = text
    return text
