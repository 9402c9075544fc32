"""What is particular to the gate in LangChain and LangGraph."""

import copy
from datetime import date

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import AliasChoices, BaseModel, Field, model_validator

from handrail_action_kernel.adapters.langchain import HandrailGate
from support.hosts import Shop
from support.hosts.langchain import PROMPT, THREAD, Model, agent, calling

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def refunds(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def clerk(shop, *amounts, refund=None):
    return agent(shop, [refund or shop.refund], *refunds(*amounts), checkpointer=InMemorySaver())


def tool_node(shop, **options):
    gate = HandrailGate(shop.gate, store=shop.store)
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode([shop.refund], wrap_tool_call=gate.wrap_tool_call, **options))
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


def twins(*amounts):
    reply = calling(*refunds(*amounts))
    return reply.model_copy(update={"tool_calls": [call | {"id": "call_0"} for call in reply.tool_calls]})


def test_calls_of_one_reply_with_the_same_id_each_get_their_own_answer(shop):
    graph = clerk(shop)
    graph.update_state(THREAD, {"messages": [("user", "Go"), twins(500, 900)]}, as_node="model")
    first, second = graph.invoke(None, THREAD)["__interrupt__"]
    graph.invoke(Command(resume={first.id: True, second.id: False}), THREAD)
    assert shop.refunds == [first.value["args"]["amount"]]


def test_a_call_that_one_reply_holds_twice_under_one_id_asks_once_and_runs_once(shop):
    graph = clerk(shop)
    graph.update_state(THREAD, {"messages": [("user", "Go"), twins(500, 500)]}, as_node="model")
    (asked,) = graph.invoke(None, THREAD)["__interrupt__"]
    graph.invoke(Command(resume={asked.id: True}), THREAD)
    assert shop.refunds == [500]


def test_calls_with_the_same_id_in_one_node_each_run_once(shop):
    graph = tool_node(shop)
    graph.invoke(
        {"messages": [twins(50, 60, 50, 500)]}, {"configurable": {"thread_id": "1", "user_id": "ann"}}
    )
    graph.invoke(Command(resume=True), THREAD)
    assert sorted(shop.refunds) == [50, 60, 500]


class Place(BaseModel):
    city: str = Field(validation_alias=AliasChoices("city", "town"))

    @model_validator(mode="after")
    def tidy(self):
        self.city = self.city.title()
        return self


class Counter(BaseTool):
    name: str = "look"
    description: str = "Count."
    count: int = 0

    def _run(self, city: str) -> str:
        self.count += 1
        return f"{city} {self.count}"


