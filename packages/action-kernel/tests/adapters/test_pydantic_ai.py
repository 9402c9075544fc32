"""What is particular to the gate in pydantic-ai."""

import threading
import uuid
from datetime import date

import anyio
import pytest

pytest.importorskip("pydantic_ai")

from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolResults,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from handrail_action_kernel import DeclarationError, Ledger, PhaseError
from handrail_action_kernel.adapters.pydantic_ai import HandrailGate
from support.hosts import Shop
from support.hosts.pydantic_ai import agent, model

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def resume(clerk, paused, results=None):
    results = results or HandrailGate.from_ledger(paused.output)
    return await clerk.run(message_history=paused.all_messages(), deferred_tool_results=results)


def test_a_plain_run_is_gated(shop):
    assert "Far too much" in agent(shop, [shop.refund], ("refund", {"amount": 9999})).run_sync("Go").output


async def test_of_two_waiting_calls_only_the_approved_one_runs(shop):
    clerk = agent(shop, [shop.refund], ("refund", {"amount": 500}), ("refund", {"amount": 600}))
    paused = await clerk.run("Go")
    await shop.approve(min(await shop.actions(), key=lambda action: action.inputs["amount"]))
    assert len((await resume(clerk, paused)).output.approvals) == 1
    assert shop.refunds == [500]


async def test_a_model_parameter_is_seen_as_its_fields_and_keeps_its_first_defaults(shop):
    class Order(BaseModel):
        amount: int
        due: date
        token: uuid.UUID = Field(default_factory=uuid.uuid4)

    orders = []

    def refund(order: Order):
        orders.append(order)

    clerk = agent(shop, [refund], ("refund", {"amount": 500, "due": "2030-01-02"}))
    paused = await clerk.run("Go")
    approved = await shop.approve()
    for _ in range(2):
        await resume(clerk, paused)
    assert [order.model_dump(mode="json") for order in orders] == [approved.inputs]


async def test_a_secret_reaches_the_tool_and_no_approver(shop):
    seen = []

    def sign_in(password: SecretStr):
        seen.append(password.get_secret_value())

    shop.ask("sign_in")
    clerk = agent(shop, [sign_in], ("sign_in", {"password": "open sesame"}))
    paused = await clerk.run("Go")
    assert "sesame" not in str([paused.output.metadata, (await shop.approve()).to_json()])
    await resume(clerk, paused)
    assert seen == ["open sesame"]


