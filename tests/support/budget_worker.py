"""One of the processes that race for a budget: ``URL FOLDER PLACE``. It kills itself at that place."""

import asyncio
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path

from handrail_action_kernel import ActionKernel, Policy, Request, Runtime, Tool, ToolError, Transaction

FITS = 60
POLICY = """
default: allow
budgets:
  - {id: money, tools: [pay], amount: inputs.amount, window: 1d, max: 42.5}
  - {id: calls, tools: [pay], max: 1000}
"""


async def race(url, folder, place):
    def passing(here):
        if here == place:
            Path(folder, f"killed {place}").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    async def pay(inputs, ctx):
        if inputs["fails"]:
            raise ToolError("Declined")
        passing("before the effect")
        with Path(folder, "effects").open("a") as effects:
            effects.write(f"{ctx.action_id}\n")
        passing("after the effect")

    def flushing(tx):
        """The last step before a commit, when a claim has its charges."""
        flush(tx)
        passing(PLACES.get(phases[-1] if phases else None))

    phases, flush, Transaction._flush = [], Transaction._flush, flushing
    runtime = Runtime(join=lambda tx, action: phases.append(action.phase))
    tool = Tool(name="pay", execute=pay, sandbox="read", effects=["external_call"])
    async with ActionKernel(Policy.from_yaml(POLICY), tools=[tool], store=url) as kernel:
        print("ready", flush=True)
        sys.stdin.readline()
        for number in count():
            # Some of the budget is left for those that are to die with it, however slow they are.
            while place == "never" and number == 10 and len(list(Path(folder).glob("killed *"))) < 4:
                time.sleep(0.01)
            inputs = {"amount": 0.7, "fails": number % 4 == 3 and number < 10, "n": [os.getpid(), number]}
            action = await kernel.submit(Request(tool=tool, inputs=inputs, proposed_by="agent"), runtime)
            if action.phase == "rejected":
                return


PLACES = {"executing": "in the claim", "completed": "in the outcome"}

if __name__ == "__main__":
    asyncio.run(race(*sys.argv[1:]))
