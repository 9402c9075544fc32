"""What may have happened is never sent again on a guess."""

import threading
from decimal import Decimal
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model

from handrail_action_kernel import (
    ActionKernel,
    ApprovalError,
    Decision,
    Ledger,
    PhaseError,
    Policy,
    Tool,
    ToolError,
    action_id,
    note_for_model,
)
from support.ledger import allow, command, effects_in, reaches, sql, types, until, worker
from support.ledger_worker import make_kernel

pytestmark = pytest.mark.anyio
WHO = {"proposed_by": "agent", "user_id": "ann"}
ORDER = {"order": 7, "note": "x"}


def paying(paid, *errors, **declaration):
    """A tool that pays, and then raises each of ``errors`` in turn."""
    errors = list(errors)

    async def pay(inputs, ctx):
        paid.append(inputs)
        if errors:
            raise errors.pop(0)
        return "Paid."

    return Tool(name="pay", execute=pay, sandbox="read", effects=["external_call"], **declaration)


async def test_a_repeat_of_an_unknown_call_asks_in_any_run_and_shows_the_earlier_one(store_url):
    paid, told = [], []
    pay = paying(paid, TimeoutError("no reply"))
    async with (
        ActionKernel(allow, tools=[pay], store=store_url) as first,
        ActionKernel(allow, tools=[pay], store=store_url, on_pending=told.append) as second,
    ):
        lost = await first.call("pay", ORDER, run_id="one", **WHO)
        repeat = await second.call("pay", {"note": "x", "order": 7.0}, run_id="two", **WHO)
        assert (repeat.phase, repeat.repeats, told, len(paid)) == (
            "pending_approval",
            (lost.id,),
            [repeat],
            1,
        )
        assert lost.id in repeat.reason and "no reply" in repeat.reason

        await second.approve(repeat.id, approver_id="ops")
        assert (await first.advance(repeat.id)).phase == "completed"
        assert (await second.call("pay", ORDER, **WHO)).phase == "pending_approval"
        await first.settle(lost.id, happened=True, by="ops")
        assert (await second.call("pay", ORDER, **WHO)).phase == "completed"


async def test_another_user_other_inputs_and_an_idempotent_tool_are_no_repeats():
    kernel, pay = ActionKernel(allow), paying([], TimeoutError())
    await kernel.call(pay, ORDER, **WHO)
    assert (await kernel.call(pay, ORDER, proposed_by="agent", user_id="bob")).phase == "completed"
    assert (await kernel.call(pay, {"order": 8}, **WHO)).phase == "completed"
    safe = paying([], TimeoutError(), idempotent=True)
    assert [(await kernel.call(safe, {}, **WHO)).phase for _ in range(2)] == ["unknown", "completed"]


async def test_a_default_that_is_made_anew_does_not_hide_a_repeat():
    class Payment(BaseModel):
        order: int
        request_id: str = Field(default_factory=lambda: uuid4().hex)

    kernel, pay = ActionKernel(allow), paying([], TimeoutError(), inputs=Payment)
    phases = [(await kernel.call(pay, {"order": 7}, **WHO)).phase for _ in range(2)]
    assert phases == ["unknown", "pending_approval"]


async def test_such_a_default_hides_no_repeat_inside_a_list_of_models_either():
    class Line(BaseModel):
        tags: list[str] = Field(default_factory=list)
        ticket: str = Field(default_factory=lambda: uuid4().hex)

    class Payment(BaseModel):
        lines: list[Line]

    kernel, pay = ActionKernel(allow), paying([], TimeoutError(), inputs=Payment)
    lines = [{}, {"tags": []}, {"ticket": "mine"}]
    phases = [(await kernel.call(pay, {"lines": [line]}, **WHO)).phase for line in lines]
    assert phases == ["unknown", "pending_approval", "completed"]


