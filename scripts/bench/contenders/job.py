"""The job that every contender does, and the loop through which overhead.py times it."""

import asyncio
import inspect
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

MESSAGE = "Look up my orders."
INSTRUCTIONS = ("You work at a support desk. Check each order before you answer, and be brief. " * 27)[:2048]
NAMES = ["lookup_order", *(f"other_tool_{number}" for number in range(9))]
DESCRIPTION = "Look up an order in the shop."
PARAMETERS = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string"},
        "with_items": {"type": "boolean", "default": False},
        "limit": {"type": "integer", "default": 10},
    },
    "required": ["order_id"],
}
WIRE_TOOLS = [
    {"type": "function", "function": {"name": name, "description": DESCRIPTION, "parameters": PARAMETERS}}
    for name in NAMES
]
calls = 0


def look_up(order_id: str, with_items: bool = False, limit: int = 10) -> str:
    global calls
    calls += 1
    return f"Order {order_id} was shipped on Monday, and its total is 42.50."


def functions(*, awaited: bool) -> list[Callable[..., Any]]:
    """The ten tools, as plain or async functions."""
    made = []
    for name in NAMES:

        def plain(order_id: str, with_items: bool = False, limit: int = 10) -> str:
            return look_up(order_id, with_items, limit)

        async def coroutine(order_id: str, with_items: bool = False, limit: int = 10) -> str:
            return look_up(order_id, with_items, limit)

        function = coroutine if awaited else plain
        function.__name__ = function.__qualname__ = name
        function.__doc__ = DESCRIPTION
        made.append(function)
    return made


def opening() -> list[Any]:
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": MESSAGE}]


def result_of(call_id: str, arguments: str) -> dict[str, str]:
    return {"role": "tool", "tool_call_id": call_id, "content": look_up(**json.loads(arguments))}


def serve(make: Callable[[str, str], Callable[[], Any]]) -> None:
    """For each line ``STEPS RUNS`` on standard input, do those runs and print what a step cost.

    ``make(base_url, model)`` builds an agent, untimed, and returns what runs it once and gives its answer.
    """
    agents: dict[int, Callable[[], Any]] = {}
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            steps, runs = map(int, line.split())
            run = agents[steps] = agents.get(steps) or make(sys.argv[1], f"steps-{steps}")
            before, cpu, wall = calls, time.process_time(), time.perf_counter()
            for _ in range(runs):
                answer = runner.run(run()) if inspect.iscoroutinefunction(run) else run()
                assert answer == "done", answer
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            assert calls - before == steps * runs, "a tool call was skipped or repeated"
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
            each = 1000 / (steps * runs)
            print(json.dumps({"cpu": cpu * each, "wall": wall * each, "rss": megabytes}), flush=True)
