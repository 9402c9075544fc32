"""Leases, timed by the database's clock, and the one thread that renews a store's.

An action's lease, its claim, lies in the action's own row, so that it costs no statement of its own.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
import weakref

from .._base.errors import LeaseHeldError, LeaseLostError, StoreError
from .database import Database, Sql
from .holder import is_dead, this_process
from .rows import Lease

logger = logging.getLogger("handrail_action_kernel")
DEFAULT_SECONDS = 30.0
ACTIONS = "action/"
"""How the names of the kernel's own streams, and of their claims, start."""
_TABLES = ("leases", "streams")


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
    insert = f"INSERT INTO handrail_leases VALUES (?, ?, ?, {sql.now} + ?) ON CONFLICT DO NOTHING"
    row = (lease.name, lease.token, this_process(), lease.ttl)
    if sql.change(insert, row):
        return
    query = f"SELECT holder, expires > {sql.now} FROM handrail_leases WHERE name = ?{sql.for_update}"
    for holder, current in sql.rows(query, (lease.name,)):
        if current and not is_dead(holder):
            raise held(lease.name)
        sql.change("DELETE FROM handrail_leases WHERE name = ?", (lease.name,))
    if not sql.change(insert, row):
        raise held(lease.name)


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


def is_live(sql: Sql, name: str) -> bool:
    """Whether the lease or claim has a live holder."""
    table = "handrail_leases WHERE"
    if name.startswith(ACTIONS):
        table = "handrail_streams WHERE token IS NOT NULL AND"
    found = sql.rows(f"SELECT holder FROM {table} name = ? AND expires > {sql.now}", (name,))
    return any(not is_dead(holder) for (holder,) in found)


def any_live(sql: Sql) -> bool:
    """Whether a process holds any lease or claim. A claim that was handed to a host names none."""
    current = f"holder IS NOT NULL AND expires > {sql.now}"
    query = " UNION ".join(f"SELECT holder FROM handrail_{table} WHERE {current}" for table in _TABLES)
    return not all(is_dead(holder) for (holder,) in sql.rows(query))


def held(name: str) -> LeaseHeldError:
    """The error for a lease that another has."""
    return LeaseHeldError(f"A live holder has the lease {name!r}. Try again when it has finished.")


class Renewer:
    """Renews leases from a thread, so that a blocked event loop loses none. The thread ends when idle."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()
        _renewers.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[str, Lease] = {}
        self._next_round: float | None = None  # None while there is no thread.

    def keep(self, lease: Lease) -> None:
        """Renew ``lease`` until it is dropped."""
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
        def renew(sql: Sql) -> None:
            for lease in leases:
                table = "streams" if lease.name.startswith(ACTIONS) else "leases"
                sql.change(
                    f"UPDATE handrail_{table} SET expires = {sql.now} + ? WHERE name = ? AND token = ?",
                    (lease.ttl, lease.name, lease.token),
                )

        self._database.blocking(renew, write=True, durable=False)


_renewers: weakref.WeakSet[Renewer] = weakref.WeakSet()


def _forget_the_parents() -> None:
    """A forked child has neither its parent's thread nor its leases."""
    for renewer in _renewers:
        renewer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)
