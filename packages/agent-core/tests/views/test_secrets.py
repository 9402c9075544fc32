"""A secret input reaches its tool and its model, and no view."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

from handrail import Agent, Policy, Reply, ToolCall, ToolContext, ToolError, UserData, tool
from handrail._cli import main
from handrail.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio
SECRET = "hunter2 very/secret"
PIECE = "hunter2"
ADD = call("add_user", password=SECRET)
SCRIPTS = {
    "quoted by the tool": [ADD, "Done."],
    "quoted by its error": [call("add_user", password=SECRET, fail=True), "Done."],
    "quoted by the model": [Reply(f"Using {SECRET}.", (ToolCall("1", ADD.name, ADD.arguments),)), SECRET],
    "never proposed": [[ADD, ADD], "Done."],
    "not JSON": [ToolCall("1", "add_user", f'{{"password": "{SECRET}"'), "Done."],
    "for no tool": [call("add_usr", password=SECRET), "Done."],
    "in a sub-agent": [call("admin", task=f"Use {SECRET}"), f"It is {SECRET}."],
}


@tool(sandbox="read", effects=["external_call"])
def add_user(password: SecretStr, fail: bool = False) -> str:
    """Add a user."""
    if fail:
        raise ValueError(f"{password.get_secret_value()} is weak")
    return f"Added with {password.get_secret_value()}"


def make(model, store):
    admin = Agent.create(
        model=ScriptedModel([ADD, SECRET]), name="admin", description="Adds.", tools=[add_user]
    )
    tools = [add_user, admin.as_tool()]
    return Agent.create(model=model, tools=tools, policy=Policy.allow_all(), store=store, user_id="ann")


@pytest.mark.parametrize("case", SCRIPTS)
async def test_no_view_shows_a_secret(case, tmp_path, capsys):
    store = str(tmp_path / "s.db")
    agent = make(ScriptedModel(SCRIPTS[case]), store)
    result = await agent.run("Add a user", session_id="s")
    for flags in ([], ["--json"]):
        assert main(["audit", result.run_id, "--store", store, *flags]) == 0
    views = {
        "result": result.to_json(),
        "events": [event.to_json() async for event in agent.events(result.run_id)],
        "trail": [entry.to_json() for entry in await agent.aget_audit_trail()],
        "messages": [message.to_json() for message in await agent.messages("s")],
        "the store's export": await agent.store.export_user("ann"),
        "the user's export": await UserData(agent.store, "ann").export(),
        "commands": capsys.readouterr().out,
    }
    assert [name for name, view in views.items() if PIECE in json.dumps(view)] == []


async def test_a_later_run_of_the_session_hides_it_too_while_its_model_still_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr("handrail._journal.sessions.MAX_KEPT_SESSIONS", 0)
    model = ScriptedModel([ADD, "Done.", f"It is {SECRET}, as I said."])
    await make(model, tmp_path / "s.db").run("Add a user", session_id="s")
    events = [event async for event in make(model, tmp_path / "s.db").stream("What is it?", session_id="s")]

    assert PIECE not in json.dumps([event.to_json() for event in events])
    assert events[-1].details["output"] == "It is [redacted], as I said."
    _, asked, returned, *_ = model.requests[-1].messages
    assert asked.calls[0].arguments == {"password": SECRET} and SECRET in returned.text


async def test_a_secret_answer_is_in_no_view(tmp_path):
    @tool(sandbox="read", effects=[])
    async def unlock(ctx: ToolContext) -> str:
        """Unlock."""
        return f"Unlocked with {(await ctx.ask('Password?', returns=SecretStr)).get_secret_value()}"

    agent = Agent.create(model=ScriptedModel([call("unlock"), "Done."]), tools=[unlock], user_id="ann")
    result = await agent.run("Unlock it", session_id="s")
    await agent.answer(result.pending[0].id, SecretStr(SECRET))
    await agent.continue_run(result.run_id)

    messages = await agent.messages("s")
    assert "Unlocked with [redacted]" in [message.text for message in messages]
    trail = [entry.to_json() for entry in await agent.aget_audit_trail()]
    assert PIECE not in json.dumps([trail, await agent.store.export_user("ann")])


@tool(sandbox="read", effects=[])
async def check_pin(ctx: ToolContext) -> str:
    """Check a PIN."""
    raise ToolError(f"{(await ctx.ask('PIN?', returns=SecretStr)).get_secret_value()} is wrong")


@pytest.mark.parametrize("pin", ["pin-90210", "p1n"])
async def test_a_sub_agents_secret_answer_is_in_no_view(pin, tmp_path, capsys):
    store = str(tmp_path / "s.db")
    model = ScriptedModel([call("check_pin"), call("add_user", password=SECRET), f"It was {pin}."])
    admin = Agent.create(model=model, name="admin", description="Checks.", tools=[check_pin, add_user])
    options = {"policy": Policy.allow_all(), "store": store, "user_id": "ann"}
    agent = Agent.create(
        model=ScriptedModel([call("admin", task="Go"), "No."]), tools=[admin.as_tool()], **options
    )
    result = await agent.run("Check it")
    [asked] = result.pending
    await agent.answer(asked.id, pin)
    early_export = await UserData(agent.store, "ann").export()
    await agent.continue_run(result.run_id)

    for id in (result.run_id, asked.run_id, asked.action_id):
        for flags in ([], ["--json"]):
            assert main(["audit", id, "--store", store, *flags]) == 0
    views = {
        "the export before the run has gone on": early_export,
        "the export's records": (await UserData(agent.store, "ann").export())["records"],
        "the sub-agent's events": [event.to_json() async for event in agent.events(asked.run_id)],
        "commands": capsys.readouterr().out,
    }
    assert [name for name, view in views.items() if pin in json.dumps(view)] == []


async def test_a_secret_answer_that_does_not_fit_is_not_quoted():
    def strong(password):
        raise ValueError(f"{password.get_secret_value()} is weak")

    @tool(sandbox="read", effects=[])
    async def choose(ctx: ToolContext) -> None:
        """Choose a password."""
        await ctx.ask("Password?", returns=Annotated[SecretStr, AfterValidator(strong)])

    agent = Agent.create(model=ScriptedModel([call("choose")]), tools=[choose])
    result = await agent.run("Go")
    await agent.answer(result.pending[0].id, SECRET)
    [again] = (await agent.continue_run(result.run_id)).pending
    assert "[redacted] is weak" in again.question and PIECE not in json.dumps(again.to_json())


async def test_undoing_shows_no_secret_answer():
    @tool(sandbox="read", effects=["external_call"])
    def note(text: str) -> None:
        """Note."""

    model = ScriptedModel([call("check_pin"), call("note", text=f"Tried {SECRET}"), "Done."])
    agent = Agent.create(model=model, tools=[check_pin, note], policy=Policy.allow_all())
    result = await agent.run("Go")
    await agent.answer(result.pending[0].id, SECRET)
    await agent.continue_run(result.run_id)
    assert "Tried [redacted]" in json.dumps((await agent.undo(result.run_id, by="ops")).to_json())


async def test_a_secret_that_was_typed_a_message_before_its_call_is_in_no_view(tmp_path, capsys):
    store = str(tmp_path / "s.db")
    agent = make(ScriptedModel(["Are you sure?", ADD, "Done.", "Bye."]), store)
    first = await agent.run(f"Add a user with {SECRET}", session_id="s")
    for message in ("Yes", "Thanks"):
        await agent.run(message, session_id="s")

    assert main(["runs", "--store", store]) == main(["audit", first.run_id, "--store", store]) == 0
    events = [event.to_json() async for event in agent.events(first.run_id)]
    assert PIECE not in json.dumps([events, capsys.readouterr().out])
