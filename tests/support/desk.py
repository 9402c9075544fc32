"""A small refunds desk for agent tests: real tools that note what they did."""

import anyio

from handrail import Agent, Policy, ToolResult, tool
from handrail.testing import ScriptedModel

POLICY = """
default: allow
rules:
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, reason: Over 100}
  - {id: huge, tools: [refund], when: "inputs.amount > 1000", decision: deny, reason: Far too much}
"""


class Desk:
    def __init__(self):
        self.done = []

        @tool(sandbox="read", effects=[])
        async def lookup(order: str) -> str:
            """Look up an order."""
            self.done.append(f"lookup {order}")
            return f"order {order} exists"

        @tool(sandbox="read", effects=["external_call"])
        async def refund(amount: int) -> str:
            """Refund an amount."""
            self.done.append(f"refund {amount}")
            return f"refunded {amount}"

        @tool(sandbox="read", effects=["external_call"])
        async def hang() -> str:
            """Never return."""
            self.done.append("hang")
            await anyio.sleep_forever()

        self.lookup, self.refund, self.hang = lookup, refund, hang

    def agent(self, script, **options):
        model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        defaults = {"tools": [self.lookup, self.refund, self.hang], "policy": Policy.from_yaml(POLICY)}
        return Agent.create(model=model, **{**defaults, **options})


def steps(*items):
    """A script that goes by the history alone, so that it holds across restarts and concurrent runs."""

    def script(request):
        return items[sum(type(message).__name__ == "Reply" for message in request.messages)]

    return ScriptedModel(script)


def results(model):
    """The tool results in the last request."""
    return [message for message in model.requests[-1].messages if isinstance(message, ToolResult)]


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)
