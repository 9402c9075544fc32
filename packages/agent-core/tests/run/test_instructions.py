import itertools

import pytest

from handrail import TemplateEngine
from handrail.testing import ScriptedModel, call
from support.desk import Desk, steps

pytestmark = pytest.mark.anyio


@pytest.fixture
def engine():
    engine, static, dynamic = TemplateEngine(), itertools.count(), itertools.count()
    engine.register("ONCE", lambda arg, ctx: str(next(static)))
    engine.register("EACH", lambda arg, ctx: str(next(dynamic)), dynamic=True)
    engine.register("LANG", lambda arg, ctx: ctx.get("lang", "en"))
    return engine


async def test_static_values_are_resolved_once_a_user_and_dynamic_ones_before_each_call(engine):
    model = steps(call("lookup", order="{{EACH}}"), "Done.")
    text = "{{AGENT_NAME}} {{USER_ID}} {{ONCE}} {{EACH}}"
    agent = Desk().agent(model, instructions=text, templates=engine, name="ada", context={"user_id": "ann"})
    await agent.run("{{EACH}}")
    agent.user_id = "bob"
    await agent.run("Go")
    await agent.run("Go", user_id="ann")
    assert [request.instructions for request in model.requests] == [
        *("ada ann 0 0", "ada ann 0 1", "ada bob 1 2", "ada bob 1 3", "ada ann 0 4", "ada ann 0 5")
    ]
    assert [message.text for message in model.requests[1].messages] == [
        "{{EACH}}",
        "",
        "order {{EACH}} exists",
    ]
    assert agent.context.user_id == "bob"


async def test_a_runs_context_reaches_templates_and_outlasts_a_wait(engine):
    agent = Desk().agent(
        model := steps(call("refund", amount=500), "Fin."), instructions="{{LANG}}", templates=engine
    )
    waiting = await agent.run("Go", context={"lang": "es"})
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    await agent.run("Go")
    assert [request.instructions for request in model.requests] == ["es", "es", "en"]


@pytest.mark.parametrize("because", ["option", "provider"])
async def test_append_leaves_sent_text_alone(engine, because):
    model = ScriptedModel([call("lookup", order="1"), "Done.", "Again."])
    if because == "provider":
        model.accepts_rewrite = lambda messages: len(messages) < 2
    updates = "append" if because == "option" else "rewrite"
    agent = Desk().agent(
        model, instructions="Be kind.\nCount {{EACH}}.", templates=engine, template_updates=updates
    )
    await agent.run("Go", session_id="s")
    await agent.run("More", session_id="s")
    assert {request.instructions for request in model.requests} == {"Be kind.\nCount 0."}
    for count, (earlier, later) in enumerate(itertools.pairwise(model.requests), 1):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.messages[-1].text.splitlines()[1:] == [f"Count {count}."]


async def test_worked_examples_come_before_the_conversation():
    example = [
        {"user": "Order 9?"},
        {"tool": "lookup", "arguments": {"order": "9"}, "result": {"ok": True}},
        {"assistant": "Yes."},
    ]
    await Desk().agent(model := ScriptedModel(["Hi."]), examples=[example]).run("Hi")
    assert [message.text for message in model.requests[0].examples] == [
        "Order 9?",
        "",
        '{"ok": true}',
        "Yes.",
    ]
