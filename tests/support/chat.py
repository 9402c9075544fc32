"""A help desk whose model does what each message says, and the chat that serves it."""

import asyncio
import json
import threading
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr

from handrail import Agent, ChatApp, Policy, ProviderError, Reply, ToolContext, ToolResult, ask_user, tool
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import Ledger, OutcomeUnknown

POLICY = """
default: allow
rules:
  - {id: own, tools: [refund], when: "inputs.amount > 10 && inputs.amount <= 100", decision: ask,
     reason: Refunds over 10 need a yes}
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, approvers: [manager],
     reason: A manager approves large refunds}
  - {id: huge, tools: [refund], when: "inputs.amount > 1000", decision: deny, reason: Far too much}
  - {id: pair, tools: [wire], decision: ask, approvers: ["group:finance"], quorum: 2}
"""
CALLS = {
    "refund": lambda word: call("refund", amount=int(word)),
    "choose": lambda word: call("ask_user", question="Which colour?", choices=["Red", "Blue"]),
    "login": lambda word: call("login", password="hunter2-hunter2"),
    "delegate": lambda word: call("clerk", task="find"),
    **{name: (lambda word, name=name: call(name)) for name in ("find", "ship", "mail", "wire")},
}


class Parcel(BaseModel):
    street: str
    speed: Literal["slow", "fast"]
    floor: int | None = None
    is_gift: bool = False


class Model(ScriptedModel):
    """Streams its first word, then waits for as long as ``free`` is clear."""

    def __init__(self):
        super().__init__(self._answer)
        self.free, self.is_down = threading.Event(), False
        self.free.set()

    async def complete(self, request, on_text=None):
        reply = await super().complete(request)
        first, space, rest = reply.text.partition(" ")
        for piece in (first, space + rest):
            if on_text and piece:
                on_text(piece)
            while reply.text and not self.free.is_set():
                await asyncio.sleep(0.01)
        return reply

    def _answer(self, request):
        """ "refund 20, refund 30" makes those calls, and any other message is said back."""
        if self.is_down:
            return ProviderError("The provider is down.")
        last = [each for each in request.messages if not isinstance(each, Reply)][-1]
        if isinstance(last, ToolResult) or last.text.startswith("[An update"):
            return f"Result: {last.text.splitlines()[-1]}"
        orders = [part.partition(" ") for part in last.text.split(", ")]
        if all(verb in CALLS for verb, _, _ in orders):
            return [CALLS[verb](word) for verb, _, word in orders]
        return " ".join(["Heard:", last.text, *(file.text for file in last.files)])


class HelpDesk:
    def __init__(self, store):
        self.store, self.done, self.model = str(store), [], Model()
        self.ledger = Ledger(self.store)

    def agent(self, **options):
        acts, reads = tool(sandbox="read", effects=["external_call"]), tool(sandbox="read", effects=[])

        @acts
        async def refund(amount: int) -> str:
            """Refund an amount."""
            self.done.append(amount)
            return f"refunded {amount}"

        @acts
        async def wire() -> str:
            """Wire money."""
            self.done.append("wire")
            return "wired"

        @acts
        async def mail() -> str:
            """Lose the outcome."""
            raise OutcomeUnknown("The server hung up.")

        @reads
        async def login(password: SecretStr) -> str:
            """Log in."""
            return f"accepted {password.get_secret_value()}"

        @reads
        async def find(ctx: ToolContext) -> str:
            """Find an order."""
            return f"found order {await ctx.ask('Which order?', returns=int)}"

        @reads
        async def ship(ctx: ToolContext) -> str:
            """Ask where a parcel goes."""
            return json.dumps((await ctx.ask("Where should it go?", returns=Parcel)).model_dump())

        clerk = Agent.create(name="clerk", description="Finds.", model=self.model, tools=[find])
        tools = [refund, wire, mail, login, find, ship, ask_user, clerk.as_tool()]
        defaults = {"name": "desk", "tools": tools, "policy": Policy.from_yaml(POLICY), "store": self.store}
        return Agent.create(model=self.model, **defaults | options)

    def chat(self, **options):
        return ChatApp(self.agent(**options), identify=identify, title="Help desk")

    def approve(self, by="manager", **options):
        [action] = self.ledger.pending_sync()
        return self.ledger.approve_sync(action.id, approver_id=by, **options)


@pytest.fixture
def desk(tmp_path):
    desk = HelpDesk(tmp_path / "store.db")
    with desk.ledger:
        yield desk


def identify(request):
    name = request.headers.get("x-user")
    return (name, ["finance"]) if name == "gus" else name
