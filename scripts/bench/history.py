"""What memory and a budget add to a call, on a SQLite file at full sync, with few charges stored and many.

``--before PYTHON`` also times the plain call under another interpreter, such as one with an earlier release.
"""

import argparse
import asyncio
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from handrail_action_kernel import ActionKernel, Policy, tool

PLAIN = """
rules:
  - {tools: [get_order], decision: allow}
  - {tools: [refund], when: "inputs.amount > 0 && inputs.amount <= 100", decision: allow}
"""
REMEMBERING = """
remember:
  order: {tools: [get_order], key: result.id}
budgets:
  - {id: daily, tools: [refund], amount: inputs.amount, window: 24h, max: 1000000000}
rules:
  - {tools: [get_order], decision: allow}
  - tools: [refund]
    when: inputs.amount > 0 && inputs.amount <= memory.order[inputs.id].total
    decision: allow
"""
ORDERS = 25


@tool(sandbox="read", effects=[])
async def get_order(id: int) -> dict:
    return {"id": id, "total": 100, "customer": "ann"}


@tool(sandbox="read", effects=["external_call"])
async def refund(id: int, amount: float) -> str:
    return "Refunded."


class Desk:
    """Looks orders up and refunds them, so one call writes memory and the next reads it and is charged."""

    def __init__(self, policy: str, path: Path) -> None:
        self.kernel = ActionKernel(Policy.from_yaml(policy), tools=[get_order, refund], store=path)
        self.ids = count()

    async def round(self) -> tuple[float, float]:
        """Wall and CPU seconds a call."""
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(ORDERS):
            id = next(self.ids)
            for name, inputs in (("get_order", {"id": id}), ("refund", {"id": id, "amount": 9.99})):
                action = await self.kernel.call(name, inputs, proposed_by="agent", user_id="ann")
                assert action.phase == "completed", action.reason
        return (time.perf_counter() - wall) / ORDERS / 2, (time.process_time() - cpu) / ORDERS / 2


def add_charges(path: Path, number: int) -> None:
    """Fill the last day evenly, so that charges keep leaving the window while calls are timed."""
    day = timedelta(days=1)
    with closing(sqlite3.connect(path)) as db, db:
        budget, bucket, spent = db.execute("SELECT budget, bucket, spent FROM handrail_buckets").fetchone()
        start = datetime.now(UTC) - day
        times = ((start + day * n / number).isoformat("T", "microseconds") for n in range(number))
        db.executemany(
            "INSERT INTO handrail_charges (budget, bucket, action, amount, at) VALUES (?, ?, ?, '1', ?)",
            ((budget, bucket, f"{n * 2654435761 % 2**32:08x}{n:016x}", at) for n, at in enumerate(times)),
        )
        since = start.isoformat("T", "microseconds")
        db.execute(
            "UPDATE handrail_buckets SET spent = ?, since = ?", (f"{float(spent) + number:.2f}", since)
        )


class Elsewhere:
    """The plain desk in another interpreter, which makes a round whenever it is asked."""

    def __init__(self, python: str, path: Path) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, __file__, "--serve", str(path)], **pipes)

    async def round(self) -> tuple[float, float]:
        print(file=self.process.stdin, flush=True)
        wall, cpu = self.process.stdout.readline().split()
        return float(wall), float(cpu)


async def main(args: argparse.Namespace, folder: Path) -> None:
    if args.serve:
        desk = Desk(PLAIN, Path(args.serve))
        for _ in sys.stdin:
            print(*await desk.round(), flush=True)
        return
    many = f"Memory and a budget, {args.charges:,} charges"
    desks = {
        "Plain": Desk(PLAIN, folder / "plain.db"),
        "Memory and a budget": Desk(REMEMBERING, folder / "new.db"),
        many: Desk(REMEMBERING, folder / "old.db"),
    }
    if args.before:
        desks["Plain, before"] = Elsewhere(args.before, folder / "before.db")
    for desk in desks.values():
        await desk.round()
    add_charges(folder / "old.db", args.charges)
    rounds = {name: [] for name in desks}
    for _ in range(args.rounds):
        for name, desk in desks.items():
            rounds[name].append(await desk.round())
    if args.before:
        desks["Plain, before"].process.communicate()
    times = {
        name: [statistics.median(kind) for kind in zip(*each, strict=True)] for name, each in rounds.items()
    }

    print("| Policy | Wall time a call | CPU time |\n| --- | --- | --- |")
    for name, (wall, cpu) in times.items():
        print(f"| {name} | {wall * 1e6:,.0f} µs | {cpu * 1e6:,.0f} µs |")
    print("\n| Target | Wall | CPU | At most | Met |\n| --- | --- | --- | --- | --- |")
    targets = [("Memory and a budget", "Plain", 1.3), (many, "Plain", 1.3)]
    for name, base, most in targets + [("Plain", "Plain, before", 1.0)] * bool(args.before):
        wall, cpu = (ours / theirs for ours, theirs in zip(times[name], times[base], strict=True))
        met = "yes" if wall <= most else "NO"
        print(f"| {name}, against {base.lower()} | {wall:.2f} | {cpu:.2f} | {most} | {met} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--charges", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--before", metavar="PYTHON")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(parser.parse_args(), Path(folder)))
