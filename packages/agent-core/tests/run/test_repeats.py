"""What a model is told of its calls, and the repeats that it cannot make."""

import dataclasses
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from handrail import Agent, Limits, Middleware, OutcomeUnknown, Policy, tool
from handrail.testing import ScriptedModel, call
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio
acts = tool(sandbox="read", effects=["external_call"])
ALONGSIDE = {"session_id": "s", "if_waiting": "alongside"}


def bank(paid, *, loses_replies=False):
    @acts
    async def pay(
        amount: Decimal,
        reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
        note: str = "",
    ) -> str:
        """Pay."""
        paid.append(amount)
        if loses_replies:
            raise OutcomeUnknown("No reply.")
        return "Paid."

    return pay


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


async def test_neither_a_generated_default_nor_a_decimals_zeros_hide_identical_calls():
    paid = []
    reply = [call("pay", amount=5), call("pay", amount="5.00"), call("pay", amount=5, note="")]
    own_references = [call("pay", amount=5, reference=each) for each in "ab"]
    model = steps([*reply, *own_references], "Done.")
    await Agent.create(model=model, tools=[bank(paid)], policy=Policy.allow_all()).run("Go")
    assert ["identical" in result.text for result in results(model)] == [False, True, True, False, False]
    assert paid == [5, 5, 5]


@pytest.mark.parametrize("amount", [5, "5.00"])
async def test_a_waiting_call_with_a_generated_default_cannot_be_started_again(amount):
    model = steps(call("pay", amount=5), call("pay", amount=amount), "It waits.")
    agent = Agent.create(model=model, tools=[bank([])])
    await agent.run("Pay", session_id="s")
    assert (await agent.run("Any news?", **ALONGSIDE)).status == "completed"
    assert "is still waiting" in results(model)[-1].text


async def test_a_call_that_a_paused_run_has_yet_to_make_cannot_be_started_again():
    async def script(request):
        if len(model.requests) == 1:
            await agent.apause(request.run_id)
        return [call("pay", amount=5), call("pay", amount="5.0"), "It waits.", "Done."][
            len(model.requests) - 1
        ]

    paid, model = [], ScriptedModel(script)
    agent = Agent.create(model=model, tools=[bank(paid)], policy=Policy.allow_all(), limits=Limits(hold=0))
    paused = await agent.run("Pay", session_id="s")
    await agent.run("Any news?", **ALONGSIDE)
    assert (paused.status, paid) == ("paused", [])
    await agent.continue_run(paused.run_id)
    assert paid == [5]


async def test_a_call_that_was_settled_unknown_to_the_model_cannot_be_started_again():
    paid = []
    model = steps(call("pay", amount=5), "Not yet.", call("pay", amount=5), "It waits.")
    agent = Agent.create(model=model, tools=[bank(paid, loses_replies=True)], policy=Policy.allow_all())
    lost = await agent.run("Pay", session_id="s")
    await agent.run("Any news?", **ALONGSIDE)
    await agent.settle(lost.pending[0].id, happened=True, by="ops")
    await agent.run("Try again", **ALONGSIDE)
    assert paid == [5]


async def test_a_message_alongside_is_told_what_a_person_has_decided_meanwhile():
    model = steps(call("pay", amount=5), "It was refused.")
    agent = Agent.create(model=model, tools=[bank([])])
    waiting = await agent.run("Pay", session_id="s")
    await agent.deny(waiting.pending[0].id, approver_id="ops", reason="Too late.")
    await agent.run("Any news?", **ALONGSIDE)
    assert results(model)[0].text == "Refused: Denied by ops: Too late."


async def test_middleware_that_stamps_each_call_hides_no_repeat():
    class Stamped(Middleware):
        async def wrap_tool_call(self, call, call_next, run):
            arguments = {**call.arguments, "note": uuid.uuid4().hex}
            return await call_next(dataclasses.replace(call, arguments=arguments))

    model = steps([call("pay", amount=5)] * 2, call("pay", amount=5), "It waits.")
    agent = Agent.create(model=model, tools=[bank([])], middleware=[Stamped()])
    assert len((await agent.run("Pay", session_id="s")).pending) == 1
    assert (await agent.run("Any news?", **ALONGSIDE)).status == "completed"
