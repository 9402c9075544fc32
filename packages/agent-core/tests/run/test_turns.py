"""A session that goes on while one of its runs waits."""

import asyncio

import anyio
import pytest

from handrail import Agent, Policy, Reply, RunError, ToolResult, UserMessage, ask_user
from handrail.testing import ScriptedModel, call
from support.desk import Desk, until

pytestmark = pytest.mark.anyio
ALONGSIDE = {"session_id": "s", "if_waiting": "alongside"}


def history(model):
    """The last request's text, once every request has been checked for what providers insist on."""
    for request in model.requests:
        owed = []
        for message in request.messages:
            if isinstance(message, ToolResult):
                assert message.call_id == owed.pop(0)
            else:
                assert not owed
                owed = [each.id for each in message.calls] if isinstance(message, Reply) else []
        assert not owed and not isinstance(request.messages[-1], Reply)
    return [message.text for message in model.requests[-1].messages]


async def test_the_model_knows_what_waits_and_later_learns_the_outcome(store_url):
    desk = Desk()
    model = ScriptedModel(
        [[call("lookup", order="A"), call("refund", amount=500)], "Not yet.", "Refunded.", "You are welcome."]
    )
    async with desk.agent(model, store=store_url) as agent:
        waiting = await agent.run("Refund 500", session_id="s")
        with pytest.raises(RunError, match="waits for refund"):
            await agent.run("Any news?", session_id="s")

        assert (await agent.run("Any news?", **ALONGSIDE)).text == "Not yet."
        _, _, looked_up, stand_in, asked = history(model)
        assert (looked_up, asked) == ("order A exists", "Any news?")
        assert "refund waits for a person's approval (Over 100)" in stand_in
        with pytest.raises(RunError, match="waits for refund"):
            await agent.run("Hello?", session_id="s")

        await agent.approve(waiting.pending[0].id, approver_id="ops")
        assert (await agent.continue_run(waiting.run_id)).text == "Refunded."
        *before, late = history(model)
        assert before[-2:] == ["Any news?", "Not yet."] and '"refunded 500"' in late

        await agent.run("Thanks", session_id="s")
        assert history(model) == [*before, late, "Refunded.", "Thanks"]
        shown = [(message.role, message.text) for message in await agent.messages("s") if message.text]
    assert desk.done == ["lookup A", "refund 500"]
    assert shown == [
        ("user", "Refund 500"),
        ("tool", "order A exists"),
        ("user", "Any news?"),
        ("assistant", "Not yet."),
        ("tool", "refunded 500"),
        ("assistant", "Refunded."),
        ("user", "Thanks"),
        ("assistant", "You are welcome."),
    ]


async def test_a_process_that_never_saw_the_session_reads_the_same_history(monkeypatch):
    async def talk():
        model = ScriptedModel([call("refund", amount=500), "No.", call("refund", amount=600), "A", "B", "C"])
        agent = Desk().agent(model)
        first = await agent.run("One", session_id="s")
        await agent.run("Two", **ALONGSIDE)
        third = await agent.run("Three", **ALONGSIDE)
        for waiting in (first, third):
            await agent.approve(waiting.pending[0].id, approver_id="ops")
            await agent.continue_run(waiting.run_id)
        await agent.run("Four", session_id="s")
        return history(model)

    kept = await talk()
    monkeypatch.setattr("handrail._journal.sessions.MAX_KEPT_SESSIONS", 0)
    assert await talk() == kept
    assert sum('"refunded' in text for text in kept) == 2


@pytest.mark.parametrize("again", [call("refund", amount=500.0), call("clerk", task="Other words")])
async def test_a_call_that_waits_cannot_be_started_again(again):
    def clerks_script(request):
        return call("refund", amount=500) if len(request.messages) == 1 else request.messages[-1].text

    desk = Desk()
    clerk = Agent.create(
        model=ScriptedModel(clerks_script), name="clerk", description="Pays.", tools=[desk.refund]
    )
    model = ScriptedModel([call("clerk", task="Refund"), again, "It waits.", "Done."])
    agent = desk.agent(model, tools=[desk.refund, clerk.as_tool()])
    waiting = await agent.run("Refund 500", session_id="s")

    assert (await agent.run("Do it again", **ALONGSIDE)).status == "completed"
    assert "is still waiting" in history(model)[-1]
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    assert desk.done == ["refund 500"]


