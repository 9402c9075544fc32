"""One of the processes that race for a budget: ``URL FOLDER PLACE``. It kills itself at that place."""

import asyncio
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path

from handrail_action_kernel import ActionKernel, Policy, Tool, ToolError, Transaction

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

    def writing(tx, id, events, **options):
        write_action(tx, id, events, **options)
        tx.place = PLACES.get(events[-1].type)

    def flushing(tx):
        """The last step before a commit, when a claim has its charges."""
        flush(tx)
        passing(getattr(tx, "place", None))

    write_action, flush = Transaction.write_action, Transaction._flush
    Transaction.write_action, Transaction._flush = writing, flushing
    tool = Tool(name="pay", execute=pay, sandbox="read", effects=["external_call"])
    async with ActionKernel(Policy.from_yaml(POLICY), tools=[tool], store=url) as kernel:
        print("ready", flush=True)
        sys.stdin.readline()
        for number in count():
            # Some of the budget is left for those that are to die with it, however slow they are.
            while place == "never" and number == 10 and len(list(Path(folder).glob("killed *"))) < 4:
                time.sleep(0.01)
            inputs = {"amount": 0.7, "fails": number % 4 == 3 and number < 10, "n": [os.getpid(), number]}
            action = await kernel.call(tool, inputs, proposed_by="agent")
            if action.phase == "rejected":
                return


PLACES = {"claimed": "in the claim", "completed": "in the outcome"}

if __name__ == "__main__":
    asyncio.run(race(*sys.argv[1:]))
