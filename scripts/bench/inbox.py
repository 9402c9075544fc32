# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-agent-core[inbox]"]
#
# [tool.uv.sources]
# handrail-agent-core = { path = "../../packages/agent-core", editable = true }
# ///
"""The cost of the inbox's first page with a long queue, beside one a tenth as long.

It is measured at rest, and straight after a decision. The exit status is 1 if either ratio is over 1.5.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import anyio
import httpx2

from handrail import Inbox
from handrail_action_kernel import ActionKernel, Policy, tool

TARGET = 1.5
POLICY = """
rules: [{id: large, tools: [issue_refund], when: "inputs.amount > 100", decision: ask, expires_in: 86400}]
"""


@tool(sandbox="read", effects=["external_call"])
async def issue_refund(order_id: str, amount: float) -> str:
    return f"Refunded {order_id}."


class Queue:
    """A store that holds a steady number of waiting actions, and a person who looks at it."""

    def __init__(self, path: Path) -> None:
        self.kernel = ActionKernel(Policy.from_yaml(POLICY), tools=[issue_refund], store=path)
        self.inbox = Inbox(self.kernel.store, identify=self._identify)
        self.client = httpx2.AsyncClient(
            transport=httpx2.ASGITransport(self.inbox), base_url="http://localhost"
        )
        self._ids: list[str] = []

    async def add(self) -> None:
        number = len(self._ids)
        inputs = {"order_id": f"A-{number}", "amount": 250}
        action = await self.kernel.call("issue_refund", inputs, proposed_by="desk", user_id=f"u{number % 50}")
        self._ids.append(action.id)

    async def turn_over(self, number: int) -> None:
        await self.kernel.deny(self._ids[number], approver_id="ops")
        await self.add()

    async def first_page(self) -> float:
        """Return the milliseconds of CPU that one request takes."""
        began = time.process_time()
        page = await self.client.get("/")
        spent = time.process_time() - began
        assert "actions wait for a person" in page.raise_for_status().text
        return spent * 1000

    async def _identify(self, request: object) -> str:
        return "ops"


async def measure(folder: Path, waiting: int, rounds: int) -> bool:
    sizes = (waiting // 10, waiting)
    async with contextlib.AsyncExitStack() as stack:
        queues = [Queue(folder / f"{size}.db") for size in sizes]
        for queue, size in zip(queues, sizes, strict=True):
            for resource in (queue.kernel, queue.inbox, queue.client):
                await stack.enter_async_context(resource)
            for _ in range(size):
                await queue.add()
            await queue.first_page()
        print(f"{'':<18}{sizes[0]:>10,}{sizes[1]:>10,}     ratio")
        ratios = []
        for name in ("at rest", "after a decision"):
            times: tuple[list[float], list[float]] = ([], [])
            for number in range(rounds):
                for queue, found in zip(queues, times, strict=True):
                    if name != "at rest":
                        await queue.turn_over(number)
                    found.append(await queue.first_page())
            short, long = map(statistics.median, times)
            ratios.append(long / short)
            print(f"{name:<18}{short:>7.1f} ms{long:>7.1f} ms{long / short:>10.2f}")
    return max(ratios) <= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=5000, help="the long queue's length (default: 5000)")
    parser.add_argument("--rounds", type=int, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if anyio.run(measure, Path(folder), args.waiting, args.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
