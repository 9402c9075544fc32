"""Leases, timed by the database's clock, and the one thread that renews a store's."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Sequence

from .._base.errors import LeaseHeldError, LeaseLostError, StoreError
from .database import Database, Sql, marks
from .holder import is_dead, this_process
from .rows import Lease

logger = logging.getLogger("handrail_action_kernel")
DEFAULT_SECONDS = 30.0


def new_lease(name: str, ttl: float | None = None) -> Lease:
    """A lease that is not taken yet."""
    given = (os.environ.get("HANDRAIL_LEASE_SECONDS") or DEFAULT_SECONDS) if ttl is None else ttl
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        source = "HANDRAIL_LEASE_SECONDS" if ttl is None else "A lease's time"
        raise StoreError(f"{source} must be a number of seconds above 0 and below 1e9, not {given!r}.")
    return Lease(name, os.urandom(12).hex(), seconds)


def take(sql: Sql, lease: Lease) -> None:
    """Take the lease unless a live holder has it."""
    evict(sql, lease.name)
    if not sql.change(_insert(sql) + "DO NOTHING", (lease.name, lease.token, this_process(), lease.ttl)):
        raise _held(lease.name)


def seize(sql: Sql, lease: Lease, *, outlives_process: bool) -> None:
    """Take the lease from anyone. For a transaction that a compare-and-set already guards."""
    sql.change(
        _insert(sql)
        + "DO UPDATE SET token = excluded.token, holder = excluded.holder, expires = excluded.expires",
        (lease.name, lease.token, None if outlives_process else this_process(), lease.ttl),
    )


def evict(sql: Sql, name: str) -> None:
    """Remove a lease whose holder is gone. If the holder lives, raise ``LeaseHeldError``."""
    query = f"SELECT holder, expires > {sql.now} FROM handrail_leases WHERE name = ?{sql.for_update}"
    for holder, current in sql.rows(query, (name,)):
        if current and not is_dead(holder):
            raise _held(name)
        sql.change("DELETE FROM handrail_leases WHERE name = ?", (name,))


def release(sql: Sql, lease: Lease) -> None:
    """Give the lease up, unless another has taken it."""
    sql.change("DELETE FROM handrail_leases WHERE name = ? AND token = ?", (lease.name, lease.token))


def fence(sql: Sql, lease: Lease) -> None:
    """Keep the lease from changing hands during this transaction, or raise if it already has."""
    query = f"SELECT 1 FROM handrail_leases WHERE name = ? AND token = ?{sql.for_update}"
    if not sql.rows(query, (lease.name, lease.token)):
        raise LeaseLostError(
            f"The lease {lease.name!r} has passed to another holder, so nothing was written."
        )


def live(sql: Sql, names: Sequence[str]) -> set[str]:
    """Those of ``names`` that have a live holder."""
    query = f"SELECT name, holder FROM handrail_leases WHERE name IN ({marks(names)}) AND expires > {sql.now}"
    return {name for name, holder in sql.rows(query, names) if not is_dead(holder)} if names else set()


def _insert(sql: Sql) -> str:
    return f"INSERT INTO handrail_leases VALUES (?, ?, ?, {sql.now} + ?) ON CONFLICT (name) "


def _held(name: str) -> LeaseHeldError:
    return LeaseHeldError(f"A live holder has the lease {name!r}. Try again when it has finished.")


class Renewer:
    """Renews leases from a thread, so that a blocked event loop loses none. The thread ends when idle."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._held: dict[str, Lease] = {}
        self._next_round: float | None = None  # None while there is no thread.

    def keep(self, lease: Lease) -> None:
        """Renew ``lease`` until it is dropped."""
        if self._pid != os.getpid():  # A forked child has neither its parent's thread nor its leases.
            self._reset()
        due = time.monotonic() + lease.ttl / 3
        with self._changed:
            if self._next_round is None:
                threading.Thread(target=self._run, name="handrail-leases", daemon=True).start()
                self._next_round = due
            elif due < self._next_round:
                self._next_round = due
                self._changed.notify()
            self._held[lease.token] = lease

    def drop(self, lease: Lease) -> None:
        """Stop renewing ``lease``."""
        with self._changed:
            self._held.pop(lease.token, None)

    def _run(self) -> None:
        while leases := self._wait_for_round():
            try:
                self._renew(leases)
            except StoreError as error:
                logger.warning("%d leases were not renewed, and will be tried again. %s", len(leases), error)

    def _wait_for_round(self) -> list[Lease]:
        with self._changed:
            while self._next_round and (left := self._next_round - time.monotonic()) > 0:
                self._changed.wait(left)
            leases = sorted(self._held.values(), key=lambda lease: lease.name)
            self._next_round = time.monotonic() + min(lease.ttl for lease in leases) / 3 if leases else None
            return leases

    def _renew(self, leases: list[Lease]) -> None:
        rows = [(lease.ttl, lease.name, lease.token) for lease in leases]
        self._database.blocking(
            lambda sql: sql.many(
                f"UPDATE handrail_leases SET expires = {sql.now} + ? WHERE name = ? AND token = ?", rows
            ),
            write=True,
            durable=False,
        )