@pytest.mark.parametrize(
    "fields",
    [
        {"order": int, "note": (str, ""), "seconds": (int, 30)},
        {"order": int, "seconds": (int, 30), "note": (str, "")},
        {"order": int, "note": (str, ""), "seconds": (int, 30), "via": (str | None, None)},
    ],
)
async def test_an_input_that_the_tool_has_gained_since_hides_no_repeat(store_url, fields):
    before = paying([], TimeoutError(), inputs=create_model("Payment", order=int, note=(str, "")))
    after = paying([], inputs=create_model("Payment", **fields))
    async with ActionKernel(allow, store=store_url) as kernel:
        lost = await kernel.call(before, {"order": 7}, **WHO)
        assert (await kernel.call(after, {"order": 7}, **WHO)).repeats == (lost.id,)
        for other in ({"seconds": 60}, {"note": "x"}):
            assert (await kernel.call(after, {"order": 7, **other}, **WHO)).phase == "completed"


@pytest.mark.parametrize("step", [1, -1])
async def test_a_json_schemas_default_is_the_same_call_given_or_left_out(step):
    schema = {"type": "object", "properties": {"order": True, "currency": {"default": "EUR"}}}
    kernel, pay = ActionKernel(allow), paying([], TimeoutError(), inputs=schema)
    calls = [*[{"order": 7}, {"currency": "EUR", "order": 7}][::step], {"order": 7, "currency": "USD"}]
    phases = [(await kernel.call(pay, inputs, **WHO)).phase for inputs in calls]
    assert phases == ["unknown", "pending_approval", "completed"]


@pytest.mark.parametrize("place", ["session_id", "run_id"])
async def test_a_repeat_of_an_unplanned_failure_asks_once_within_its_session_or_run(store_url, place):
    async with ActionKernel(allow, tools=[paying([], KeyError("receipt"))], store=store_url) as kernel:
        failed = await kernel.call("pay", ORDER, **WHO, **{place: "a"})
        assert (await kernel.call("pay", ORDER, **WHO, **{place: "b"})).phase == "completed"
        repeat = await kernel.call("pay", ORDER, **WHO, **{place: "a"})
        assert (repeat.phase, repeat.repeats) == ("pending_approval", (failed.id,))
        await kernel.approve(repeat.id, approver_id="ops")
        assert (await kernel.advance(repeat.id)).phase == "completed"
        assert (await kernel.call("pay", ORDER, **WHO, **{place: "a"})).phase == "completed"


async def test_a_repeat_after_a_sure_failure_or_a_result_is_an_ordinary_call():
    kernel, pay = ActionKernel(allow), paying([], ToolError("Declined."))
    phases = [(await kernel.call(pay, ORDER, session_id="s", **WHO)).phase for _ in range(3)]
    assert phases == ["failed", "completed", "completed"]


async def test_an_approval_given_before_the_doubt_arose_does_not_cover_it(store_url):
    paid = []

    def gate(action):
        return Decision.ask("Large.", approvers=["ops"])

    async with ActionKernel(gate, tools=[paying(paid, TimeoutError())], store=store_url) as kernel:
        first, second = [await kernel.call("pay", ORDER, **WHO) for _ in range(2)]
        for action in (first, second):
            await kernel.approve(action.id, approver_id="ops")
        assert (await kernel.advance(first.id)).phase == "unknown"
        second = await kernel.advance(second.id)
        assert (second.phase, second.repeats, len(paid)) == ("pending_approval", (first.id,), 1)
        with pytest.raises(ApprovalError):
            await kernel.approve(second.id, approver_id="anybody")

        third = await kernel.call("pay", ORDER, **WHO)
        assert first.id in third.reason and "Large." in third.reason
        await kernel.approve(third.id, approver_id="ops")
        assert (await kernel.advance(third.id)).phase == "completed"


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize(
    "fields",
    [{"amount": Decimal}, {"amount": str, "ticket": (str, Field(default_factory=lambda: uuid4().hex))}],
)
async def test_a_call_that_has_waited_is_still_known_for_a_repeat(store_url, fields, edited):
    paid, inputs = [], {"amount": "250.00"}
    pay = paying(paid, TimeoutError(), inputs=create_model("Payment", **fields))
    async with ActionKernel(lambda action: Decision.ask("Sure?"), tools=[pay], store=store_url) as kernel:
        first = await kernel.call("pay", inputs, **WHO)
        second = await kernel.call("pay", {"amount": "2"} if edited else inputs, **WHO)
        await kernel.approve(first.id, approver_id="ops")
        second = await kernel.approve(second.id, approver_id="ops", inputs=inputs if edited else None)
        assert (await kernel.advance(first.id)).phase == "unknown"
        assert ((await kernel.advance(second.id)).repeats, len(paid)) == ((first.id,), 1)


