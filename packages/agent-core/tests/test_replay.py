"""A replay gives each agent of a tree the replies that it got."""

import pytest

from handrail import Agent
from handrail.testing import ScriptedModel, call, replay

pytestmark = pytest.mark.anyio


def tree(model, **options):
    def helper(name, *tools):
        return Agent.create(model=model, name=name, tools=list(tools)).as_tool(description="Helps.")

    return Agent.create(model=model, tools=[helper("a", helper("b")), helper("b")], **options)


def live(request):
    """The top calls three helpers at once. `a` asks `b` in turn, and all report what they heard."""
    task, heard = request.messages[0].text, [message.text for message in request.messages[2:]]
    if request.agent == "b":
        return f"b did {task} as {request.run_id}"
    if heard:
        return " + ".join(heard)
    if request.agent == "a":
        return call("b", task="x")
    return [call("a", task="x"), call("b", task="x"), call("a", task="y")]


async def test_sub_agents_side_by_side_and_nested_each_get_their_own_replies(tmp_path):
    recorded = await tree(ScriptedModel(live), store=tmp_path / "s.db").run("Go")
    model = replay(tmp_path / "s.db", recorded.run_id)
    await tree(model).run("Go")
    assert " + ".join(message.text for message in model.requests[-1].messages[2:]) == recorded.text
    heard = [request.messages[-1].text for request in model.requests if request.agent == "a"]
    assert set(heard) - {"x", "y"} == set(recorded.text.split(" + ")[::2])
