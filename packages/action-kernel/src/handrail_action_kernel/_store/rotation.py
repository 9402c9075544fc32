"""Bringing all of a store under its newest key, in batches beside live work."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._base.errors import StoreError
from . import chain
from .cipher import KEYS_VARIABLE
from .database import Sql, marks
from .errors import DamagedError
from .schema import ENCRYPTED
from .store import Store
from .transaction import Reader, Transaction

logger = logging.getLogger("handrail_action_kernel")
_BATCH = 200
_BATCH_BYTES = 4_000_000


@dataclass
class Encrypted:
    """How many values were encrypted, and how many were left as they were because they are damaged."""

    values: int = 0
    damaged: int = 0
    wiped: bool = False
    """Whether their earlier form is gone from the database's files."""


def encrypt_all(store: Store, progress: Callable[[int], object]) -> Encrypted:
    """Encrypt what is in clear or under an older key. It can be stopped, and run again, at any point."""
    if not store.view_sync(lambda reader: reader.sql.cipher.prefix):
        raise StoreError(f"There is no key to encrypt with. Set {KEYS_VARIABLE}, with the newest key first.")
    total = Encrypted()
    for table, (column, key) in {"events": ("data", ("id",)), **ENCRYPTED}.items():
        after: Sequence[Any] = ()
        while found := store.view_sync(
            partial(_next_batch, table=table, column=column, key=key, after=after)
        ):
            done = store.transact_sync(partial(_encrypt, table=table, keys=found))
            total.values += done.values
            total.damaged += done.damaged
            progress(total.values)
            after = found[-1]
    total.wiped = store._database.forget(rewrite=True)
    return total


def _next_batch(
    reader: Reader, table: str, column: str, key: Sequence[str], after: Sequence[Any]
) -> list[Sequence[Any]]:
    """The keys of the next rows that are not under the newest key."""
    names, prefix = ", ".join(key), reader.sql.cipher.prefix
    beyond = f"AND ({names}) > ({marks(key)})" if after else ""
    found = reader.sql.rows(
        f"SELECT length({column}), {names} FROM handrail_{table} "
        f"WHERE substr({column}, 1, {len(prefix)}) <> ? {beyond} ORDER BY {names} LIMIT {_BATCH}",
        (prefix, *after),
    )
    batch: list[Sequence[Any]] = []
    size = 0
    for length, *row in found:
        if size < _BATCH_BYTES:
            batch.append(row)
        size += length
    return batch


def _encrypt(tx: Transaction, table: str, keys: Sequence[Sequence[Any]]) -> Encrypted:
    done = Encrypted()
    for key in keys:
        try:
            if table == "events":
                done.values += _encrypt_event(tx.sql, key[0])
            else:
                done.values += _encrypt_value(tx.sql, table, key)
        except DamagedError as error:
            logger.warning("%s It stays as it is.", error)
            done.damaged += 1
    return done


def _encrypt_event(sql: Sql, id: int) -> int:
    found = sql.rows(
        f"SELECT {chain.SELECTED} FROM handrail_events e JOIN handrail_streams s ON s.id = e.stream_id "
        "WHERE e.id = ?",
        (id,),
    )
    for old in map(chain.EventRow._make, found):
        new = chain.encrypted(sql.cipher, chain.decrypted(sql.cipher, old))
        sql.change(
            "UPDATE handrail_events SET data = ?, sealed = ?, salt = NULL, digest = ? WHERE id = ?",
            (new.data, new.sealed, new.digest, id),
        )
    return len(found)


def _encrypt_value(sql: Sql, table: str, key: Sequence[Any]) -> int:
    column, names = ENCRYPTED[table]
    row = " AND ".join(f"{name} = ?" for name in names)
    found = sql.rows(
        f"SELECT {column} FROM handrail_{table} WHERE {row} AND {column} IS NOT NULL{sql.for_update}", key
    )
    for (old,) in found:
        new = sql.cipher.encrypt(sql.cipher.decrypt(old, table, *key), table, *key)
        sql.change(f"UPDATE handrail_{table} SET {column} = ? WHERE {row}", (new, *key))
    return len(found)
