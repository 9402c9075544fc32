"""The program that wrote the stores in this folder, and that takes their work up again.

An approval is tied to a tool's declaration, docstring included, so those below must stay as they are.
"""

import sqlite3
from contextlib import closing
from dataclasses import asdict

from pydantic import SecretStr

from handrail import (
    Agent,
    BearerToken,
    Connector,
    ConnectorRegistry,
    Policy,
    Reply,
    ToolError,
    UserData,
    UserMessage,
    tool,
)
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import ActionKernel

USER = "user-1"
PASSWORD = "a password for a test"
TOKEN = "a-token-for-a-test"
TOKEN_KEY = "a key for a test, which guards nothing"
RECEIPT = b"%PDF-1.7\x00\xff receipt"
POLICY = """
default: allow
rules:
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, reason: Over 100}
  - {id: huge, tools: [refund], when: "inputs.amount > 1000", decision: deny, reason: Far too much}
  - {id: passwords, tools: [set_password], decision: ask}
  - {id: brief, tools: [refund], when: "inputs.order == 'brief'", decision: ask, expires_in: 1m}
"""
TREASURY = """
default: allow
remember:
  refunded: {tools: [refund], key: inputs.order, value: result.refunded}
budgets:
  - {id: refunds, tools: [refund], amount: inputs.amount, by: user_id, max: 100}
rules:
  - {id: twice, tools: [refund], when: "inputs.order in memory.refunded", decision: deny}
  - {id: two-people, tools: [refund], when: "inputs.order == 'C-2'", decision: ask, quorum: 2}
"""


class Shop:
    """A kernel and two agents on one store. ``done`` lists what their tools did in this process."""

    def __init__(self, store, *, crm="https://crm.example.com", clock=None):
        self.done = []

        @tool(sandbox="read", effects=["external_call"])
        async def refund(order: str, amount: int) -> dict:
            """Refund an order."""
            if order == "closed":
                raise ToolError("That order is closed.")
            self.done.append(f"refund {order} {amount}")
            return {"refunded": amount, "note": "Grüße ✓"}

        @tool(sandbox="read", effects=["external_call"])
        async def set_password(password: SecretStr) -> str:
            """Set the user's password."""
            self.done.append(f"set_password {password.get_secret_value()}")
            return "set"

        policy = Policy.from_yaml(POLICY)
        self.kernel = ActionKernel(policy, tools=[refund, set_password], store=store, clock=clock)
        self.store = self.kernel.store
        self.treasury = ActionKernel(Policy.from_yaml(TREASURY), tools=[refund], store=self.store)
        self.connectors = ConnectorRegistry(
            [Connector(name="crm", base_url=crm, auth=BearerToken())], keys=[TOKEN_KEY]
        )
        clerk = Agent.create(name="clerk", model=ScriptedModel(_clerk), tools=[refund])
        self.model = ScriptedModel(_desk)
        self.agent = Agent.create(
            name="desk",
            model=self.model,
            instructions="You serve {{USER_ID}}.",
            tools=[clerk.as_tool(name="clerk", description="Refunds orders.")],
            policy=policy,
            connectors=self.connectors,
            user_id=USER,
            store=self.store,
        )
        self.data = UserData(self.store, USER)

    async def read(self):
        """All that a user can read from the store, as JSON."""
        actions = {}
        for action in await self.kernel.actions(limit=None):
            history = [event.to_json() for event in await self.kernel.history(action.id)]
            actions[action.id] = {**action.to_json(), "history": history}
        runs = {
            run_id: {
                "events": [event.to_json() async for event in self.agent.events(run_id)],
                "audit": [entry.to_json() for entry in self.agent.get_audit_trail(run_id)],
                "metrics": asdict(self.agent.get_metrics(run_id)),
            }
            for run_id in await self.data.runs()
        }
        return {
            "actions": actions,
            "runs": runs,
            "sessions": await self.data.sessions(),
            "accounts": [asdict(account) for account in await self.data.accounts()],
            "files": [asdict(file) for file in await self.data.files.list()],
        }


def _desk(request):
    last = request.messages[-1]
    if not isinstance(last, UserMessage):
        return f"Done: {last.text}"
    return call("crm_read", path="/me") if last.text == "Who am I?" else call("clerk", task=last.text)


def _clerk(request):
    if any(isinstance(message, Reply) for message in request.messages):
        return request.messages[-1].text
    _, order, amount = request.messages[0].text.split()
    return call("refund", order=order, amount=int(amount))


def restore(dump, path):
    """Make a SQLite file from a dump, and return the store's URL."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(dump.read_text("utf-8"))
    return f"sqlite:///{path}"
