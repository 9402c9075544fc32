"""The same promises, under the same policy, in each of the five hosts."""

import asyncio
import math
import socket
import subprocess
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from handrail_action_kernel import Ledger, PhaseError
from support.hosts import GATE, Shop
from support.ledger import sql

pytestmark = pytest.mark.anyio

HOSTS = ["pydantic_ai", "openai_agents", "langchain", "mcp", "claude_code"]
in_process = pytest.mark.parametrize("host", HOSTS[:3], indirect=True)
through_the_bridge = pytest.mark.parametrize("host", HOSTS[:4], indirect=True)


@pytest.fixture(params=HOSTS)
def host(request):
    if request.param != "claude_code":
        pytest.importorskip(request.param.removeprefix("openai_"))
    return import_module(f"support.hosts.{request.param}")


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def test_an_allowed_call_runs_and_is_recorded(host, shop):
    run = await host.start(shop, {"amount": 50})
    assert (run.told, shop.refunds) == ("Refund 1: 50", [50])
    (action,) = await shop.actions()
    assert (action.phase, action.inputs, action.decision.rule) == ("completed", {"amount": 50}, "small")
    keeps_output = not host.__name__.endswith("claude_code")
    assert ("Refund 1: 50" in str(action.observation.payload)) == keeps_output


async def test_the_same_call_in_a_new_run_is_a_new_action(host, shop):
    for _ in range(2):
        await host.start(shop, {"amount": 50})
    assert shop.refunds == [50, 50]


async def test_a_denied_call_tells_the_model_why(host, shop):
    run = await host.start(shop, {"amount": 9999})
    assert "Far too much" in run.told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_an_ask_waits_for_approval_from_another_process(host, shop):
    run = await host.start(shop, {"amount": 500})
    run = await host.resume(shop, run)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve")
    assert shop.refunds == []
    assert (await host.resume(shop, run)).told == "Refund 1: 500"
    assert [(a.phase, a.approver_id) for a in await shop.actions()] == [("completed", "ops")]


@pytest.mark.parametrize("answer", [None, True])
async def test_a_denial_from_another_process_holds_whatever_the_host_says(host, shop, answer):
    run = await host.start(shop, {"amount": 500})
    await shop.answer("deny", "--reason", "Not today")
    assert "Not today" in (await host.resume(shop, run, answer)).told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_a_yes_in_the_host_is_recorded_as_the_approval(host, shop):
    run = await host.start(shop, {"amount": 500})
    assert (await host.resume(shop, run, True)).told == "Refund 1: 500"
    (action,) = await shop.actions()
    assert action.phase == "completed"
    assert action.approver_id


@pytest.mark.parametrize("host", HOSTS[:-1], indirect=True)  # Claude Code tells no hook of a no.
async def test_a_no_in_the_host_is_recorded_and_final(host, shop):
    run = await host.start(shop, {"amount": 500})
    assert (await host.resume(shop, run, False)).told
    assert await shop.phases() == ["rejected"]
    await host.resume(shop, run, True)
    assert shop.refunds == []


async def test_a_yes_in_the_host_does_not_stand_in_for_a_named_approver(host, shop):
    run = await host.resume(shop, await host.start(shop, {"amount": 6000}), True)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve", by="cfo")
    assert (await host.resume(shop, run)).told == "Refund 1: 6000"


async def test_a_gate_that_raises_denies(host, shop):
    shop.gate = lambda action: 1 / 0
    assert "ZeroDivisionError" in (await host.start(shop, {"amount": 50})).told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_resuming_twice_runs_once(host, tmp_path, store_url):
    shop = Shop(tmp_path, store_url)
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    first, second = await host.resume(shop, run), await host.resume(shop, run, True)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])
    assert first.told == "Refund 1: 500"
    assert second.told == first.told or "already run" in second.told


@pytest.mark.parametrize("host", HOSTS[:-1], indirect=True)  # Claude Code runs its tools itself.
async def test_resumes_at_the_same_moment_run_once(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(host.resume, shop, run)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])


