# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-agent-core[temporal]"]
#
# [tool.uv.sources]
# handrail-agent-core = { path = "../../packages/agent-core", editable = true }
# ///
"""Put runs with effects and approvals through three workers, while workers are killed and one is frozen.

    uv run scripts/bench/fleet.py [--runs 500] [--kills 4] [--lease 3]

It starts its own Postgres, Temporal and scripted model on loopback. Each run pays three times, and the second
payment needs an approval, of which every tenth is given with no wake-up. A payment is a line in a file that
Handrail knows nothing of. Each fault strikes while its worker is inside a payment, before the line is written
or after it. The status is 1 if a promise is broken.
"""

import argparse
import asyncio
import contextlib
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import anyio
import scripted_model

from handrail import Agent, Fleet, RunResult
from handrail_action_kernel import Action, ActionKernel

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from support.postgres_server import PostgresServer
from support.temporal_server import TemporalServer, WorkerProcess

WORKERS = 3
AT_ONCE = 40
PATIENCE = 400
"""Seconds in which no run comes to an end, after which some run counts as stranded."""

POLICY = """
default: allow
rules:
  - {id: second, tools: [pay], when: "inputs.order_id == '2'", decision: ask}
"""
TOOLS = '''
import os
from pathlib import Path

import anyio

from handrail import ToolContext, tool

HERE = Path(__file__).parent


async def trap(place):
    """If a fault is planned for this place in this process, say so and wait for it."""
    planned, sprung = HERE / f"{place}-{os.getpid()}", HERE / f"sprung-{os.getpid()}"
    if planned.exists():
        planned.rename(sprung)
        while sprung.exists():
            await anyio.sleep(0.05)


@tool(sandbox="write-local", effects=["external_call"])
async def pay(order_id: str, ctx: ToolContext) -> str:
    """Pay for an order."""
    await trap("before")
    with open(HERE / "payments", "a") as payments:
        payments.write(f"{ctx.user_id} {order_id}\\n")
    await trap("after")
    return "paid"
'''


