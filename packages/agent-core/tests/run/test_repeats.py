"""What a model is told of its calls, and the repeats that it cannot make."""

import dataclasses

import pytest

from handrail import Agent, Middleware, OutcomeUnknown, Policy, tool
from handrail.testing import call
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio
acts = tool(sandbox="read", effects=["external_call"])


async def test_identical_calls_in_one_reply_run_once_however_they_are_written():
    paid = []

    @acts
    async def pay(order: int, amount: float, note: str = "") -> str:
        """Pay."""
        paid.append((order, amount))
        return "Paid."

    reply = [
        call("pay", order=7, amount=5),
        call("pay", order=8, amount=5),
        call("pay", amount=5.0, order=7),
        call("pay", order=7, amount=5, note=""),
    ]
    model = steps(reply, call("pay", order=7, amount=5), "Done.")
    await Agent.create(model=model, tools=[pay], policy=Policy.allow_all()).run("Go")

    assert paid == [(7, 5), (8, 5), (7, 5)], "a later reply knows the result, and its call is a new one"
    told = [result.text for result in results(model)]
    assert ["identical to an earlier one" in text for text in told] == [False, False, True, True, False]


async def test_identical_calls_that_wait_ask_once_and_run_once(store_url):
    desk = Desk()
    model = steps([call("refund", amount=500)] * 3, "Done.")
    async with desk.agent(model, store=store_url) as agent:
        result = await agent.run("Go")
    [pending] = result.pending
    async with desk.agent(model, store=store_url) as agent:
        await agent.approve(pending.id, approver_id="ops")
        assert (await agent.continue_run(result.run_id)).status == "completed"
    assert desk.done == ["refund 500"]


async def test_calls_that_middleware_makes_identical_run_once_and_reads_may_repeat():
    class Rounded(Middleware):
        async def wrap_tool_call(self, call, call_next, run):
            if call.name == "refund":
                call = dataclasses.replace(call, arguments={"amount": round(call.arguments["amount"])})
            return await call_next(call)

    desk = Desk()
    reply = [call("refund", amount=5.1), call("refund", amount=4.9), *[call("lookup", order="A")] * 2]
    await desk.agent([reply, "Done."], middleware=[Rounded()]).run("Go")
    assert desk.done == ["refund 5", "lookup A", "lookup A"]


@pytest.mark.parametrize(("happened", "words"), [(True, "This call happened"), (False, "did not happen")])
async def test_the_model_is_told_what_a_person_found(happened, words):
    @acts
    async def pay() -> str:
        """Pay."""
        raise OutcomeUnknown("No reply.")

    model = steps(call("pay"), "Done.")
    agent = Agent.create(model=model, tools=[pay], policy=Policy.allow_all())
    result = await agent.run("Go")
    await agent.settle(result.pending[0].id, happened=happened, by="ops", reason="See line 9.")
    await agent.continue_run(result.run_id)
    [told] = results(model)
    assert words in told.text and "See line 9." in told.text and told.is_error is not happened


async def test_an_unplanned_error_may_have_partly_happened_and_its_repeat_asks():
    @acts
    async def pay() -> str:
        """Pay."""
        raise KeyError("receipt")

    model = steps(call("pay"), call("pay"))
    result = await Agent.create(model=model, tools=[pay], policy=Policy.allow_all()).run("Go")
    assert "Part of it may have happened" in results(model)[0].text
    assert [item.kind for item in result.pending] == ["approval"]