async def test_arguments_changed_after_approval_are_gated_again(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    assert (await host.resume(shop, run, arguments={"amount": 700})).told is None
    assert (shop.refunds, (await shop.waiting()).inputs) == ([], {"amount": 700})


async def test_an_approvers_edit_is_what_runs(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve(inputs={"amount": 200})
    told = (await host.resume(shop, run)).told
    assert "Refund 1: 200" in told and shop.refunds == [200]
    assert 'changed the inputs to {"amount": 200}' in told or host.__name__.endswith("claude_code")


async def test_a_rule_added_during_the_wait_wins_over_the_approval(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    shop.gate.write_text("rules: [{tools: [refund], decision: deny, reason: Frozen}]")
    assert "Frozen" in (await host.resume(shop, run)).told
    assert shop.refunds == []


async def test_an_argument_of_another_type_cannot_slip_past_a_rule(host, shop):
    shop.gate.write_text("{default: allow, rules: [{when: inputs.amount >= 66, decision: deny}]}")
    await host.start(shop, {"amount": "66"})
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_a_tool_that_raises_is_recorded_as_failed(host, shop):
    with suppress(ValueError):  # Some hosts let a tool's error end the run.
        await host.start(shop, {"amount": 13})
    assert await shop.phases() == ["failed"]
    assert (await shop.actions())[0].partial or host.__name__.endswith("claude_code")


async def test_a_sub_agents_call_is_denied_too(host, shop):
    assert "Far too much" in (await host.start(shop, {"amount": 9999}, sub_agent=True)).told
    (action,) = await shop.actions(tool="refund")
    assert (action.phase, action.agents[-1], shop.refunds) == ("rejected", "clerk", [])
    assert len(action.agents) == (1 if host.__name__.endswith("mcp") else 2)


async def test_a_sub_agents_ask_pauses_the_run_and_runs_once(host, shop):
    run = await host.start(shop, {"amount": 500}, sub_agent=True)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve")
    assert (await host.resume(shop, run)).told == "Refund 1: 500"
    await host.resume(shop, run)
    assert shop.refunds == [500]
    assert {action.phase for action in await shop.actions()} == {"completed"}


@through_the_bridge
async def test_the_gate_sees_a_default_that_the_model_left_out(host, shop):
    def refund(amount: int, to_card: bool = True) -> str:
        """Give money back."""
        return "Paid"

    shop.refund = refund
    rule = "{when: 'has(inputs.to_card) && inputs.to_card', decision: deny, reason: No cards}"
    shop.gate.write_text(f"{{default: allow, rules: [{rule}]}}")
    assert "No cards" in (await host.start(shop, {"amount": 5})).told


@through_the_bridge
async def test_a_value_that_the_host_would_convert_still_works(host, shop):
    assert (await host.start(shop, {"amount": "50"})).told == "Refund 1: 50"
    assert [action.inputs for action in await shop.actions()] == [{"amount": 50}]


class Money(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


@in_process
@pytest.mark.parametrize(("edit", "paid"), [(None, 500), (2, 200), (90, None)])
async def test_the_gate_and_the_approver_see_what_validators_make_of_a_call(host, shop, edit, paid):
    def refund(amount: Money, note: str = "") -> str:
        """Give money back."""
        shop.refunds.append(amount.cents)
        return "Paid"

    shop.refund = refund
    shop.gate.write_text("{default: ask, rules: [{when: inputs.amount.cents > 5000, decision: deny}]}")
    run = await host.start(shop, {"amount": {"cents": 5}})
    assert (await shop.waiting()).inputs == {"amount": {"cents": 500}, "note": ""}
    await shop.approve(inputs=edit and {"amount": {"cents": edit}})
    await host.resume(shop, run)
    assert shop.refunds == ([paid] if paid else [])


@in_process
async def test_a_default_that_is_made_anew_keeps_the_value_that_was_approved(host, shop):
    def refund(amount: int, ticket: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]) -> str:
        """Give money back."""
        return ticket

    shop.refund = refund
    run = await host.start(shop, {"amount": 500})
    approved = await shop.approve()
    assert (await host.resume(shop, run)).told == approved.inputs["ticket"]


@in_process
@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # LangChain dumps what it has validated.
async def test_a_value_with_no_json_form_reaches_the_tool(host, shop):
    class Till:
        def __init__(self, number):
            self.number = number

    def refund(amount: int, till: Annotated[int, AfterValidator(Till)]) -> str:
        """Give money back."""
        return f"From till {till.number}"

    shop.refund = refund
    assert (await host.start(shop, {"amount": 5, "till": 3})).told == "From till 3"


@in_process
async def test_users_whose_calls_have_the_same_id_share_nothing(host, shop):
    runs = {}
    for shop.user in ("ann", "bob"):
        runs[shop.user] = await host.start(shop, {"amount": 500})
    ann, _ = await shop.actions(phase="pending_approval")
    await shop.approve(ann)
    assert (await host.resume(shop, runs["bob"])).told is None
    assert (await host.resume(shop, runs["ann"])).told == "Refund 1: 500"
    found = [(action.user_id, action.phase) for action in await shop.actions()]
    assert found == [("ann", "completed"), ("bob", "pending_approval")]


@in_process
async def test_a_time_out_is_unknown_and_the_same_call_then_asks(host, shop):
    assert "Do not repeat" in (await host.start(shop, {"amount": 14})).told
    assert (await host.start(shop, {"amount": 14})).told is None
    assert (shop.refunds, await shop.phases()) == ([14], ["unknown", "pending_approval"])


@pytest.mark.parametrize("host", ["pydantic_ai", "langchain"], indirect=True)  # The others have no edits.
async def test_the_model_is_told_of_an_edit_in_the_host(host, shop):
    run = await host.resume(shop, await host.start(shop, {"amount": 500}), arguments={"amount": 70})
    assert shop.refunds == [70]
    assert '{"amount": 70}' in run.told


@through_the_bridge
async def test_a_process_hears_of_an_ask_and_can_wait_for_the_decision(host, shop):
    shop.session = "ticket-991"
    run = await host.start(shop, {"amount": 500})
    (action,) = shop.notified
    assert action.session_id == "ticket-991" or host.__name__.endswith("mcp")
    async with Ledger(shop.store) as ledger, anyio.create_task_group() as tasks:
        tasks.start_soon(shop.approve)
        assert (await ledger.wait(action.id)).phase == "approved"
    assert ((await host.resume(shop, run)).told, shop.notified) == ("Refund 1: 500", [action])


@in_process
@pytest.mark.parametrize("sub_agent", [False, True])
async def test_only_the_users_own_words_count_as_said(host, shop, sub_agent):
    rule = "{tools: [refund], when: '!said(inputs.amount)', decision: deny}"
    shop.gate.write_text(f"{{default: allow, rules: [{rule}]}}")
    shop.prompt = "Please refund 60."
    for amount in (50, 60):  # The parent tells its sub-agent 50.
        await host.start(shop, {"amount": amount}, sub_agent)
    assert shop.refunds == [60]


async def test_a_budget_holds_from_run_to_run(host, shop):
    shop.gate.write_text(
        "default: allow\nbudgets: [{id: b, tools: '*refund', amount: inputs.amount, max: 100}]"
    )
    runs = [await host.start(shop, {"amount": amount}) for amount in (60, 61, 40)]
    assert shop.refunds == [60, 40] and "40 of 100 left" in runs[1].told


async def test_one_yes_in_the_host_does_not_meet_a_quorum(host, shop):
    shop.gate.write_text("rules: [{tools: '*refund', decision: ask, quorum: 2}]")
    run = await host.start(shop, {"amount": 500})
    for _ in range(2):
        run = await host.resume(shop, run, True)
    assert (shop.refunds, await shop.phases()) == ([], ["pending_approval"])
    (action,) = await shop.actions()
    async with Ledger(shop.store) as ledger:
        for person in ("ada", "bo"):
            if (await ledger.get(action.id)).phase == "pending_approval":
                await ledger.approve(action.id, approver_id=person)
    await host.resume(shop, run)
    assert shop.refunds == [500]


@in_process
async def test_the_policy_remembers_by_conversation(host, shop):
    shop.gate.write_text("""
        default: allow
        remember: {paid: {tools: [refund], value: "true"}}
        rules: [{tools: [refund], when: has(memory.paid), decision: deny}]
    """)
    for amount, shop.session in enumerate(["a", "a", "b"]):
        await host.start(shop, {"amount": amount}, sub_agent=amount == 0)
    assert shop.refunds == [0, 2]


@in_process
async def test_a_default_that_is_made_anew_does_not_hide_a_repeat(host, shop):
    def refund(amount: int, ticket: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]) -> str:
        """Give money back."""
        raise TimeoutError

    shop.refund = refund
    for amount in (5, 5, 6):
        await host.start(shop, {"amount": amount})
    assert await shop.phases() == ["unknown", "pending_approval", "unknown"]


@in_process
@pytest.mark.parametrize("terms", ["self_approval: false", "quorum: 2"])
async def test_a_yes_without_a_name_does_not_count_where_it_matters_who_gave_it(host, shop, terms):
    shop.user = "ann"
    shop.gate.write_text(f"rules: [{{tools: [refund], decision: ask, {terms}}}]")
    assert (await host.resume(shop, await host.start(shop, {"amount": 5}), True)).told is None
    assert ((await shop.waiting()).signatures, shop.refunds) == ((), [])


@in_process
async def test_identical_calls_in_one_reply_run_once(host, shop):
    told = await host.one_reply(shop, 50, 60, 50)
    assert (sorted(shop.refunds), told.count("identical to an earlier one")) == ([50, 60], 1)


@pytest.mark.parametrize("host", ["pydantic_ai", "langchain"], indirect=True)
async def test_an_edit_in_the_host_that_must_ask_again_runs_once_approved(host, shop):
    run = await host.resume(shop, await host.start(shop, {"amount": 500}), arguments={"amount": 700})
    await shop.approve()
    assert '{"amount": 700}' in (await host.resume(shop, run)).told
    assert shop.refunds == [700]


@through_the_bridge
async def test_a_call_that_is_resumed_after_pruning_is_not_run_and_the_run_goes_on(host, shop):
    shop.user = "ann"
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    await host.resume(shop, run)
    subprocess.run([GATE, "prune", "--older-than", "0s", "--store", shop.store], check=True)
    assert "Not run again" in (await host.resume(shop, run)).told
    assert (shop.refunds, await shop.phases()) == ([500], [])


@in_process
async def test_an_approver_edits_an_aliased_parameter_under_the_name_that_was_shown(host, shop):
    def refund(amount: Annotated[int, Field(alias="sum")]) -> str:
        """Give money back."""
        return f"Paid {amount}"

    class Refund(BaseModel):
        amount: int = Field(alias="sum")

    shop.refund = refund
    if host.__name__.endswith("langchain"):  # It reads no alias from a signature.
        shop.refund = import_module("langchain.tools").tool(refund, args_schema=Refund)
    run = await host.start(shop, {"sum": 500})
    await shop.approve(inputs={"amount": 200})
    assert "Paid 200" in (await host.resume(shop, run)).told


@in_process
async def test_a_lazy_iterable_and_an_infinite_default_reach_the_tool(host, shop):
    def refund(amount: int, lines: Iterable[int], most: float = math.inf) -> str:
        """Give money back."""
        return f"{list(lines)} up to {most}"

    shop.refund = refund
    assert (await host.start(shop, {"amount": 5, "lines": [1, 2]})).told == "[1, 2] up to inf"


@in_process
async def test_a_plain_tool_whose_run_is_cancelled_is_followed_to_its_end(host, shop):
    started, reply = threading.Event(), threading.Event()

    def refund(amount: int) -> str:
        """Give money back."""
        started.set()
        reply.wait(30)
        return "Receipt 77"

    shop.refund = refund
    run = asyncio.create_task(host.start(shop, {"amount": 5}))
    await asyncio.to_thread(started.wait, 30)
    run.cancel()
    async with Ledger(shop.store) as ledger:
        while not (pending := await ledger.pending()):
            await anyio.sleep(0.01)
        with pytest.raises(PhaseError, match="still runs"):
            await ledger.settle(pending[0].id, happened=False, by="ops")
        reply.set()
        assert "Receipt 77" in str((await ledger.wait(pending[0].id, timeout=30)).observation.payload)
    await asyncio.wait([run])


@pytest.mark.parametrize("host", ["pydantic_ai", "langchain"], indirect=True)
async def test_a_secret_in_an_edit_in_the_host_is_in_no_record(host, shop):
    def refund(amount: int, pin: SecretStr) -> str:
        """Give money back."""
        return pin.get_secret_value()[::-1]

    shop.refund, shop.user = refund, "ann"
    run = await host.start(shop, {"amount": 500, "pin": "first"})
    run = await host.resume(shop, run, arguments={"amount": 700, "pin": "swordfish"})
    await shop.approve()
    assert "hsifdrows" in (await host.resume(shop, run)).told
    assert "swordfish" not in str(sql(shop.store, "SELECT value FROM handrail_records"))


@in_process
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_refused_connection_is_a_sure_failure(host, shop, is_async):
    def refund(amount: int) -> str:
        """Give money back."""
        socket.create_connection(closed.getsockname())

    async def awaited(amount: int) -> str:
        """Give money back."""
        await asyncio.open_connection(*closed.getsockname())

    awaited.__name__ = "refund"
    shop.refund = awaited if is_async else refund
    with socket.socket() as closed, suppress(ConnectionRefusedError):
        closed.bind(("127.0.0.1", 0))
        await host.start(shop, {"amount": 5})
    assert [(action.phase, action.partial) for action in await shop.actions()] == [("failed", False)]


@in_process
@pytest.mark.parametrize("answer", [None, True])
async def test_a_yes_does_not_answer_a_question_that_came_after_it(host, shop, answer):
    def refund(
        amount: int, fee: Decimal, ticket: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]
    ) -> str:
        """Give money back."""
        shop.refunds.append(amount)
        raise TimeoutError

    shop.refund = refund
    first, second = [await host.start(shop, {"amount": 500, "fee": fee}) for fee in ("2", "2.00")]
    for action in await shop.actions():
        await shop.approve(action)
    await host.resume(shop, first)
    second = await host.resume(shop, second, answer)
    assert (shop.refunds, await shop.phases()) == ([500], ["unknown", "pending_approval"])
    await shop.approve()
    await host.resume(shop, second)
    assert shop.refunds == [500, 500]


@in_process
async def test_a_repeat_can_be_approved_in_the_host(host, shop):
    shop.ask("refund")
    first, second = [await host.start(shop, {"amount": 14}) for _ in range(2)]
    await host.resume(shop, first, True)
    second = await host.resume(shop, second, True)
    if host.__name__.endswith("openai_agents"):  # It cannot pause twice, so the model makes the call again.
        second = await host.resume(shop, second)
    assert shop.refunds == [14]
    await host.resume(shop, second, True)
    assert (shop.refunds, await shop.phases()) == ([14, 14], ["unknown", "unknown"])


@in_process
async def test_the_calls_after_a_resume_without_the_user_are_still_that_users(host, shop):
    shop.gate.write_text("rules: [{tools: [refund], decision: ask, once_per: session}]")
    shop.user, shop.session, shop.tries = "ann", "ticket-991", 2
    run = await host.start(shop, {"amount": 14})
    await shop.approve()
    await host.resume(shop, run)
    found = [(action.user_id, action.session_id, action.phase) for action in await shop.actions()]
    assert found == [("ann", "ticket-991", "unknown"), ("ann", "ticket-991", "pending_approval")]
    assert "The same call" in (await shop.waiting()).reason


@in_process
async def test_a_new_prompt_without_a_user_does_not_act_as_the_last_one(host, shop):
    shop.session = "ticket-991"
    for shop.user in ("ann", None):
        await host.start(shop, {"amount": 5})
    assert [action.user_id for action in await shop.actions()] == ["ann", None]


@in_process
async def test_an_alias_neither_hides_a_repeat_nor_makes_one(host, shop):
    Sum = Annotated[int, Field(alias="sum")]
    Ticket = Annotated[uuid.UUID, Field(alias="ref", default_factory=uuid.uuid4)]

    def refund(amount: Sum, ticket: Ticket) -> str:
        """Give money back."""
        raise TimeoutError

    class Refund(BaseModel):
        amount: Sum
        ticket: Ticket

    shop.refund = refund
    if host.__name__.endswith("langchain"):
        shop.refund = import_module("langchain.tools").tool(refund, args_schema=Refund)
    for amount in (5, 6, 5):
        await host.start(shop, {"sum": amount})
    assert await shop.phases() == ["unknown", "unknown", "pending_approval"]