class Proof:
    def __init__(self, args: argparse.Namespace, folder: Path, stack: contextlib.ExitStack) -> None:
        self.args, self.folder, self.stack = args, folder, stack
        self.agent = Agent.load(folder, store=args.store)
        self.fleet = Fleet(self.agent, args.temporal)
        self.ledger = ActionKernel(None, store=self.agent.store)
        self.workers = [self.new_worker() for _ in range(WORKERS)]
        self.faults = []  # Of (kind, process id, time).
        self.results = {}
        self.begun = 0
        self.deadline = None
        count = args.kills + 1
        self.fault_at = [args.runs * (number + 1) // (count + 2) for number in range(count)]

    def new_worker(self) -> WorkerProcess:
        args = self.args
        worker = WorkerProcess(self.folder, args.store, args.temporal, "--recheck", "5", lease=args.lease)
        return self.stack.enter_context(worker)

    async def one_run(self, number: int) -> None:
        user = f"user-{number}"
        result = await self.fleet.run("Pay.", user_id=user, key=f"{self.folder.name}-{number}")
        self.results[user] = await self.approved(result, signalled=number % 10 != 9)

    async def approved(self, result: RunResult, *, signalled: bool = True) -> RunResult:
        while result.pending and result.pending[0].kind == "approval":
            action_id = result.pending[0].id
            await (self.fleet if signalled else self.agent).approve(action_id, approver_id="ops")
            # Asking the fleet for the result would wake the run, so the timer has to do that first.
            while not signalled and (await self.ledger.get(action_id)).phase == "approved":
                await anyio.sleep(0.5)
            result = await self.fleet.result(result.run_id)
        self.deadline.deadline = anyio.current_time() + PATIENCE
        return result

    async def submit(self) -> None:
        """Keep runs coming until enough have begun and every fault has struck."""
        while self.begun < self.args.runs or len(self.faults) < len(self.fault_at):
            self.begun += 1
            await self.one_run(self.begun - 1)

    async def strike(self, number: int) -> None:
        slot, freeze = number % WORKERS, number == 0
        worker = await anyio.to_thread.run_sync(self.workers[slot].ready)
        (self.folder / f"{'after' if number % 2 else 'before'}-{worker.pid}").touch()
        sprung = self.folder / f"sprung-{worker.pid}"
        while not sprung.exists():
            await anyio.sleep(0.01)
        worker.process.send_signal(signal.SIGSTOP if freeze else signal.SIGKILL)
        self.faults.append(("SIGSTOP" if freeze else "SIGKILL", worker.pid, datetime.now(UTC)))
        if not freeze:
            self.workers[slot] = self.new_worker()
            return
        # It wakes only once another worker has found its lease gone, and has given its payment up as unknown.
        while not any([await self.claimant(a) == worker.pid for a in await self.unknown()]):
            await anyio.sleep(0.2)
        await anyio.sleep(self.args.lease)
        sprung.unlink()
        worker.process.send_signal(signal.SIGCONT)

    async def unknown(self) -> list[Action]:
        waits = [item for result in self.results.values() for item in result.pending]
        return [await self.ledger.get(item.id) for item in waits]

    async def claimant(self, action: Action) -> int:
        claims = [event for event in await self.ledger.history(action.id) if event.type == "claimed"]
        return int(claims[-1].data["process"].split("|")[-2])

    def payments(self) -> Counter[tuple[str, ...]]:
        return Counter(tuple(line.split()) for line in (self.folder / "payments").read_text().splitlines())

    async def storm(self) -> float:
        for worker in self.workers:
            await anyio.to_thread.run_sync(worker.ready)
        started = time.monotonic()
        async with anyio.create_task_group() as group:
            for _ in range(min(AT_ONCE, self.args.runs // 3 + 1)):
                group.start_soon(self.submit)
            for number, at in enumerate(self.fault_at):
                while self.begun < at:
                    await anyio.sleep(0.05)
                await self.strike(number)
        return time.monotonic() - started

    async def take_overs(self) -> tuple[dict[str, list[float]], int]:
        """The seconds from each fault until another worker went on with a run that it caught in a payment.

        Also how many claims lapsed with no fault, as they do when a busy machine stalls a worker.
        """
        seconds, stalls = {"SIGKILL": [], "SIGSTOP": []}, 0
        for action in await self.ledger.actions(limit=None):
            when = {event.type: event.at for event in await self.ledger.history(action.id)}
            if "interrupted" not in when:
                continue
            claimant = await self.claimant(action)
            for kind, pid, at in self.faults:
                if pid == claimant and when["claimed"] < at < when["interrupted"]:
                    events = self.fleet.events(action.labels["run_id"])
                    continued = [event.timestamp async for event in events if event.type == "run_continued"]
                    seconds[kind] += [(each - at).total_seconds() for each in continued if each > at][:1]
                    break
            else:
                stalls += 1
        return seconds, stalls

    async def run(self) -> bool:
        seconds = await self.storm()
        # The woken worker has since reported what it did, so some of what was unknown is known.
        for user, result in self.results.items():
            self.results[user] = await self.approved(await self.fleet.result(result.run_id))
        waiting = {user: result for user, result in self.results.items() if result.status != "completed"}
        struck = {pid for _, pid, _ in self.faults}
        honest = [
            [item.kind for item in result.pending] == ["unknown"]
            and await self.claimant(await self.ledger.get(result.pending[0].id)) in struck
            for result in waiting.values()
        ]
        taken, stalls = await self.take_overs()

        for user, result in waiting.items():
            while result.pending:
                item = result.pending[0]
                happened = (user, item.inputs["order_id"]) in self.payments()
                await self.fleet.settle(item.id, happened=happened, by="ops")
                result = self.results[user] = await self.approved(await self.fleet.result(result.run_id))
        paid, actions = self.payments(), await self.ledger.actions(limit=None)
        done = Counter((a.user_id, a.inputs["order_id"]) for a in actions if a.phase == "completed")
        gated = [
            "approved" in [event.type for event in await self.ledger.history(action.id)]
            for action in actions
            if action.inputs["order_id"] == "2"
        ]
        gate = Path(sys.executable).with_name("handrail-gate")
        audit = await anyio.run_process([gate, "audit", "--verify", "--store", self.args.store], check=False)

        figures = {
            "Runs": f"{self.begun} on {WORKERS} workers, with a lease of {self.args.lease:g} s",
            "Faults": ", ".join(
                f"{count} × {kind}" for kind, count in Counter(f[0] for f in self.faults).items()
            ),
            "Completed unaided": self.begun - len(waiting),
            "Waited on an unknown outcome": len(waiting),
            "Claims that lapsed with no fault": stalls,
            "Payments made": paid.total(),
            "Runs a second, faults included": f"{self.begun / seconds:.1f}",
        }
        for kind, each in taken.items():
            if each:
                figures[f"Take-over after {kind}"] = (
                    f"median {statistics.median(each):.1f} s, longest {max(each):.1f} s, of {len(each)} runs"
                )
        promises = {
            "Every fault caught a payment": len(taken["SIGKILL"]) >= self.args.kills
            and bool(taken["SIGSTOP"]),
            "Every run completed, or waited on a payment that a fault cut off": all(honest),
            "Once those were settled, every run completed": all(
                result.status == "completed" for result in self.results.values()
            ),
            "No payment was made twice": set(paid.values()) == {1},
            "The ledger's completed payments are those in the file": done == paid,
            "Each run has three actions, and its second was approved": len(actions) == 3 * self.begun
            and gated == [True] * self.begun,
            "The workers that were not killed still run": all(w.process.poll() is None for w in self.workers),
            "The audit verifies": audit.returncode == 0,
        }
        print("| What | Result |\n| --- | --- |")
        for name, value in figures.items():
            print(f"| {name} | {value} |")
        for name, kept in promises.items():
            print(f"| {name} | {'yes' if kept else 'NO'} |")
        return all(promises.values())


async def prove(args: argparse.Namespace, folder: Path, stack: contextlib.ExitStack) -> bool:
    proof, kept = Proof(args, folder, stack), False
    try:
        async with proof.agent:
            with anyio.fail_after(PATIENCE) as proof.deadline:
                kept = await proof.run()
    finally:
        if not kept:
            print(*(worker.output for worker in proof.workers), sep="\n", file=sys.stderr)
    return kept


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=4)
    parser.add_argument("--lease", type=float, default=3, help="HANDRAIL_LEASE_SECONDS for the workers")
    parser.add_argument("--store", help="an empty Postgres database to use")
    parser.add_argument("--temporal", help="a Temporal server to use")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server or frozen worker is left.
    with contextlib.ExitStack() as stack:
        args.store = args.store or stack.enter_context(PostgresServer()).new_database()
        args.temporal = args.temporal or stack.enter_context(TemporalServer()).address
        scripted_model.TOOL_NAME = "pay"
        model = stack.enter_context(scripted_model.Server(("127.0.0.1", 0), scripted_model.Handler))
        model.handle_error = lambda *_: None  # Killed workers break their connections.
        threading.Thread(target=model.serve_forever, daemon=True).start()
        stack.callback(model.shutdown)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="payer-")))
        (folder / "AGENT.md").write_text(
            f"---\nbase_url: http://127.0.0.1:{model.server_port}/v1\nmodel: steps-3\n---\nPay."
        )
        (folder / "policy.yaml").write_text(POLICY)
        (folder / "tools.py").write_text(TOOLS)
        return 0 if asyncio.run(prove(args, folder, stack)) else 1


if __name__ == "__main__":
    sys.exit(main())
