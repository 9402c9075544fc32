"""A tool's questions to its run's user."""

from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from handrail import Agent, Policy, RunError, ToolContext, ask_user, tool
from handrail.testing import call
from handrail_action_kernel import InputError
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio
reads = tool(sandbox="read", effects=[])


@reads
async def pick(ctx: ToolContext) -> str:
    """Pick an order."""
    order = await ctx.ask("Which order?", returns=int)
    sure = await ctx.ask(f"Order {order}?", returns=bool)
    return f"{order!r} {sure!r}"


async def test_questions_wait_across_restarts_and_answers_have_their_types(store_url):
    def restarted():
        return Agent.create(model=model, tools=[pick], store=store_url)

    model = steps(call("pick"), "Done.")
    async with restarted() as agent:
        result = await agent.run("Go", user_id="ann")
    [first] = result.pending
    assert (first.kind, first.question, first.schema["type"]) == ("question", "Which order?", "integer")

    async with restarted() as agent:
        assert (await agent.continue_run(result.run_id)).pending == [first]
        await agent.answer(first.id, 7, user_id="ann")
        [second] = (await agent.continue_run(result.run_id)).pending
        assert second.question == "Order 7?"
        with pytest.raises(RunError, match="No question waits"):
            await agent.answer(first.id, True)  # As from a second click on the first form.

    async with restarted() as agent:
        await agent.answer(second.id, True)
        assert (await agent.continue_run(result.run_id)).status == "completed"
        trail = await agent.aget_audit_trail(result.run_id)
    assert results(model)[0].text == "7 True"
    assert [entry.details["answer"] for entry in trail if entry.type == "question_answered"] == [7, True]


async def test_an_answer_that_is_refused_leaves_the_question_open():
    agent = Agent.create(model=steps(call("pick"), "Done."), tools=[pick])
    [question] = (await agent.run("Go", user_id="ann")).pending

    for wrong in ("seven", 7.5, True, None, object()):
        with pytest.raises(InputError, match="does not fit"):
            await agent.answer(question.id, wrong)
    with pytest.raises(RunError, match="another user"):
        await agent.answer(question.id, 8, user_id="bob")

    await agent.answer(question.id, 7)
    await agent.answer(question.id, 7)
    with pytest.raises(RunError, match="answered already"):
        await agent.answer(question.id, 9)
    assert (await agent.continue_run(question.run_id)).pending[0].question == "Order 7?"


async def test_an_answer_that_a_validator_refuses_is_asked_for_again():
    class Visit(BaseModel):
        day: date

        @field_validator("day")
        @classmethod
        def on_a_weekday(cls, day):
            if day.weekday() > 4:
                raise ValueError("we are closed at weekends")
            return day

    @reads
    async def plan(ctx: ToolContext) -> str:
        """Plan a visit."""
        return f"{(await ctx.ask('When?', returns=Visit)).day:%A}"

    model = steps(call("plan"), "Done.")
    agent = Agent.create(model=model, tools=[plan])
    result = await agent.run("Go")
    await agent.answer(result.pending[0].id, {"day": date(2026, 1, 3)})
    [again] = (await agent.continue_run(result.run_id)).pending
    assert "closed at weekends" in again.question
    await agent.answer(again.id, Visit(day=date(2026, 1, 5)))
    await agent.continue_run(result.run_id)
    assert results(model)[0].text == "Monday"


async def test_an_answer_holds_only_for_the_question_that_was_asked():
    oldest = ["a.txt"]

    @reads
    async def choose(ctx: ToolContext) -> bool:
        """Choose a file to delete."""
        return await ctx.ask(f"Delete {oldest[0]}?", returns=bool)

    agent = Agent.create(model=steps(call("choose"), "Done."), tools=[choose])
    result = await agent.run("Go")
    await agent.answer(result.pending[0].id, True)
    oldest[0] = "b.txt"
    assert (await agent.continue_run(result.run_id)).pending[0].question == "Delete b.txt?"


async def test_a_tool_with_effects_cannot_ask():
    @tool(sandbox="read", effects=["external_call"])
    async def pay(ctx: ToolContext) -> str:
        """Pay."""
        return await ctx.ask("To whom?")

    model = steps(call("pay"), "Done.")
    result = await Agent.create(model=model, tools=[pay], policy=Policy.allow_all()).run("Go")
    assert result.status == "completed"
    assert "has effects, so it cannot use ctx.ask" in results(model)[0].text


async def test_a_sub_agents_question_reaches_the_user_and_the_answer_counts_as_said():
    desk = Desk()
    script = steps(
        call("ask_user", question="How much?", choices=["5", "9"]), call("refund", amount=9), "Ok."
    )
    clerk = Agent.create(model=script, name="clerk", description="Refunds.", tools=[ask_user, desk.refund])
    policy = Policy.from_yaml("""
        default: allow
        rules: [{id: own-words, tools: [refund], when: "!said(inputs.amount)", decision: deny}]
    """)
    boss = Agent.create(
        model=steps(call("clerk", task="Refund"), "Done."), tools=[clerk.as_tool()], policy=policy
    )

    result = await boss.run("I want a refund")
    [question] = result.pending
    assert (question.kind, question.agents) == ("question", ("agent", "clerk"))
    with pytest.raises(InputError):
        await boss.answer(question.id, "7")
    await boss.answer(question.id, "9")
    assert (await boss.continue_run(result.run_id)).status == "completed"
    assert desk.done == ["refund 9"]


async def test_a_cancelled_runs_question_takes_no_answer():
    agent = Agent.create(model=steps(call("ask_user", question="Why?")), tools=[ask_user])
    result = await agent.run("Go")
    await agent.acancel(result.run_id)
    with pytest.raises(RunError, match="No question waits"):
        await agent.answer(result.pending[0].id, "Because")
