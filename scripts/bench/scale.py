# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-agent-core", "psutil"]
#
# [tool.uv.sources]
# handrail-agent-core = { path = "../../packages/agent-core", editable = true }
# ///
"""How time, disk and memory grow with long runs and sessions, many runs at once, and many runs in a row.

    uv run scripts/bench/scale.py [--only session]

The job is that of overhead.py.
"""

import argparse
import asyncio
import gc
import inspect
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "contenders"))

import job  # noqa: E402
import with_handrail  # noqa: E402
import with_httpx  # noqa: E402

ROUNDS = 3
RSS_SLACK = 1.05


def row(what: str, found: str, target: str, met: bool) -> None:
    print(f"| {what} | {found} | {target} | {'yes' if met else 'no'} |", flush=True)


def megabytes() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


async def cpu_a_step(run: Callable[[], Any], steps: int) -> float:
    runs, started = 1000 // steps, time.process_time()
    for _ in range(runs):
        assert (await run() if inspect.iscoroutinefunction(run) else run()) == "done"
    return (time.process_time() - started) * 1000 / (runs * steps)


async def long_runs(url: str) -> None:
    size, own, whole = {}, {}, {}
    for steps in (100, 1000):
        model = f"steps-{steps}"
        async with with_handrail.agent_for(url, model) as agent:
            await agent.run(job.MESSAGE)
        size[steps] = os.path.getsize(f"{model}.db") / steps / 1000
        ours, floor = with_handrail.make(url, model), with_httpx.make(url, model)
        costs = [(await cpu_a_step(ours, steps), await cpu_a_step(floor, steps)) for _ in range(ROUNDS)]
        whole[steps], own[steps] = median(a for a, _ in costs), median(a - b for a, b in costs)
    both = "{:.2f} at 100 steps, {:.2f} at 1,000"
    row("Store, KB a step", both.format(*size.values()), "linear", size[1000] <= size[100] * 1.1)
    row("CPU, ms a step", both.format(*whole.values()), "at most twice", whole[1000] <= 2 * whole[100])
    row("The same beyond the floor", both.format(*own.values()), "at most twice", own[1000] <= 2 * own[100])


async def in_a_row(url: str, label: str, policy: str, status: str) -> None:
    async with with_handrail.agent_for(url, "steps-1", policy) as agent:
        marks = []
        for count in (2000, 8000):
            for _ in range(count):
                assert (await agent.run(job.MESSAGE)).status == status
            marks.append(megabytes())
    found = f"{marks[0]:.1f} after 2,000, {marks[1]:.1f} after 10,000"
    row(f"RSS, MB, over runs that {label}", found, "flat", marks[1] <= marks[0] * RSS_SLACK)


async def long_session(url: str) -> None:
    """Two sessions take turns, so that both meet the same load on the machine."""
    async with with_handrail.agent_for(url, "steps-0") as agent:

        async def cpu_of_message(session_id: str) -> float:
            started = time.process_time()
            assert (await agent.run(job.MESSAGE, session_id=session_id)).text == "done"
            return (time.process_time() - started) * 1000

        for session_id, count in (("short", 30), ("long", 390)):
            for _ in range(count):
                await cpu_of_message(session_id)
        costs = [(await cpu_of_message("short"), await cpu_of_message("long")) for _ in range(19)]
    early, late = (median(each) for each in zip(*costs, strict=True))
    found = f"{early:.2f} for the 40th, {late:.2f} for the 400th"
    row("CPU, ms a message of a session", found, "at most twice", late <= 2 * early)


async def at_once(url: str) -> None:
    async with with_handrail.agent_for(url, "steps-10") as agent:
        started = time.perf_counter()
        results = await asyncio.gather(*(agent.run(job.MESSAGE) for _ in range(1000)))
        done, seconds = Counter(result.status for result in results), time.perf_counter() - started
        found = f"{done['completed']:,} completed in {seconds:.0f} s, at {megabytes():.0f} MB"
    row("1,000 runs of 10 steps at once", found, "all finish", done["completed"] == 1000)


async def measure(url: str, only: str | None) -> None:
    print("| Measure | Found | Target | Met |\n| --- | --- | --- | --- |")
    await long_session(url)
    if only == "session":
        return
    await in_a_row(url, "complete", with_handrail.POLICY, "completed")
    await in_a_row(url, "wait", "default: ask", "waiting")
    await long_runs(url)
    await at_once(url)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=["session"])
    only = parser.parse_args().only
    with (
        subprocess.Popen([sys.executable, HERE / "scripted_model.py"], stdout=subprocess.PIPE) as model,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.chdir(folder)
        try:
            asyncio.run(measure(f"http://127.0.0.1:{int(model.stdout.readline())}/v1", only))
        finally:
            model.terminate()


if __name__ == "__main__":
    main()
