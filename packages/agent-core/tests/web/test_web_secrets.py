"""No page, export or event shows a secret, wherever it was quoted."""

import pytest
from pydantic import SecretStr

from handrail import Agent, ChatApp, Inbox, Policy, ProviderError, ToolContext, ToolError, tool
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import Ledger
from handrail_action_kernel.internal import block_on
from support.chat import identify
from support.inbox import TOKENS, Person, served, words

SECRET = "hunter2-hunter2"
LOGIN = call("login", password=SECRET)
reads = tool(sandbox="read", effects=[])


@reads
def login(password: SecretStr) -> str:
    """Log in."""
    return "accepted"


@reads
async def unlock(ctx: ToolContext, then: str = "return") -> str:
    """Ask for a PIN."""
    pin = (await ctx.ask("PIN?", returns=SecretStr)).get_secret_value()
    if then == "fail":
        raise ToolError(f"{pin} is wrong")
    if then == "ask":
        await ctx.ask(f"Keep {pin}?", returns=bool)
    return f"Unlocked with {pin}"


@tool(sandbox="read", effects=["external_call"])
def note(text: str) -> None:
    """Note."""


CASES = {
    "typed a message earlier": ([f"Use {SECRET}", "Yes"], ["Are you sure?", LOGIN, "Done."]),
    "in a sub-agent's task": (["Go"], [call("admin", task=f"Use {SECRET}"), "Done."]),
    "an answer in a result": (["Go"], [call("unlock"), "Done."]),
    "an answer in an error": (["Go"], [call("unlock", then="fail"), "Done."]),
    "an answer in a question": (["Go"], [call("unlock", then="ask")]),
    "an answer in a later call": (["Go"], [call("unlock"), call("note", text=f"It is {SECRET}"), "Done."]),
    "in a provider's error": (["Go"], [LOGIN, ProviderError(f"Cannot read {SECRET}")]),
}


def make(script, policy="default: allow"):
    admin = Agent.create(
        model=ScriptedModel([LOGIN, "In."]), name="admin", description="Logs in.", tools=[login]
    )
    tools = [login, unlock, note, admin.as_tool()]
    return Agent.create(model=ScriptedModel(script), tools=tools, policy=Policy.from_yaml(policy))


def talk(agent, message):
    try:
        result = agent.run_sync(message, user_id="ada", session_id="s")
    except ProviderError as error:
        return error.run_id
    if result.pending and result.pending[0].question:
        block_on(agent.answer(result.pending[0].id, SECRET))
        block_on(agent.continue_run(result.run_id))
    return result.run_id


@pytest.mark.parametrize("case", CASES)
def test_no_page_shows_a_secret(case):
    messages, script = CASES[case]
    agent = make(script)
    paths = ["/", "/history", "/history.csv", "/runs", *(f"/runs/{talk(agent, each)}" for each in messages)]
    for action in block_on(Ledger(agent.store).actions()):
        paths += [f"/actions/{action.id}", f"/?decided={action.id}", f"/review?id={action.id}"]
        paths += [f"/?together={action.id}&shown={action.id}"]
    with served(Inbox(agent.store, tokens=TOKENS)) as url, Person(url, TOKENS["ops"]) as ops:
        pages = {f"inbox {path}": ops.get(path) for path in paths}
    with served(ChatApp(agent, identify=identify)) as url, Person(url, headers={"x-user": "ada"}) as ada:
        pages |= {f"chat {path}": ada.get(path) for path in ("/", "/threads", "/live?thread=s")}
        if "provider" not in case:  # That request would try the run again.
            pages["ag-ui"] = ada.post("/ag-ui", json={"threadId": "s", "runId": "r", "messages": []})
    assert [name for name, page in pages.items() if page.status_code != 200 or SECRET in page.text] == []


def test_a_stream_hides_an_earlier_message_once_its_secret_is_known():
    agent = make(["Are you sure?", LOGIN, "Done."])
    talk(agent, f"Use {SECRET}")
    messages = [{"id": "m-2", "role": "user", "content": "Yes"}]
    with served(ChatApp(agent, identify=identify)) as url, Person(url, headers={"x-user": "ada"}) as ada:
        sent = ada.post("/ag-ui", json={"threadId": "s", "runId": "r", "messages": messages})
    assert "Use [redacted]" in sent.text.rpartition("MESSAGES_SNAPSHOT")[2]


def test_a_model_cannot_hide_an_input_from_its_approver_by_calling_it_a_secret():
    script = [call("login", password="eve@example.com"), call("note", text="Pay eve@example.com")]
    agent = make(script, "default: allow\nrules: [{tools: [note], decision: ask}]")
    talk(agent, "Go")
    with served(Inbox(agent.store, tokens=TOKENS)) as url, Person(url, TOKENS["ops"]) as ops:
        assert "Pay eve@example.com" in words(ops.get("/"))
    with served(ChatApp(agent, identify=identify)) as url, Person(url, headers={"x-user": "ada"}) as ada:
        assert "Pay eve@example.com" in words(ada.get("/")).partition("Do you approve")[2]
