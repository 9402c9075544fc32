"""What is particular to the gate in the OpenAI Agents SDK."""

import asyncio
import sys
from pathlib import Path

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    Runner,
    RunState,
    UserError,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from agents.run_config import ToolExecutionConfig
from agents.testing import ScriptedModel, assistant_message, function_call

from handrail_action_kernel.adapters.openai_agents import HandrailGate, _sdk
from support.hosts import Shop
from support.hosts.openai_agents import model

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def gate(shop):
    return HandrailGate(shop.gate, store=shop.store)


def clerk(shop, *amounts, **options):
    calls = [("refund", {"amount": amount}) for amount in amounts]
    return Agent("clerk", model=model(*calls), tools=[function_tool(shop.refund, **options)])


async def test_a_guardrail_that_runs_twice_makes_one_action(shop, gate):
    config = RunConfig(tool_execution=ToolExecutionConfig(pre_approval_tool_input_guardrails=True))
    agent = gate.attach(clerk(shop, 500))
    state = (await Runner.run(agent, "Go", run_config=config)).to_state()
    assert not await gate.from_ledger(state)
    await shop.approve()
    assert await gate.from_ledger(state)
    await Runner.run(agent, state, run_config=config)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])


async def test_of_two_waiting_calls_only_the_approved_one_runs(shop, gate):
    agent = gate.attach(clerk(shop, 500, 600))
    state = (await Runner.run(agent, "Go")).to_state()
    await shop.approve(min(await shop.actions(), key=lambda action: action.inputs["amount"]))
    await gate.from_ledger(state)
    assert len((await Runner.run(agent, state)).interruptions) == 1
    assert shop.refunds == [500]


async def test_a_streamed_run_is_gated(shop, gate):
    result = Runner.run_streamed(gate.attach(clerk(shop, 50, 9999)), "Go")
    async for _ in result.stream_events():
        pass
    assert ("Far too much" in result.final_output, shop.refunds) == (True, [50])


@pytest.mark.parametrize("link", [lambda agent: agent, handoff])
async def test_the_gate_follows_a_handoff(shop, gate, link):
    steps = [[function_call("transfer_to_clerk", {}, call_id="h")]]
    refunder = clerk(shop)
    refunder.model = ScriptedModel([[function_call("refund", {"amount": 500}, call_id="c")]])
    desk = gate.attach(Agent("desk", model=ScriptedModel(steps), handoffs=[link(refunder)]))
    assert len((await Runner.run(desk, "Go")).interruptions) == 1
    assert shop.refunds == []


async def test_a_clone_with_later_tools_is_gated(shop, gate):
    agent = gate.attach(Agent("clerk", model=model(("refund", {"amount": 9999}))))
    result = await Runner.run(agent.clone(tools=[function_tool(shop.refund)]), "Go")
    assert "Far too much" in result.final_output


async def test_a_local_mcp_servers_tool_is_gated(shop):
    shop.ask("add")
    gate = HandrailGate(shop.gate, store=shop.store)
    counter = {
        "command": sys.executable,
        "args": [str(Path(__file__).parents[4] / "tests/support/mcp_counter.py")],
    }
    async with MCPServerStdio(counter, client_session_timeout_seconds=120) as server:
        agent = gate.attach(Agent("clerk", model=model(("add", {"a": 20, "b": 22})), mcp_servers=[server]))
        state = (await Runner.run(agent, "Go")).to_state()
        await shop.approve()
        await gate.from_ledger(state)
        assert "42" in (await Runner.run(agent, state)).final_output


async def test_a_no_to_a_sub_agents_call_is_recorded(shop, gate):
    delegate = clerk(shop, 500).as_tool("delegate", "Hand work on.")
    boss = gate.attach(Agent("boss", model=model(("delegate", {"input": "Go"})), tools=[delegate]))
    state = (await Runner.run(boss, "Go")).to_state()
    state.reject(state.get_interruptions()[0], rejection_message="Not today")
    assert "Not today" in (await Runner.run(boss, state)).final_output
    assert [action.phase for action in await shop.actions()] == ["completed", "rejected"]


def test_a_tool_that_the_gate_cannot_see_must_be_named(shop, gate):
    agent = Agent("clerk", tools=[WebSearchTool()])
    with pytest.raises(UserError, match=r"ungated=\['web_search'\]"):
        gate.attach(agent)
    assert HandrailGate(shop.gate, store=shop.store, ungated=["web_search"]).attach(agent) is agent


async def test_a_tools_own_need_for_approval_still_pauses(shop, gate):
    agent = gate.attach(clerk(shop, 50, needs_approval=True))
    state = (await Runner.run(agent, "Go")).to_state()
    await gate.from_ledger(state)
    state = (await Runner.run(agent, state)).to_state()
    assert shop.refunds == []
    state.approve(state.get_interruptions()[0])
    await Runner.run(agent, state)
    assert (shop.refunds, await shop.phases()) == ([50], ["completed"])


async def test_always_approve_covers_no_later_ask(shop, gate):
    agent = gate.attach(clerk(shop))
    calls = [[function_call("refund", {"amount": n}, call_id=f"c{n}")] for n in (500, 600)]
    agent.model = ScriptedModel([*calls, [assistant_message("Done")]])
    state = (await Runner.run(agent, "Go")).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    await Runner.run(agent, state)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed", "pending_approval"])


async def test_a_parameter_with_a_default_may_be_left_out(shop, gate):
    def refund(amount: int, note: str = "none") -> str:
        return f"{amount} {note}"

    agent = Agent("clerk", model=model(("refund", {"amount": 5})), tools=[function_tool(refund)])
    assert (await Runner.run(gate.attach(agent), "Go")).final_output == "5 none"