async def test_a_call_with_a_generated_default_and_a_changing_validator_runs_once_approved():
    class Payment(BaseModel):
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]
        ticket: str = Field(default_factory=lambda: uuid4().hex)

    paid = []
    kernel = ActionKernel(lambda action: Decision.ask("Sure?"), tools=[paying(paid, inputs=Payment)])
    action = await kernel.call("pay", {"cents": 5}, **WHO)
    await kernel.approve(action.id, approver_id="ops")
    await kernel.advance(action.id)
    assert [each.model_dump() for each in paid] == [{"cents": 500, "ticket": action.inputs["ticket"]}]


async def test_a_host_that_only_decides_or_runs_tools_itself_is_asked_too():
    kernel = ActionKernel(allow, tools=[paying([], TimeoutError())])
    await kernel.call("pay", ORDER, **WHO)
    assert (await kernel.call("pay", ORDER, execute=False, **WHO)).phase == "pending_approval"
    assert (
        await kernel.hand_off(kernel.propose(tool="pay", inputs=ORDER, **WHO))
    ).phase == "pending_approval"


async def test_a_call_whose_process_died_unnoticed_stands_in_the_way(store_url, tmp_path):
    with worker("die", store_url, tmp_path, "after the effect") as process:
        process.wait()
    async with make_kernel(store_url, tmp_path) as kernel:
        repeat = await kernel.call("pay", {"for": "k"}, proposed_by="agent")
    assert (repeat.phase, repeat.repeats) == ("pending_approval", (action_id("k"),))
    assert len(effects_in(tmp_path)) == 1


@pytest.mark.parametrize("for_a_host", [False, True])
async def test_so_does_one_whose_process_died_in_another_container(store_url, tmp_path, for_a_host):
    with worker("die", store_url, tmp_path, "after the effect") as process:
        process.wait()
    async with make_kernel(store_url, tmp_path) as kernel:
        sql(store_url, "UPDATE handrail_streams SET holder = 'container|1|1', expires = expires + 1000")
        lapse = threading.Timer(0.5, sql, (store_url, "UPDATE handrail_streams SET expires = 0"))
        lapse.start()
        repeat = await kernel.call("pay", {"for": "k"}, proposed_by="agent", execute=not for_a_host)
        if repeat.phase == "approved":
            repeat = await kernel.hand_off(repeat)
        lapse.join()
    assert (repeat.phase, repeat.repeats) == ("pending_approval", (action_id("k"),))
    assert len(effects_in(tmp_path)) == 1


