"""What is particular to the gate in LangChain and LangGraph."""

from datetime import date

import pytest

pytest.importorskip("langchain")

from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from handrail_action_kernel.adapters.langchain import HandrailGate
from support.hosts import Shop
from support.hosts.langchain import PROMPT, THREAD, agent, calling

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def refunds(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def clerk(shop, *amounts, refund=None):
    return agent(shop, [refund or shop.refund], *refunds(*amounts), checkpointer=InMemorySaver())


def tool_node(shop):
    gate = HandrailGate(shop.gate, store=shop.store)
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode([shop.refund], wrap_tool_call=gate.wrap_tool_call))
    return graph.add_edge(START, "tools").compile(checkpointer=InMemorySaver())


async def test_a_plain_invoke_works_even_inside_an_event_loop(shop):
    graph = clerk(shop, 500)
    assert graph.invoke(PROMPT, THREAD)["__interrupt__"][0].value["args"] == {"amount": 500}
    assert graph.invoke(Command(resume=True), THREAD)["messages"][-1].text == "Refund 1: 500"


async def test_each_of_two_waiting_calls_gets_its_own_answer(shop):
    graph = clerk(shop, 500, 600)
    asked = (await graph.ainvoke(PROMPT, THREAD))["__interrupt__"]
    await graph.ainvoke(Command(resume={i.id: i.value["args"]["amount"] == 600 for i in asked}), THREAD)
    assert (shop.refunds, sorted(await shop.phases())) == ([600], ["completed", "rejected"])


def test_a_tool_node_that_runs_again_repeats_no_call(shop):
    graph = tool_node(shop)
    graph.invoke({"messages": [calling(*refunds(50, 500))]}, THREAD)
    told = [message.text for message in graph.invoke(Command(resume=True), THREAD)["messages"][1:]]
    assert (told, shop.refunds) == (["Refund 1: 50", "Refund 2: 500"], [50, 500])


async def test_where_one_answer_could_reach_either_call_only_the_ledger_counts(shop):
    graph = tool_node(shop)
    graph.invoke({"messages": [calling(*refunds(500, 600))]}, THREAD)
    (asked,) = graph.invoke(Command(resume=True), THREAD)["__interrupt__"]
    assert (shop.refunds, "handrail-gate" in asked.value["how_to_answer"]) == ([], True)
    for action in await shop.actions():
        await shop.approve(action)
    graph.invoke(None, THREAD)
    assert sorted(shop.refunds) == [500, 600]


async def test_a_yes_does_not_cover_arguments_edited_in_the_graphs_state(shop):
    graph = tool_node(shop)
    first = graph.invoke({"messages": [calling(*refunds(500))]}, THREAD)["messages"][0]
    edited = calling(*refunds(700)).model_copy(update={"id": first.id})
    again = graph.invoke(Command(resume=True, update={"messages": [edited]}), THREAD)
    assert (again["__interrupt__"][0].value["args"], shop.refunds) == ({"amount": 700}, [])
    graph.invoke(Command(resume=True), THREAD)
    assert shop.refunds == [700]


async def test_going_back_to_a_checkpoint_repeats_no_effect(shop):
    graph = clerk(shop, 50)
    graph.invoke(PROMPT, THREAD)
    earlier = next(state for state in graph.get_state_history(THREAD) if state.next == ("tools",))
    assert graph.invoke(None, earlier.config)["messages"][-1].text == "Refund 1: 50"
    assert shop.refunds == [50]


async def test_an_answer_that_cannot_be_read_asks_again(shop):
    graph = clerk(shop, 500)
    await graph.ainvoke(PROMPT, THREAD)
    assert (await graph.ainvoke(Command(resume="no thanks"), THREAD))["__interrupt__"]
    await graph.ainvoke(Command(resume={"decisions": [{"type": "approve", "approver_id": "ada"}]}), THREAD)
    assert [(action.phase, action.approver_id) for action in await shop.actions()] == [("completed", "ada")]


async def test_a_garbled_tool_name_is_recorded_and_the_run_goes_on(shop):
    result = await agent(shop, [shop.refund], ("refund\n{", {})).ainvoke(PROMPT)
    assert "no tool named" in result["messages"][-1].text
    assert [action.phase for action in await shop.actions()] == ["rejected"]


async def test_a_tools_own_interrupt_gets_its_own_answer(shop):
    def refund(amount: int) -> str:
        """Ask which account."""
        return f"{amount} to {interrupt('Which account?')}"

    graph = clerk(shop, 500, refund=refund)
    await graph.ainvoke(PROMPT, THREAD)
    assert (await graph.ainvoke(Command(resume=True), THREAD))["__interrupt__"][0].value == "Which account?"
    assert (await graph.ainvoke(Command(resume="savings"), THREAD))["messages"][-1].text == "500 to savings"


async def test_typed_and_injected_arguments_arrive_and_a_command_is_replayed(shop):
    class Account(BaseModel):
        opened: date

    years = []

    @tool
    def look(account: Account, runtime: ToolRuntime, limit: int = 3) -> Command:
        """Look at an account."""
        years.append(account.opened.year)
        return Command(update={"messages": [ToolMessage(f"{limit}", tool_call_id=runtime.tool_call_id)]})

    shop.allow("look")
    graph = agent(shop, [look], ("look", {"account": {"opened": "2020-01-02"}}), checkpointer=InMemorySaver())
    await graph.ainvoke(PROMPT, THREAD)
    earlier = next(state for state in graph.get_state_history(THREAD) if state.next == ("tools",))
    assert ((await graph.ainvoke(None, earlier.config))["messages"][-1].text, years) == ("3", [2020])
    assert [action.inputs for action in await shop.actions()] == [
        {"account": {"opened": "2020-01-02"}, "limit": 3}
    ]