@pytest.mark.parametrize(("arguments", "phase"), [("", "completed"), ('{"a": ', "rejected")])
async def test_arguments_that_the_sdk_cannot_read_are_answered_from_the_ledger(shop, gate, arguments, phase):
    def ping() -> str:
        return "pong"

    shop.allow("ping")
    gate = HandrailGate(shop.gate, store=shop.store)
    agent = gate.attach(Agent("clerk", model=model(("ping", arguments)), tools=[function_tool(ping)]))
    state = (await Runner.run(agent, "Go")).to_state()
    assert await gate.from_ledger(state)
    assert not (await Runner.run(agent, state)).interruptions
    assert await shop.phases("ping") == [phase]


async def test_a_run_id_tells_runs_apart_whose_model_reuses_call_ids(shop):
    gate = HandrailGate(shop.gate, store=shop.store, run_id=lambda c: c["run"], user_id=lambda c: c["user"])
    agent = gate.attach(clerk(shop))
    for run in ("a", "b", "a"):
        steps = [[function_call("refund", {"amount": 5}, call_id="call_0")], [assistant_message("Done")]]
        await Runner.run(agent.clone(model=ScriptedModel(steps)), "Go", context={"run": run, "user": "ada"})
    assert (shop.refunds, {action.user_id for action in await shop.actions()}) == ([5, 5], {"ada"})


async def test_a_waiting_action_names_the_state_to_resume(shop, gate):
    agent = gate.attach(clerk(shop, 500))
    states = [(await Runner.run(agent, "Go")).to_state() for _ in range(2)]
    saved = {gate.run_id_of(state): state.to_string() for state in states}
    action = await shop.approve((await shop.actions())[1])
    state = await RunState.from_string(agent, saved[action.run_id])
    assert await gate.from_ledger(state)
    await Runner.run(agent, state)
    assert await shop.phases() == ["pending_approval", "completed"]


async def test_the_sdks_time_out_is_unknown(shop, gate):
    async def refund(amount: int) -> str:
        await asyncio.Event().wait()

    agent = Agent("clerk", model=model(("refund", {"amount": 5})), tools=[function_tool(refund, timeout=0.5)])
    assert "Do not repeat" in (await Runner.run(gate.attach(agent), "Go")).final_output
    assert await shop.phases() == ["unknown"]


async def test_a_tool_that_reads_its_own_json_is_judged_by_its_schema(shop, gate):
    async def echo(ctx, arguments):
        return arguments

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    tool = FunctionTool("refund", "", schema, echo)
    agent = Agent(
        "clerk", model=model(("refund", {"amount": "5"}), ("refund", {"amount": "9999"})), tools=[tool]
    )
    told = (await Runner.run(gate.attach(agent), "Go")).final_output
    assert '{"amount": 5}' in told and "Far too much" in told


SERVER = """
import anyio, sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("bank", log_level="CRITICAL")
@server.tool()
async def refund(amount: int) -> str:
    with open(sys.argv[1], "a") as paid:
        paid.write(f"{amount} ")
    await anyio.sleep_forever() if amount == 14 else 1 / 0
server.run()
"""


async def test_a_servers_time_out_is_unknown_and_not_retried_and_its_error_is_a_failure(shop, gate):
    command = {"command": sys.executable, "args": ["-c", SERVER, str(shop.folder / "paid")]}
    async with MCPServerStdio(command, client_session_timeout_seconds=120, max_retry_attempts=2) as server:
        for amount in (13, 14):
            agent = Agent("clerk", model=model(("refund", {"amount": amount})), mcp_servers=[server])
            told = (await Runner.run(gate.attach(agent), "Go")).final_output
            server.cache_tools_list, server.session._session_read_timeout_seconds = True, 1
    assert "Do not repeat" in told
    assert ((shop.folder / "paid").read_text(), await shop.phases()) == ("13 14 ", ["failed", "unknown"])


def test_attach_fails_if_the_sdk_has_changed_inside(shop, gate, monkeypatch):
    monkeypatch.delattr("agents.tool._FailureHandlingFunctionToolInvoker.prepare_arguments")
    _sdk.check.cache_clear()
    with pytest.raises(UserError, match="has changed inside"):
        gate.attach(clerk(shop))


async def test_identical_calls_ask_once_and_the_next_reply_may_make_the_call_again(shop, gate):
    first, twin, again = (function_call("refund", {"amount": 500}, call_id=name) for name in "abc")
    agent = gate.attach(clerk(shop))
    agent.model = ScriptedModel([[first, twin], [again], [assistant_message("Done")]])
    result = await Runner.run(agent, "Go")
    for _ in range(2):
        state = result.to_state()
        (item,) = state.get_interruptions()
        state.approve(item)
        result = await Runner.run(agent, state)
    assert (result.final_output, shop.refunds) == ("Done", [500, 500])


async def test_a_state_that_is_run_twice_does_not_approve_a_repeat(shop):
    shop.ask("refund")
    gate = HandrailGate(shop.gate, store=shop.store)
    agent = gate.attach(clerk(shop, 14))
    states = [(await Runner.run(agent, "Refund.")).to_state() for _ in range(2)]
    for action in await shop.actions():
        await shop.approve(action)
    for state in states:
        assert await gate.from_ledger(state)
    for saved in [state.to_string() for state in (*states, states[1])]:
        await Runner.run(agent, await RunState.from_string(agent, saved))
    assert (shop.refunds, await shop.phases()) == ([14], ["unknown", "pending_approval"])
