# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-action-kernel[encryption]"]
#
# [tool.uv.sources]
# handrail-action-kernel = { path = "../../packages/action-kernel", editable = true }
# ///
"""The cost of a whole ``call`` on a SQLite file, new, full and encrypted, beside two bare synced commits.

The stores go in ``--folder``, whose disk decides what a sync costs. A million actions take about 2 GB.
"""

import argparse
import itertools
import os
import secrets
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import anyio

from handrail_action_kernel import ActionKernel, Policy, tool

ROUNDS, CALLS = 30, 100
Job = Callable[[], Awaitable[None]]
POLICY = "rules: [{id: small, tools: [issue_refund], when: 'inputs.amount <= 100', decision: allow}]"


@tool(sandbox="read", effects=["external_call"])
async def issue_refund(order_id: str, amount: float, note: str) -> str:
    return f"Refunded {order_id}."


def bare(path: Path) -> Job:
    """The least that any ledger must do: one synced row for the claim, and one for the outcome."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("CREATE TABLE events (data TEXT)")

    async def commits() -> None:
        connection.execute("INSERT INTO events VALUES (?)", ("claim " * 40,))
        connection.execute("INSERT INTO events VALUES (?)", ("outcome " * 30,))

    return commits


def gated(path: Path) -> Job:
    kernel = ActionKernel(Policy.from_yaml(POLICY), tools=[issue_refund], store=path)
    keys = (f"{time.time()}-{n}" for n in itertools.count())

    async def call() -> None:
        inputs = {"order_id": "A-1", "amount": 20, "note": "Arrived broken."}
        action = await kernel.call("issue_refund", inputs, proposed_by="a", user_id="u-1", key=next(keys))
        assert action.phase == "completed", action.reason

    return call


async def fill(path: Path, actions: int) -> None:
    """Copy one real action's rows under random ids, which takes a fraction of the time of real calls."""
    await gated(path)()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        own = {"id": "i", "name": "'action/' || lower(hex(randomblob(12)))", "user_id": "'u-' || (i % 1000)"}
        connection.execute(
            "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            f"INSERT INTO handrail_streams SELECT {columns(connection, 'streams', own)} "
            "FROM n, handrail_streams model WHERE model.id = 1",
            (actions,),
        )
        own = {"id": "NULL", "stream_id": "s.id", "user_id": "s.user_id"}
        connection.execute(
            f"INSERT INTO handrail_events SELECT {columns(connection, 'events', own)} "
            "FROM handrail_streams s CROSS JOIN (SELECT * FROM handrail_events LIMIT 100) model "
            "WHERE s.id > 1"
        )


def columns(connection: sqlite3.Connection, table: str, own: dict[str, str]) -> str:
    """A table's columns as the row ``model`` has them, but for those in ``own``."""
    names = [row[1] for row in connection.execute(f"PRAGMA table_info(handrail_{table})")]
    return ", ".join(own.get(name, f"model.{name}") for name in names)


def encrypted(path: Path) -> Job:
    with patch.dict(os.environ, HANDRAIL_STORE_KEYS=secrets.token_urlsafe(32)):
        return gated(path)


async def measure(folder: Path, actions: int) -> dict[str, list[float]]:
    await fill(folder / "full.db", actions)
    jobs = {
        "Two bare synced commits": bare(folder / "bare.db"),
        "A call, new store": gated(folder / "new.db"),
        f"A call, {actions:,} actions stored": gated(folder / "full.db"),
        "A call, encrypted store": encrypted(folder / "encrypted.db"),
    }
    rounds = {name: [] for name in jobs}
    for _ in range(10 + ROUNDS):  # The first ten let each write-ahead log grow to its steady size.
        for name, job in jobs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            for _ in range(CALLS):
                await job()
            rounds[name].append(((time.perf_counter() - wall) / CALLS, (time.process_time() - cpu) / CALLS))
    return {name: list(map(statistics.median, zip(*got[10:], strict=True))) for name, got in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=1_000_000)
    parser.add_argument("--folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        times = anyio.run(measure, Path(folder), args.actions)
    print("| Job | Wall time | CPU time |\n| --- | --- | --- |")
    for name, (wall, cpu) in times.items():
        print(f"| {name} | {wall * 1e6:.0f} µs | {cpu * 1e6:.0f} µs |")
    print("\n| Against the two commits | Ratio | At most | Met |\n| --- | --- | --- | --- |")
    (_, (floor, _)), *calls = times.items()
    for name, (wall, _) in calls:
        print(f"| {name} | {wall / floor:.2f} | 2.00 | {'yes' if wall <= 2 * floor else 'NO'} |")


if __name__ == "__main__":
    main()
