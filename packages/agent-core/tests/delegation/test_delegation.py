import asyncio

import pytest
from pydantic import BaseModel, SecretStr

from handrail import Agent, Limits, Policy, ProviderError, RunError, Schema
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import ActionKernel
from support.desk import Desk, results, steps, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def desk():
    return Desk()


def family(desk, clerk_model, **options):
    clerk = desk.agent(clerk_model, name="clerk", policy=options.pop("clerk_policy", None))
    manager = Agent.create(
        model=steps(call("clerk", task="Do it"), "Clerk is done."),
        name="manager",
        tools=[clerk.as_tool(description="Does refunds.")],
    )
    return desk.agent(
        steps(call("manager", task="See to it"), "All done."),
        name="boss",
        tools=[manager.as_tool(description="Manages.")],
        **options,
    )


async def test_a_grandchilds_approval_shows_at_the_root_and_goes_on_exactly_there(desk, store_url):
    script = (call("refund", amount=5), call("refund", amount=500), "Refunded.")
    async with family(desk, steps(*script), store=store_url) as boss:
        waiting = await boss.run("Go", user_id="ann")
    (item,) = waiting.pending
    assert (item.tool, item.agents) == ("refund", ("boss", "manager", "clerk"))

    async with family(desk, clerk := steps(*script), store=store_url) as boss:
        await boss.approve(item.id, approver_id="ops")
        with pytest.raises(RunError, match=waiting.run_id):
            await boss.continue_run(item.run_id)
        assert (await boss.continue_run(waiting.run_id)).text == "All done."
        assert (desk.done, len(clerk.requests)) == (["refund 5", "refund 500"], 1)
        metrics = boss.get_metrics()
        assert (metrics.iteration_count, metrics.tool_counts) == (7, {"manager": 1, "clerk": 1, "refund": 2})
        assert {len(entry.agents) for entry in boss.get_audit_trail()} == {1, 2, 3}


@pytest.mark.parametrize(
    ("options", "amount"),
    [({"clerk_policy": Policy.allow_all()}, 5000), ({"clerk_policy": Policy.from_yaml("default: deny")}, 5)],
)
async def test_the_strictest_policy_in_the_chain_wins(desk, options, amount):
    await family(desk, clerk := steps(call("refund", amount=amount), "No."), **options).run("Go")
    assert desk.done == []
    assert results(clerk)[0].text.startswith("Refused")


async def test_a_childs_own_policy_does_not_lift_the_roots_default(desk):
    boss = family(desk, steps(call("refund", amount=5)), clerk_policy=Policy.allow_all(), policy=None)
    assert [item.tool for item in (await boss.run("Go")).pending] == ["refund"]


async def test_a_child_spends_its_ancestors_limits(desk):
    clerk = ScriptedModel(lambda _: call("lookup", order="1"))
    result = await family(desk, clerk, limits=Limits(steps=6)).run("Go")
    assert (result.status, len(clerk.requests)) == ("limit_reached", 4)


async def test_depth_is_limited(desk):
    result = await family(desk, clerk := steps("Hi."), limits=Limits(depth=1)).run("Go")
    assert (result.status, clerk.requests) == ("completed", [])


async def test_a_childs_provider_failure_raises_at_the_root_and_is_continued(desk):
    boss = family(desk, ScriptedModel([call("refund", amount=5), ProviderError("Down."), "Refunded."]))
    with pytest.raises(ProviderError) as caught:
        await boss.run("Go")
    assert (await boss.continue_run(caught.value.run_id)).text == "All done."
    assert desk.done == ["refund 5"]


async def test_cancel_reaches_a_grandchilds_tool_and_approval(desk):
    boss = family(desk, steps(call("hang")))
    task = asyncio.create_task(boss.run("Go"))
    await until(lambda: desk.done)
    boss.cancel()
    assert (await task).status == "cancelled"
    assert [e.details["status"] for e in boss.get_audit_trail() if e.type == "run_finished"] == [
        "cancelled"
    ] * 3
    assert [action.tool for action in await ActionKernel(None, store=boss.store).pending()] == ["hang"]

    boss = family(desk, steps(call("refund", amount=500)))
    boss.cancel((await boss.run("Go")).run_id)
    assert await ActionKernel(None, store=boss.store).pending() == []


async def test_a_pause_reaches_a_grandchild(desk):
    def script(request):
        if len(request.messages) > 1:
            return "Refunded."
        boss.pause()
        return call("refund", amount=5)

    boss = family(desk, ScriptedModel(script), limits=Limits(hold=0))
    paused = await boss.run("Go")
    assert (paused.status, desk.done) == ("paused", [])
    boss.resume()
    assert (await boss.continue_run(paused.run_id)).text == "All done."
    assert desk.done == ["refund 5"]


