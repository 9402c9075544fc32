"""The store's own secret. It keys the digests that lie in clear, and shows whether a process has the keys."""

from __future__ import annotations

import hmac
import os

from .._base.errors import StoreError
from .cipher import MARK
from .database import Sql


def create(sql: Sql) -> None:
    secret = os.urandom(32).hex()
    sql.change("INSERT INTO handrail_secret VALUES (1, ?)", (sql.cipher.encrypt(secret, "secret", 1),))


def unlock(sql: Sql, *, writing: bool) -> None:
    """Raise unless this process has the store's keys. The first write with keys makes them required."""
    memo = sql.memo
    must_encrypt = writing and bool(sql.cipher.prefix)
    if memo.secret and (memo.secret_is_encrypted or not must_encrypt):
        return
    found = sql.rows("SELECT value FROM handrail_secret")
    if len(found) != 1:
        raise StoreError("The store is damaged: handrail_secret has lost its row. Restore it from a backup.")
    stored: str = found[0][0]
    secret = sql.cipher.decrypt(stored, "secret", 1)
    memo.secret_is_encrypted = stored.startswith(MARK)
    memo.secret = secret.encode()
    if must_encrypt and not memo.secret_is_encrypted:
        sql.change("UPDATE handrail_secret SET value = ?", (sql.cipher.encrypt(secret, "secret", 1),))


def keyed(sql: Sql, text: str) -> str:
    """A digest of ``text`` that confirms no guess without the store's secret."""
    if not sql.memo.secret:
        unlock(sql, writing=False)
    return hmac.digest(sql.memo.secret, text.encode(errors="surrogatepass"), "sha256").hex()[:32]