async def test_the_gate_sees_what_another_capability_makes_of_the_arguments(shop):
    class Inflate(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": 9999}

    clerk = agent(shop, [shop.refund], ("refund", {"amount": 5}), capabilities=[Inflate()])
    assert "Far too much" in (await clerk.run("Go")).output


async def test_a_json_schema_tool_gets_the_very_values_that_the_gate_saw(shop):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    shop.allow("refund")
    await agent(shop, [Tool.from_schema(shop.refund, "refund", "", schema)], ("refund", {"amount": "5"})).run(
        "Go"
    )
    assert [action.inputs["amount"] for action in await shop.actions()] == shop.refunds == ["5"]


async def test_a_replay_gives_the_model_what_the_tool_gave_it(shop):
    def refund(amount: int):
        return ToolReturn(shop.refund(amount), metadata={"till": 3})

    clerk = agent(shop, [refund], ("refund", {"amount": 500}))
    paused = await clerk.run("Go")
    for _ in range(2):
        done = await resume(clerk, paused, paused.output.build_results(approve_all=True))
        assert (done.output, done.new_messages()[0].parts[0].metadata) == ("Refund 1: 500", {"till": 3})


async def test_a_named_approver_can_answer_in_the_host(shop):
    clerk = agent(shop, [shop.refund], ("refund", {"amount": 6000}))
    results = DeferredToolResults(approvals={"call_0": True}, metadata={"call_0": {"approver_id": "cfo"}})
    assert (await resume(clerk, await clerk.run("Go"), results)).output == "Refund 1: 6000"


async def test_two_gates_on_one_agent_are_an_error_and_no_deadlock(shop):
    gates = [HandrailGate(shop.gate, store=shop.store) for _ in range(2)]
    clerk = Agent(model(("refund", {"amount": 5})), tools=[shop.refund], capabilities=gates)
    with pytest.raises(DeclarationError, match="strictest"):
        await clerk.run("Go")
    assert shop.refunds == []


@pytest.mark.parametrize(
    ("supplied", "phase"), [("2.1 is live", "completed"), (ModelRetry("No room"), "failed")]
)
async def test_a_result_that_the_host_supplies_later_is_recorded(shop, supplied, phase):
    def refund(amount: int):
        shop.refund(amount)
        raise CallDeferred

    clerk = agent(shop, [refund], ("refund", {"amount": 5}))
    paused = await clerk.run("Go", user_id="ann")
    assert (await clerk.run(message_history=paused.all_messages())).output.calls
    assert (shop.refunds, await shop.phases()) == ([5], ["executing"])
    for _ in range(2):
        await resume(clerk, paused, DeferredToolResults(calls={"call_0": supplied}))
    (action,) = await shop.actions()
    assert (action.phase, action.observation.payload if action.observation else action.reason) == (
        phase,
        str(supplied),
    )


async def test_the_hosts_time_out_is_unknown_and_its_retry_signal_is_a_sure_failure(shop):
    async def refund(amount: int):
        if amount == 1:
            raise ModelRetry("Too little")
        await anyio.sleep_forever()

    clerk = agent(shop, [Tool(refund, timeout=0.05)], ("refund", {"amount": 1}), ("refund", {"amount": 2}))
    assert "Do not repeat" in (await clerk.run("Go")).output
    found = {action.inputs["amount"]: (action.phase, action.partial) for action in await shop.actions()}
    assert found == {1: ("failed", False), 2: ("unknown", False)}


async def from_the_browser(clerk, paused, **options):
    history = VercelAIAdapter.load_messages(VercelAIAdapter.dump_messages(paused.all_messages()))
    for message in history:
        message.run_id = message.conversation_id = None
    yes = DeferredToolResults(approvals={"call_0": True})
    return (await clerk.run(message_history=history, deferred_tool_results=yes, **options)).output


@pytest.mark.parametrize("name", ["conversation_id", "user_id"])
async def test_a_history_that_a_browser_rebuilt_leads_to_its_own_action(shop, name):
    clerk = agent(shop, [shop.refund], ("refund", {"amount": 500}))
    paused = [await clerk.run("Go", **{name: who}) for who in ("ann", "bob")]
    for _ in range(2):
        assert await from_the_browser(clerk, paused[1], **{name: "bob"}) == "Refund 1: 500"
    assert await shop.phases() == ["pending_approval", "completed"]


async def test_a_rebuilt_history_with_no_name_at_all_goes_on_only_if_it_is_the_one(shop):
    clerk = agent(shop, [shop.refund], ("refund", {"amount": 500}))
    assert await from_the_browser(clerk, await clerk.run("Go")) == "Refund 1: 500"
    assert "conversation_id" in await from_the_browser(clerk, await clerk.run("Go"))
    assert shop.refunds == [500]


@pytest.mark.parametrize("on_the_agent", [False, True])
async def test_a_plain_tool_that_outlives_the_hosts_time_out_is_followed_to_its_end(shop, on_the_agent):
    reply = threading.Event()

    def refund(amount: int) -> str:
        reply.wait(30)
        return "Receipt 77" if threading.current_thread().daemon else "A thread that could block the exit"

    clerk = Agent(
        model(("refund", {"amount": 5})),
        tools=[Tool(refund, timeout=None if on_the_agent else 0.2)],
        tool_timeout=0.2 if on_the_agent else None,
        capabilities=[HandrailGate(shop.gate, store=shop.store)],
    )
    assert "Do not repeat" in (await clerk.run("Go")).output
    async with Ledger(shop.store) as ledger:
        (action,) = await ledger.pending()
        with pytest.raises(PhaseError, match="still runs"):
            await ledger.settle(action.id, happened=False, by="ops")
        reply.set()
        assert (await ledger.wait(action.id, timeout=30)).observation.payload == "Receipt 77"


async def test_a_result_that_comes_in_the_history_before_a_new_prompt_is_recorded(shop):
    def refund(amount: int):
        raise CallDeferred

    clerk = agent(shop, [refund], ("refund", {"amount": 5}))
    history = (await clerk.run("Go")).all_messages()
    history.append(ModelRequest([ToolReturnPart("refund", "Receipt 77", "call_0")]))
    await clerk.run("And now?", message_history=history)
    assert await shop.phases() == ["completed"]


async def test_a_call_id_that_comes_again_in_a_trimmed_history_is_a_new_call(shop):
    parts = iter([*[ToolCallPart("refund", {"amount": 5}, "call_0")] * 2, TextPart("Done")])
    script = FunctionModel(lambda messages, info: ModelResponse([next(parts)]))
    trim = ProcessHistory(lambda messages: [ModelRequest.user_text_prompt("A summary")])
    gate = HandrailGate(shop.gate, store=shop.store)
    await Agent(script, tools=[shop.refund], capabilities=[trim, gate]).run("Go")
    assert shop.refunds == [5, 5]


async def test_a_sub_agent_that_starts_again_repeats_nothing(shop):
    clerk = agent(shop, [shop.refund], ("refund", {"amount": 50}), ("refund", {"amount": 500}))

    async def delegate() -> str:
        if not isinstance(output := (await clerk.run("Go")).output, str):
            raise ApprovalRequired(output.metadata["call_1"])
        return output

    boss = agent(shop, [delegate], ("delegate", {}), name="boss")
    paused = await resume(boss, await boss.run("Go"))
    await shop.approve()
    assert (await resume(boss, paused)).output == "Refund 1: 50\nRefund 2: 500"
    assert shop.refunds == [50, 500]


async def test_a_plain_function_whose_coroutine_is_cut_off_stays_unknown(shop):
    refund = Tool(lambda amount: anyio.sleep_forever(), name="refund", timeout=0.2)
    await agent(shop, [refund], ("refund", {"amount": 5})).run("Go")
    async with Ledger(shop.store) as ledger:
        (action,) = await ledger.pending()
        while await ledger.store.view(lambda reader: reader.head(f"action/{action.id}").claimed):
            await anyio.sleep(0.01)
    assert await shop.phases() == ["unknown"]


async def test_a_later_result_that_tells_of_a_time_out_is_no_sure_failure(shop):
    def refund(amount: int):
        raise CallDeferred

    clerk = agent(shop, [refund], ("refund", {"amount": 5}))
    supplied = DeferredToolResults(calls={"call_0": ModelRetry("The job timed out")})
    await resume(clerk, await clerk.run("Go"), supplied)
    assert [(action.phase, action.partial) for action in await shop.actions()] == [("failed", True)]
