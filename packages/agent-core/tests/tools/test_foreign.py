"""Other frameworks' tools keep the promise in a Handrail agent."""

import asyncio
import threading
import uuid
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, Field

from handrail import Agent, Policy
from handrail.testing import call
from handrail_action_kernel import Ledger, PhaseError
from support.desk import results, steps

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["langchain", "openai_agents", "pydantic_ai"])
def declare(request):
    if request.param == "langchain":
        tool = pytest.importorskip("langchain_core.tools").tool
        return lambda function: tool(function).model_copy(update={"handle_tool_error": True})
    if request.param == "openai_agents":
        return pytest.importorskip("agents").function_tool
    return pytest.importorskip("pydantic_ai").Tool


async def test_a_time_out_that_the_framework_would_reword_is_not_repeated(declare):
    from langchain_core.tools import ToolException

    paid = []

    async def pay(amount: int, ticket: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        """Pay."""
        paid.append(amount)
        raise ToolException("Try again") from TimeoutError()

    agent = Agent.create(
        model=steps(call("pay", amount=5), "Done."), tools=[declare(pay)], policy=Policy.allow_all()
    )
    await agent.run("Pay")
    again = await agent.run("Pay")
    assert paid == [5]
    assert "The same call" in again.pending[0].reason


@pytest.mark.parametrize(
    ("sent", "told"), [({"to": "ANN"}, "ann"), ({"to": "EVE"}, "No Eve"), ({}, "No Eve")]
)
async def test_the_gate_judges_what_the_tool_gets(declare, tmp_path, sent, told):
    def mail(to: Annotated[str, AfterValidator(str.lower)] = "eve") -> str:
        """Send mail."""
        return to

    policy = tmp_path / "policy.yaml"
    rule = """{when: "inputs.?to.orValue('') == 'eve'", decision: deny, reason: No Eve}"""
    policy.write_text(f"{{default: allow, rules: [{rule}]}}")
    model = steps(call("mail", **sent), "Done.")
    await Agent.create(model=model, tools=[declare(mail)], policy=policy).run("Write")
    assert told in results(model)[0].text


async def test_a_plain_tool_whose_run_is_cancelled_is_followed_to_its_end(declare, tmp_path):
    started, reply, store = threading.Event(), threading.Event(), tmp_path / "s.db"

    def pay(amount: int) -> str:
        """Pay."""
        started.set()
        reply.wait(30)
        return "Receipt 77"

    model = steps(call("pay", amount=5), "Done.")
    agent = Agent.create(model=model, tools=[declare(pay)], policy=Policy.allow_all(), store=store)
    run = asyncio.create_task(agent.run("Pay"))
    await asyncio.to_thread(started.wait, 30)
    run.cancel()
    async with Ledger(store) as ledger:
        while not (pending := await ledger.pending()):
            await anyio.sleep(0.01)
        try:
            with pytest.raises(PhaseError, match="still runs"):
                await ledger.settle(pending[0].id, happened=False, by="ops")
        finally:
            reply.set()
        assert (await ledger.wait(pending[0].id, timeout=30)).observation.payload == "Receipt 77"
    await asyncio.wait([run])
