import asyncio
import itertools

import pytest

from handrail import Agent, ProviderError, Reply, RunError, ToolResult, tool
from handrail._base.errors import ContextOverflowError
from handrail.testing import ScriptedModel, call
from support.desk import Desk, steps, until

pytestmark = pytest.mark.anyio


def texts(model):
    return [message.text for message in model.requests[-1].messages]


async def test_a_session_keeps_its_conversation_across_agents_and_for_its_user_only(store_url):
    async with Agent.create(model=ScriptedModel(["Hi Ann."]), store=store_url) as agent:
        await agent.run("I am Ann", session_id="s", user_id="ann")
    async with Agent.create(model=(model := ScriptedModel(lambda _: "Ann.")), store=store_url) as agent:
        await agent.run("Who am I?", session_id="s", user_id="ann")
        assert texts(model) == ["I am Ann", "Hi Ann.", "Who am I?"]
        await agent.run("Who am I?", user_id="ann")
        assert texts(model) == ["Who am I?"]
        for user_id in ("bob", None):
            with pytest.raises(RunError, match="another user"):
                await agent.run("Who am I?", session_id="s", user_id=user_id)


async def test_a_message_to_a_session_that_waits_is_refused_with_what_it_waits_for():
    agent = Desk().agent(steps(call("refund", amount=500), "Done.", "Hello."))
    waiting = await agent.run("Refund", session_id="s")
    for send in (agent.run, agent.start):
        with pytest.raises(RunError, match=waiting.pending[0].id):
            await send("Well?", session_id="s")
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    assert (await agent.run("Well?", session_id="s")).text == "Hello."


async def test_a_session_takes_one_message_at_a_time():
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return "Done."

    agent = Agent.create(model=(model := ScriptedModel(script)))
    first = asyncio.create_task(agent.run("One", session_id="s"))
    await until(lambda: model.requests)
    with pytest.raises(RunError, match="busy"):
        await agent.run("Two", session_id="s")
    go.set()
    assert (await first).status == "completed"


async def test_a_session_goes_on_after_a_providers_failure():
    agent = Agent.create(model=(model := ScriptedModel([ProviderError("Down."), "Back."])))
    with pytest.raises(ProviderError):
        await agent.run("One", session_id="s")
    await agent.run("Two", session_id="s")
    assert texts(model) == ["One", "Two"]


@tool(sandbox="read", effects=[])
def page(n: int) -> str:
    return f"page {n} " + "x" * 1500


@pytest.mark.parametrize("knows_window", [True, False])
async def test_a_long_history_is_compacted_with_calls_and_results_together(knows_window, tmp_path):
    counter = itertools.count()

    def script(request):
        if sum(len(message.text) for message in request.messages) > 14_000:
            assert not knows_window
            return ContextOverflowError("Too long.")
        n = next(counter)
        return [call("page", n=n), call("page", n=-n)] if n < 30 else "Done."

    def make():
        return Agent.create(model=model, tools=[page], store=tmp_path / "s.db")

    model = ScriptedModel(script, context_window=4000 if knows_window else None)
    agent = make()
    assert (await agent.run("Read the whole book", session_id="s")).text == "Done."
    assert sum(entry.type == "history_compacted" for entry in agent.get_audit_trail()) > 2
    for request in model.requests:
        calls = [
            each.id for message in request.messages if isinstance(message, Reply) for each in message.calls
        ]
        assert calls == [message.call_id for message in request.messages if isinstance(message, ToolResult)]
        assert "Read the whole book" in request.messages[0].text

    before = texts(model)
    model.context_window = None
    await make().run("Thanks", session_id="s")
    assert texts(model) == [*before, "Done.", "Thanks"]


async def test_a_message_that_can_never_fit_raises():
    model = ScriptedModel(lambda _: ContextOverflowError("Too long."))
    with pytest.raises(ProviderError, match="Too long"):
        await Agent.create(model=model).run("x" * 50_000)
    assert len(model.requests) == 1