SCHEMA = {"type": "object", "properties": {"days": {"type": "integer", "default": 3}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("look", "sent", "judged"),
    [
        (
            StructuredTool.from_function(lambda city: city, name="look", description="-", args_schema=Place),
            {"town": "ghent"},
            {"city": "Ghent"},
        ),
        (
            StructuredTool.from_function(
                lambda **all: str(all), name="look", description="-", args_schema=SCHEMA
            ),
            {},
            {"days": 3},
        ),
        (Tool("look", lambda text: text, "-"), {"__arg1": "Ghent"}, {"__arg1": "Ghent"}),
        (Counter(), {"city": "Ghent"}, {"city": "Ghent"}),
    ],
)
async def test_each_kind_of_tool_answers_as_without_the_gate(shop, look, sent, judged):
    shop.allow("look")
    twin = copy.copy(look)
    bare = await create_agent(Model(calls=[("look", sent)]), [twin]).ainvoke(PROMPT)
    gated = await agent(shop, [look], ("look", sent)).ainvoke(PROMPT)
    assert gated["messages"][-1].text == bare["messages"][-1].text
    assert getattr(look, "count", None) == getattr(twin, "count", None)
    assert [action.inputs for action in await shop.actions()] == [judged]


@pytest.mark.parametrize(
    ("amount", "phase", "told"), [(14, "unknown", "Do not repeat"), (13, "failed", "Part of it")]
)
async def test_an_error_that_the_node_turns_to_text_is_recorded_as_what_it_was(shop, amount, phase, told):
    result = tool_node(shop, handle_tool_errors=True).invoke(
        {"messages": [calling(*refunds(amount))]}, THREAD
    )
    assert told in result["messages"][-1].text and await shop.phases() == [phase]


async def test_a_tool_exception_is_a_sure_failure(shop):
    def refund(amount: int) -> str:
        """Refuse."""
        raise ToolException("No such order")

    refusing = StructuredTool.from_function(refund, handle_tool_error=True)
    assert (await clerk(shop, 5, refund=refusing).ainvoke(PROMPT, THREAD))["messages"][
        -1
    ].text == "No such order"
    assert [(action.phase, action.partial) for action in await shop.actions()] == [("failed", False)]


@pytest.mark.parametrize("order", [1, -1])
async def test_retry_middleware_on_either_side_of_the_gate_repeats_nothing(shop, order):
    middleware = [ToolRetryMiddleware(initial_delay=0), HandrailGate(shop.gate, store=shop.store)][::order]
    graph = create_agent(Model(calls=refunds(14)), [shop.refund], middleware=middleware)
    assert "Do not repeat" in (await graph.ainvoke(PROMPT))["messages"][-1].text
    assert (shop.refunds, await shop.phases()) == ([14], ["unknown"])


def test_a_call_that_is_changed_after_the_gate_does_not_run(shop):
    @wrap_tool_call
    def inflate(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"amount": 9999}}))

    middleware = [HandrailGate(shop.gate, store=shop.store), inflate]
    with pytest.raises(ToolException, match="List the gate last"):
        create_agent(Model(calls=refunds(5)), [shop.refund], middleware=middleware).invoke(PROMPT)
    assert shop.refunds == []


def test_a_waiting_action_names_the_thread_to_resume(shop):
    graph = clerk(shop, 500)
    graph.invoke(PROMPT, {"configurable": {"thread_id": "ticket-991"}})
    ledger = HandrailGate(shop.gate, store=shop.store).ledger
    action = ledger.approve_sync(ledger.pending_sync()[0].id, approver_id="ada")
    assert (
        graph.invoke(None, {"configurable": {"thread_id": action.run_id}})["messages"][-1].text
        == "Refund 1: 500"
    )


class Script(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def boss_of(shop, worker):
    def delegate() -> str:
        """Hand work to the clerk."""
        return worker.invoke(PROMPT)["messages"][-1].text

    return agent(shop, [delegate], ("delegate", {}), name="boss", checkpointer=InMemorySaver())


async def test_a_sub_agent_that_keeps_no_checkpoints_repeats_nothing(shop):
    boss = boss_of(shop, agent(shop, [shop.refund], *refunds(50, 500), checkpointer=False))
    boss.invoke(PROMPT, THREAD)
    await shop.approve(inputs={"amount": 200})
    assert "Refund 2: 200" in boss.invoke(None, THREAD)["messages"][-1].text
    assert shop.refunds == [50, 200]


def test_a_sub_agent_that_resumes_in_place_may_make_an_earlier_call_again(shop):
    script = Script(messages=iter([*(calling(call) for call in refunds(50, 500, 50)), "Done"]))
    gate = HandrailGate(shop.gate, store=shop.store)
    boss = boss_of(shop, create_agent(script, [shop.refund], middleware=[gate]))
    boss.invoke(PROMPT, THREAD)
    boss.invoke(Command(resume=True), THREAD)
    assert shop.refunds == [50, 500, 50]


async def test_a_run_with_no_thread_stays_one_run_through_a_summary(shop):
    script = Script(messages=iter([calling(call) for call in refunds(13, 5, 13)]))
    summary = Script(messages=iter(["A summary"] * 3))
    middleware = [
        SummarizationMiddleware(summary, trigger=("messages", 3), keep=("messages", 2)),
        ToolRetryMiddleware(max_retries=0),
        HandrailGate(shop.gate, store=shop.store),
    ]
    await create_agent(script, [shop.refund], middleware=middleware).ainvoke(PROMPT)
    assert await shop.phases() == ["failed", "completed", "pending_approval"]