async def test_a_claim_elsewhere_that_outlasts_a_lease_is_alive_and_stops_nothing(
    store_url, tmp_path, monkeypatch
):
    with worker("die", store_url, tmp_path, "after the effect") as process:
        process.wait()
    sql(store_url, "UPDATE handrail_streams SET holder = 'container|1|1', expires = expires + 1000")
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "0.5")
    async with make_kernel(store_url, tmp_path) as kernel:
        assert (await kernel.call("pay", {"for": "k"}, proposed_by="agent")).phase == "completed"
    assert len(effects_in(tmp_path)) == 2


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_tool_that_outlives_its_time_out_is_not_written_off_or_started_again(store_url, idempotent):
    started, may_end = [], threading.Event()

    def pay(inputs, ctx):
        started.append(ctx.action_id)
        may_end.wait(60)
        return "receipt 77"

    terms = {"sandbox": "read", "effects": ["external_call"], "timeout": 0.3, "idempotent": idempotent}
    tools = [Tool(name="pay", execute=pay, **terms)]
    async with (
        ActionKernel(allow, tools=tools, store=store_url) as kernel,
        ActionKernel(allow, tools=tools, store=store_url) as other,
    ):
        action = await kernel.call("pay", {}, key="k", **WHO)
        with pytest.raises(PhaseError, match="still runs"):
            await other.settle(action.id, happened=False, by="ops")
        assert (await other.call("pay", {}, key="k", **WHO)).phase == "unknown"
        if not idempotent:
            repeat = await other.call("pay", {}, **WHO)
            await other.approve(repeat.id, approver_id="ops")
            assert "still runs" in (await other.advance(repeat.id)).reason
        may_end.set()
        assert (await reaches(other, action.id, "completed")).observation.payload == "receipt 77"
    assert started == [action.id]


@pytest.mark.parametrize(("happened", "words"), [(True, "found that it happened"), (False, "did not happen")])
async def test_a_model_is_told_a_persons_finding_in_words(happened, words):
    kernel = ActionKernel(allow)
    lost = await kernel.call(paying([], TimeoutError()), ORDER, **WHO)
    assert "Do not repeat it" in note_for_model(lost)
    settled = await kernel.settle(lost.id, happened=happened, by="ops", reason="The statement says so")
    assert (settled.has_result, settled.partial, settled.settled_by) == (False, False, "ops")
    assert words in note_for_model(settled) and "The statement says so" in note_for_model(settled)


async def test_a_doubt_that_arises_between_the_gate_and_the_claim_is_seen(store_url):
    paid = []
    pay = paying(paid, TimeoutError(), preconditions=["open"])

    async def overtake(precondition):
        await other.call(pay, ORDER, **WHO)
        return {"holds": True}

    async with (
        ActionKernel(allow, lambda precondition: {"holds": True}, store=store_url) as other,
        ActionKernel(allow, overtake, store=store_url) as kernel,
    ):
        assert ((await kernel.call(pay, ORDER, **WHO)).phase, len(paid)) == ("pending_approval", 1)


async def test_a_tool_that_ends_in_doubt_after_its_time_out_can_then_be_settled():
    may_end = threading.Event()

    def pay(inputs, ctx):
        may_end.wait(60)
        raise ConnectionResetError

    async def has_ended():
        return (await types(kernel, action))[-1] == "late_outcome"

    kernel = ActionKernel(allow)
    slow = Tool(name="pay", execute=pay, sandbox="read", effects=["external_call"], timeout=0.3)
    action = await kernel.call(slow, {}, **WHO)
    may_end.set()
    await until(has_ended)
    assert (await kernel.settle(action.id, happened=False, by="ops")).phase == "failed"


async def test_an_amount_with_trailing_zeros_is_the_same_call_and_a_text_is_not():
    class Payment(BaseModel):
        amount: Decimal
        release: str = "1.1"

    kernel, pay = ActionKernel(allow), paying([], *[TimeoutError()] * 3, inputs=Payment)
    calls = [{"amount": "50.00"}, {"amount": 50}, {"amount": 5}, {"amount": 50, "release": "1.10"}]
    phases = [(await kernel.call(pay, inputs, **WHO)).phase for inputs in calls]
    assert phases == ["unknown", "pending_approval", "unknown", "unknown"]


class Ticketed(BaseModel):
    amount: Decimal
    tags: list[str] = Field(default_factory=list)
    ticket: str = Field(default_factory=lambda: uuid4().hex)