class Summary(BaseModel):
    points: list[str]


async def test_both_sides_of_the_contract_are_checked():
    child = ScriptedModel([{"points": "one"}, {"points": ["one"]}])
    summarize = Agent.create(model=child, name="summarize").as_tool(
        description="Summarizes.", inputs=Schema().string("text", required=True), returns=Summary
    )
    parent = steps(call("summarize", txt="Long"), call("summarize", text="Long"), "Done.")
    await Agent.create(model=parent, tools=[summarize]).run("Go")
    refused, answered = results(parent)
    assert refused.is_error
    assert answered.text == '{"points": ["one"]}'
    assert child.requests[0].messages[0].text == '{"text": "Long"}'
    assert "points" in child.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        (Summary, Summary(points=["a"])),
        (Schema().array("points", of="string", required=True), {"points": ["a"]}),
    ],
)
async def test_an_invalid_typed_answer_goes_back_a_bounded_number_of_times(returns, expected):
    model = ScriptedModel(["Not JSON", {"points": [1]}, {"points": ["a"]}])
    assert (await Agent.create(model=model, returns=returns).run("Go")).output == expected
    never = ScriptedModel(lambda _: {})
    result = await Agent.create(model=never, returns=returns).run("Go")
    assert (result.status, len(never.requests)) == ("limit_reached", 3)
    with pytest.raises(RunError, match="points"):
        _ = result.output


async def test_a_secret_input_to_a_sub_agent_is_in_no_view(desk):
    inputs = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    clerk = Agent.create(model=steps("Done."), name="clerk").as_tool(description="Pays.", inputs=inputs)
    boss = desk.agent(steps(call("clerk", pin="pin-90210"), "Paid."), tools=[clerk])
    assert (await boss.run("Pay")).text == "Paid."
    assert "pin-90210" not in str(boss.get_audit_trail())


async def test_a_sub_agent_ends_with_its_call_and_the_model_hears_that_it_had_begun(desk, tmp_path):
    def boss(inputs):
        clerk = desk.agent(steps(call("refund", amount=5), call("refund", amount=500)), name="clerk")
        tools = [clerk.as_tool(description="Does refunds.", inputs=inputs)]
        return desk.agent(model, tools=tools, store=tmp_path / "s.db")

    model = steps(call("clerk", task="Do it"), "Stopped.")
    waiting = await boss(None).run("Go")
    changed = boss({"type": "object", "properties": {"task": {"type": "string", "maxLength": 9}}})
    assert (await changed.continue_run(waiting.run_id)).text == "Stopped."
    assert await ActionKernel(None, store=changed.store).pending() == []
    assert "what it did stands" in results(model)[0].text
    assert desk.done == ["refund 5"]


async def test_a_cancelled_sub_agent_is_not_told_to_the_model_as_refused(desk):
    clerk = desk.agent(steps(call("refund", amount=5), call("refund", amount=500)), name="clerk")
    model = steps(call("clerk", task="Do it"), "Hello.")
    boss = desk.agent(model, tools=[clerk.as_tool(description="Does refunds.", returns=str)])
    boss.cancel((await boss.run("Go", session_id="s")).run_id)
    await boss.run("Hello?", session_id="s")
    assert results(model)[0].text.startswith("Cut off")


async def test_a_childs_own_limits_lift_none_of_its_parents(desk):
    model = ScriptedModel(lambda _: call("refund", amount=5000))
    clerk = desk.agent(model, name="clerk", limits=Limits(steps=20, refusals=10))
    tools = [clerk.as_tool(description="Does refunds.")]
    await desk.agent(steps(call("clerk", task="Go"), "No."), tools=tools, limits=Limits(refusals=2)).run("Go")
    assert len(model.requests) == 2


async def test_a_sub_agent_gets_the_inputs_that_the_gate_saw_though_one_is_a_secret_type(desk):
    class Login(BaseModel):
        pin: SecretStr

    model = steps("Done.")
    clerk = Agent.create(model=model, name="clerk").as_tool(description="Pays.", inputs=Login)
    boss = desk.agent(steps(call("clerk", pin="pin-90210"), "Paid."), tools=[clerk])
    await boss.run("Pay")
    assert model.requests[0].messages[0].text == '{"pin": "pin-90210"}'
    assert "pin-90210" not in str(boss.get_audit_trail())
