"""The Postgres dialect: a pool of connections, used from threads so that any event loop may call."""

from __future__ import annotations

import itertools
import os
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import anyio
from anyio.lowlevel import RunVar

from .._base.errors import StoreError
from .._base.threads import in_thread
from .cipher import Cipher
from .database import PATIENCE, Memo, Sql, T, pauses

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool

    from .postgres_connection import PostgresConnection, TimedConnection
except ImportError as missing:
    raise StoreError(
        "A postgresql:// store needs psycopg. Install handrail-action-kernel with its `postgres` extra."
    ) from missing

POOL_SIZE = 10
# Lost connection, rolled-back deadlock, read-only server, idle transaction ended, full disk, too many
# connections, server going down.
_PASSING = ("08", "40", "25006", "25P03", "53100", "53300", "57P")


class _Failure(NamedTuple):
    at: float
    cause: str


class PostgresDatabase:
    """Every write is synced, whatever ``durable`` says, because the server can crash while we live on."""

    def __init__(self, url: str, cipher: Cipher) -> None:
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:
            raise StoreError(
                "The postgresql:// URL cannot be read. Write postgresql://user:password@host:port/database, "
                "and percent-encode special characters."
            ) from None
        # An unencoded "@" in the password puts its tail in the host.
        if "@" in str(parts.get("host", "")) or "@" in str(parts.get("dbname", "")):
            raise StoreError("The postgresql:// URL has a stray '@' or '/'. Write them as %40 and %2F.")
        port = f":{parts['port']}" if "port" in parts else ""
        self.name = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self._url = url
        self._cipher = cipher
        self._memo = Memo()
        timeouts = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        self._options: dict[str, Any] = {k: v for k, v in timeouts.items() if k not in parts}
        # Behind a transaction pooler, a prepared statement would be on some other connection to the server.
        self._options.update(autocommit=True, client_encoding="utf8", prepare_threshold=None)
        if "," in str(parts.get("host", "")) and "target_session_attrs" not in parts:
            self._options["target_session_attrs"] = "read-write"
        self._pools: dict[int, ConnectionPool[TimedConnection]] = {}  # A forked child leaves its parent's.
        self._limiter: RunVar[anyio.CapacityLimiter] = RunVar("handrail_postgres")
        self._writes = itertools.count()
        self._reached = False
        self._failure = _Failure(-1.0, "")
        weakref.finalize(self, _close, self._pools)

    async def read(self, work: Callable[[Sql], T]) -> T:
        began = time.monotonic()
        return await in_thread(lambda: self._run(work, False, began), limiter=self._threads())

    async def write(
        self, work: Callable[[Sql], T], *, durable: bool = True, orphaned: Callable[[], object] | None = None
    ) -> T:
        def late(done: Future[T]) -> None:
            if orphaned and not done.exception():
                orphaned()

        began = time.monotonic()
        # The shield holds against anyio's cancel scopes. asyncio's own Task.cancel gets through it.
        with anyio.CancelScope(shield=True):
            result = await in_thread(lambda: self._run(work, True, began), late=late, limiter=self._threads())
        return result

    def blocking(self, work: Callable[[Sql], T], *, write: bool, durable: bool = True) -> T:
        return self._run(work, write, time.monotonic())

    def forget(self, *, rewrite: bool = False) -> bool:
        """The server's files are its owner's to vacuum."""
        return False

    def close(self) -> None:
        _close(self._pools)

    def _run(self, work: Callable[[Sql], T], write: bool, began: float) -> T:
        receipt = os.urandom(16).hex()
        results: list[T] = []  # Of the tries that got as far as COMMIT.
        waits = pauses(0.01, 0.5)
        while True:
            patience = self._patience(began, write)
            try:
                with self._pool().connection() as raw:
                    raw.patience = patience
                    sql = PostgresConnection(raw, self._memo, self._cipher)
                    if not write:
                        return work(sql)
                    try:
                        if sql.begin(receipt):
                            if next(self._writes) % 1000 == 0:
                                sql.forget_old_receipts()
                            results.append(work(sql))
                    except psycopg.errors.ReadOnlySqlTransaction:
                        raw.close()  # After a fail-over it leads to a replica, and would for ever.
                        raise
                    raw.commit()
                    return results[-1]
            except psycopg.Error as error:
                self._memo = Memo()  # The server that answers next may be a replica that lagged.
                cause = error.diag.message_primary or " ".join(str(error).split())
                if self._reached and not _may_pass(error):
                    raise self._error(cause, write) from None
                self._failure = _Failure(time.monotonic(), cause)
            time.sleep(next(waits))

    def _patience(self, began: float, write: bool) -> float:
        """How long a caller may still wait. Once the database fails, its time in the queue counts too."""
        failure = self._failure
        if failure.at < began:
            return PATIENCE
        left = began + PATIENCE - time.monotonic()
        if left <= 0 or not self._reached:  # A server that was never there is a wrong URL, most likely.
            raise self._error(failure.cause, write)
        return left

    def _error(self, cause: str, write: bool) -> StoreError:
        return StoreError(
            f"The store {self.name} cannot be {'written' if write else 'read'}: {cause}. "
            "Check that the server is up, and the URL's user, password and rights."
        )

    def _pool(self) -> ConnectionPool[TimedConnection]:
        if pool := self._pools.get(os.getpid()):
            return pool
        # Outside the pool, which would hide why a first connection fails.
        with TimedConnection.connect(self._url, **self._options) as raw:
            self._reached = True
            raw.patience = PATIENCE
            PostgresConnection(raw, Memo(), self._cipher).migrate(self.name)
        new = ConnectionPool(
            self._url,
            connection_class=TimedConnection,
            kwargs=self._options,
            min_size=1,
            max_size=POOL_SIZE,
            timeout=1,
            reconnect_timeout=2,  # Then the next caller starts afresh, with no long back-off.
            open=True,
        )
        pool = self._pools.setdefault(os.getpid(), new)
        if pool is not new:
            new.close()
        return pool

    def _threads(self) -> anyio.CapacityLimiter:
        # One connection is left for the thread that renews leases.
        limiter = self._limiter.get(None)
        if limiter is None:
            self._limiter.set(limiter := anyio.CapacityLimiter(POOL_SIZE - 1))
        return limiter


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_PASSING)
    return isinstance(error, psycopg.OperationalError)


def _close(pools: dict[int, ConnectionPool[TimedConnection]]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()