@pytest.mark.parametrize("has_tool", [True, False])
async def test_an_edit_that_carries_a_generated_default_along_hides_no_repeat(store_url, has_tool):
    def gate(action):
        return Decision.ask(quorum=2) if float(action.inputs["amount"]) > 100 else Decision.allow()

    paid = []
    pay = paying(paid, TimeoutError(), inputs=Ticketed)
    async with ActionKernel(gate, tools=[pay], store=store_url) as kernel:
        asked = await kernel.call("pay", {"amount": 900}, **WHO)
        for amount in ("800", "50.00"):
            approver = kernel if has_tool else Ledger(kernel.store)
            edit = {**asked.shown_inputs, "amount": amount}
            asked = await approver.approve(asked.id, approver_id=amount, inputs=edit)
            asked = await kernel.advance(asked.id)
        assert (asked.phase, paid[0].ticket) == ("unknown", edit["ticket"])
        for retry in ({"amount": 50}, edit):
            assert (await kernel.call("pay", retry, **WHO)).repeats == (asked.id,)


async def test_a_call_with_the_recorded_inputs_is_a_repeat_though_a_default_was_generated(store_url):
    async with ActionKernel(
        allow, tools=[paying([], TimeoutError(), inputs=Ticketed)], store=store_url
    ) as kernel:
        lost = await kernel.call("pay", {"amount": "5.00", "tags": ["rent"]}, **WHO)
        assert (await kernel.call("pay", lost.inputs, **WHO)).repeats == (lost.id,)
        assert (await kernel.call("pay", {**lost.inputs, "ticket": "other"}, **WHO)).phase == "completed"


@pytest.mark.parametrize("error", [TimeoutError(), KeyError("receipt")], ids=repr)
async def test_a_doubt_that_a_deciding_host_reports_stands_in_the_way(store_url, error):
    async with ActionKernel(allow, tools=[paying([])], store=store_url) as kernel:

        async def hand_off():
            proposed = kernel.propose(tool="pay", inputs=ORDER, session_id="s", **WHO)
            return await kernel.hand_off(proposed, host_decides=True)

        lost = await kernel.report((await hand_off()).id, error=error)
        assert (await hand_off()).repeats == (lost.id,)


async def test_an_unknown_call_stands_in_the_way_once_its_tool_is_no_longer_idempotent(store_url):
    before, after = paying([], TimeoutError(), idempotent=True), paying([])
    async with ActionKernel(allow, store=store_url) as kernel:
        lost = await kernel.call(before, ORDER, key="k", session_id="s", **WHO)
        assert (await kernel.call(after, ORDER, session_id="s", **WHO)).repeats == (lost.id,)
        await kernel.call(before, ORDER, key="k", **WHO)
        assert (await kernel.call(after, ORDER, session_id="s", **WHO)).phase == "completed"


@pytest.mark.parametrize("verdict", ["allow", "ask"])
async def test_the_question_about_a_repeat_records_its_policy_and_facts(store_url, verdict):
    text = f"""
    budgets: [{{id: orders, tools: pay, max: 2}}]
    rules:
      - {{tools: pay, decision: {verdict}}}
      - {{tools: pay, when: "inputs.order < 0", decision: deny, reason: No such order}}
    """
    pay = paying([], TimeoutError())
    async with ActionKernel(allow, tools=[pay], store=store_url) as earlier:
        await earlier.call("pay", ORDER, **WHO)
    async with ActionKernel(Policy.from_yaml(text), tools=[pay], store=store_url) as kernel:
        repeat = await kernel.call("pay", ORDER, **WHO)
        refusal = await Ledger(kernel.store).check_edit(repeat.id, inputs={"order": -1}, approver_id="ops")
        assert (refusal, (await kernel.approval(repeat)).budgets[0].left) == ("No such order", 2)
    assert "Policy digest" in command("explain", "--action", repeat.id, "--store", store_url)