async def test_a_question_that_waits_is_not_asked_again():
    model = ScriptedModel([*[call("ask_user", question="Which?")] * 2, "I have asked already."])
    agent = Agent.create(model=model, tools=[ask_user])
    await agent.run("Go", session_id="s")
    assert (await agent.run("Hello?", **ALONGSIDE)).status == "completed"
    assert "is still waiting" in history(model)[-1]


async def test_a_message_can_cancel_what_waits():
    desk = Desk()
    model = ScriptedModel([call("refund", amount=500), "Not yet.", "Dropped."])
    agent = desk.agent(model)
    waiting = await agent.run("Refund 500", session_id="s")
    await agent.run("Any news?", **ALONGSIDE)

    await agent.run("Forget it", session_id="s", if_waiting="cancel")
    assert "A newer message took its place" in history(model)[-2]
    assert (await agent.continue_run(waiting.run_id)).status == "cancelled"
    assert desk.done == []


async def test_a_run_that_can_go_on_lets_the_message_under_way_finish_first():
    answer = anyio.Event()

    async def script(request):
        if request.messages[-1] == UserMessage("Any news?"):
            await answer.wait()
            return "Not yet."
        return call("refund", amount=500) if len(request.messages) == 1 else "Refunded."

    model = ScriptedModel(script)
    agent = Desk().agent(model)
    waiting = await agent.run("Refund 500", session_id="s")
    news = asyncio.create_task(agent.run("Any news?", **ALONGSIDE))
    await until(lambda: len(model.requests) == 2)
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    going_on = asyncio.create_task(agent.continue_run(waiting.run_id))
    await anyio.wait_all_tasks_blocked()
    answer.set()
    assert [result.text for result in await asyncio.gather(news, going_on)] == ["Not yet.", "Refunded."]
    assert history(model)[-2] == "Not yet."


async def test_messages_are_their_users_alone_and_outlast_compaction():
    model = ScriptedModel([call("ask_user", question="Which?"), *["word " * 100] * 6], context_window=400)
    agent = Agent.create(model=model, tools=[ask_user])
    result = await agent.run("First", session_id="s", user_id="ann")
    await agent.answer(result.pending[0].id, "Blue")
    await agent.continue_run(result.run_id)
    for number in range(5):
        await agent.run(f"Message {number}", session_id="s", user_id="ann")

    assert len(model.requests[-1].messages) < 8
    said = [each.text for each in await agent.messages("s", user_id="ann") if each.role == "user"]
    assert said == ["First", "Blue", *(f"Message {number}" for number in range(5))]
    assert await agent.messages("new", user_id="ann") == []
    for other in ("bob", None):
        with pytest.raises(RunError, match="another user"):
            await agent.messages("s", user_id=other)


async def test_a_policy_hears_the_users_own_words_and_no_one_elses(monkeypatch):
    def clerks_script(request):
        return [call("refund", amount=n) for n in (11, 22, 33)] if len(request.messages) == 1 else "Done."

    monkeypatch.setattr("handrail._journal.sessions.MAX_KEPT_SESSIONS", 0)
    desk = Desk()
    clerk = Agent.create(
        model=ScriptedModel(clerks_script), name="clerk", description="Pays.", tools=[desk.refund]
    )
    policy = Policy.from_yaml("""
        default: allow
        rules: [{id: own-words, tools: [refund], when: "!said(inputs.amount)", decision: deny}]
    """)
    script = [*["33 " * 200] * 4, call("clerk", task="Refund 11, 22 and 33"), "Done."]
    agent = desk.agent(ScriptedModel(script, context_window=400), tools=[clerk.as_tool()], policy=policy)
    for message in ("I paid 11", "Hello", "Hello", "Hello", "Refund that"):
        await agent.run(message, session_id="s")
    assert desk.done == ["refund 11"]


async def test_continue_stream_gives_only_what_is_new():
    agent = Desk().agent([call("refund", amount=500), "It is paid."])
    waiting = await agent.run("Refund 500")
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    events = [event async for event in agent.continue_stream(waiting.run_id)]
    stored = [event.type for event in events if event.type != "text_delta"]
    assert stored == ["run_continued", "tool_returned", "model_replied", "run_finished"]
    assert "".join(event.details["text"] for event in events if event.type == "text_delta") == "It is paid."
