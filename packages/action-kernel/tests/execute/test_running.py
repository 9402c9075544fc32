"""Keys, outcomes, time-outs, cancellation and listing."""

import asyncio
import contextvars
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import anyio
import pytest

from handrail_action_kernel import (
    ActionKernel,
    ActionNotRunError,
    ApprovalError,
    Decision,
    DeclarationError,
    InputError,
    KeyConflictError,
    OutcomeUnknown,
    PhaseError,
    Tool,
    ToolContext,
    ToolError,
    ToolSuspended,
    action_id,
    note_for_model,
)
from support.ledger import allow, ask, make_pay, reaches, sql, types

pytestmark = pytest.mark.anyio


def doing(execute, effects=("external_call",), **declaration):
    return Tool(name="do", execute=execute, sandbox="read", effects=effects, **declaration)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.fixture
async def kernel(store_url):
    async with ActionKernel(allow, tools=[], store=store_url) as kernel:
        yield kernel


async def test_a_key_names_one_action_of_one_user(kernel):
    pay = make_pay(paid := [])
    first = await kernel.call(pay, {"amount": 1, "to": "x"}, proposed_by="a", key="k", user_id="ada")
    assert await kernel.call(pay, {"to": "x", "amount": 1}, proposed_by="b", key="k", user_id="ada") == first
    for other, inputs in ((pay, {"amount": 2, "to": "x"}), (make_pay(paid, name="tip"), first.inputs)):
        with pytest.raises(KeyConflictError, match="Use a new key"):
            await kernel.call(other, inputs, proposed_by="a", key="k", user_id="ada")
    assert first.id == action_id("k", "ada") and len(paid) == 1
    for options in ({"key": "k", "user_id": "bob"}, {"key": "k"}, {}, {}):
        await kernel.call(pay, {"amount": 1}, proposed_by="a", **options)
    assert len(paid) == 5


async def test_tasks_that_share_a_key_share_one_run_and_its_outcome(kernel):
    runs = []

    async def slow(inputs, ctx):
        runs.append(ctx.action_id)
        await anyio.sleep(0.05)
        return len(runs)

    tool = doing(slow)
    actions = await asyncio.gather(*(kernel.call(tool, {}, proposed_by="a", key="k") for _ in range(20)))
    assert [action.observation.payload for action in actions] == [1] * 20 and len(runs) == 1


async def test_threads_that_share_a_kernel_run_each_key_once(kernel):
    pay = make_pay(paid := [])
    with ThreadPoolExecutor(8) as pool:
        amounts = [number // 8 for number in range(40)]
        done = pool.map(lambda n: kernel.call_sync(pay, {"amount": n}, proposed_by="a", key=str(n)), amounts)
        assert [action.observation.payload for action in done] == [f"Paid {n}." for n in amounts]
    assert sorted(paid) == [(number, "ada") for number in range(5)]
    assert kernel.call_sync(pay, {"amount": 0}, proposed_by="a", key="0").phase == "completed"  # In a loop.


async def test_invalid_calls_are_recorded_with_a_reason(kernel):
    pay, loop = make_pay(paid := []), {}
    loop["amount"] = loop
    for tool, inputs, why in [
        ("no\x1bsuch", {}, "no tool named"),
        (pay, {}, "amount: Field required"),
        (pay, {"amount": 1, "extra": 2}, "extra"),
        (pay, '{"amount": ', "not valid JSON"),
        (pay, [1], "a list"),
        (pay, None, "null"),
        (pay, {"amount": float("nan")}, "NaN"),
        (pay, {"amount": object()}, "JSON cannot"),
        (pay, {"amount": 10**5000}, "JSON cannot"),
        (pay, loop, "inputs"),
        (pay, nested(101), "100 levels"),
        (pay, nested(100_000), "100 levels"),
        (pay, {"amount": 1, "to": "x" * 32_000_000}, "32,000,000"),
    ]:
        action = await kernel.call(tool, inputs, proposed_by="a")
        assert action.phase == "rejected" and why in action.reason
        assert await types(kernel, action) == ["proposed", "rejected"]
    assert paid == []


async def test_odd_text_and_numbers_arrive_and_return_unchanged(kernel):
    inputs = {"text": "a\0b \ud800 é 😀 '); DROP TABLE x; -- %s ?", "": [2**80, -0.0, 1e300], "n": nested(98)}
    echo = doing(lambda inputs, ctx: inputs)
    action = await kernel.call(echo, inputs, proposed_by="é's", intent=inputs["text"], key=inputs["text"])
    action = await kernel.get(action.id)
    assert action.inputs == action.observation.payload == inputs and action.intent == inputs["text"]


async def test_a_large_output_is_stored_whole(kernel):
    text = "line é\n" * 500_000
    action = await kernel.call(doing(lambda inputs, ctx: text), {}, proposed_by="a")
    assert (await kernel.get(action.id)).observation.payload == text


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: "x" * 64_000_000, "64,000,000"),
        (lambda: nested(101), "100 levels"),
        (lambda: b"\xff", "cannot be kept"),
    ],
)
async def test_a_tool_whose_output_cannot_be_kept_has_still_run(make, why):
    action = await ActionKernel(allow).call(doing(lambda inputs, ctx: make()), {}, proposed_by="a")
    assert (action.phase, action.has_result) == ("completed", False)
    assert why in note_for_model(action) and "do not repeat it" in note_for_model(action)


async def test_numpy_values_and_plain_objects_are_recorded():
    import numpy

    class Row:
        def __str__(self):
            return "Order 7"

    def totals() -> dict[str, list[int]]:
        return {"each": numpy.array([3, 4])}

    kernel, value = ActionKernel(allow), [numpy.int64(7), numpy.float32(0.5), numpy.eye(1), Row()]
    action = await kernel.call(doing(lambda inputs, ctx: value), {}, proposed_by="a")
    assert action.observation.payload == [7, 0.5, [[1.0]], "Order 7"]
    action = await kernel.call(Tool(function=totals, sandbox="read", effects=[]), {}, proposed_by="a")
    assert action.observation.payload == {"each": [3, 4]}


async def test_an_output_becomes_json():
    value = {"day": date(2026, 4, 12), "tags": ("a",), "ratio": float("nan"), 7: "NaN"}
    action = await ActionKernel(allow).call(doing(lambda inputs, ctx: value), {}, proposed_by="a")
    assert action.observation.payload == {"day": "2026-04-12", "tags": ["a"], "ratio": None, "7": "NaN"}


@pytest.mark.parametrize(
    ("error", "phase", "reason"),
    [
        (ToolError("No such order."), "failed", "No such order."),
        (KeyError("order"), "failed", "KeyError: 'order'"),
        (LookupError(), "failed", "LookupError"),
        (OutcomeUnknown("No reply."), "unknown", "No reply."),
        (ExceptionGroup("", [KeyError(), OutcomeUnknown("No reply.")]), "unknown", "No reply."),
    ],
)
async def test_a_tool_that_raises_is_recorded_and_not_run_again(error, phase, reason):
    runs, kernel = [], ActionKernel(allow)

    def fail(inputs, ctx):
        runs.append(1)
        raise error

    for _ in range(2):
        action = await kernel.call(doing(fail), {}, proposed_by="a", key="k")
        assert (action.phase, action.reason, runs) == (phase, reason, [1])


async def test_a_suspended_tool_starts_again_on_the_next_call(kernel):
    async def needs_sign_in(inputs, ctx):
        if not ctx.deps:
            raise ToolSuspended("Sign in first.", {"url": "/sign-in"})

    action = await kernel.call(doing(needs_sign_in), {}, proposed_by="a", key="k")
    assert (action.phase, action.suspended) == ("approved", {"url": "/sign-in"})
    action = await kernel.advance(action.id, deps="token")
    assert (action.phase, action.suspended) == ("completed", None)


@pytest.mark.parametrize(("happened", "phase"), [(True, "completed"), (False, "failed")])
async def test_a_time_out_is_unknown_until_a_person_settles_it(kernel, happened, phase):
    runs = []

    async def hang(inputs, ctx):
        runs.append(1)
        await anyio.sleep_forever()

    tool = doing(hang, timeout=0.01)
    action = await kernel.call(tool, {}, proposed_by="a", key="k")
    assert action.phase == "unknown" and await kernel.pending() == [action]
    assert await kernel.call(tool, {}, proposed_by="a", key="k") == action
    for wrong in ({"happened": "no", "by": "ops"}, {"happened": happened, "by": "a"}):
        with pytest.raises(ApprovalError):
            await kernel.settle(action.id, **wrong)
    await kernel.settle(action.id, happened=happened, by="ops")
    with pytest.raises(PhaseError):
        await kernel.settle(action.id, happened=not happened, by="ops")
    assert (await kernel.call(tool, {}, proposed_by="a", key="k")).phase == phase and runs == [1]
    assert (await kernel.call(doing(hang, [], timeout=0.01), {}, proposed_by="a")).phase == "failed"


@pytest.mark.parametrize("how", ["scope", "task"])
@pytest.mark.parametrize(("effects", "phase"), [(["external_call"], "unknown"), ([], "approved")])
async def test_a_cancelled_tool_is_unknown_only_if_it_has_effects(kernel, how, effects, phase):
    started = anyio.Event()

    async def hang(inputs, ctx):
        started.set()
        await anyio.sleep_forever()

    async def call():
        with scope:
            await kernel.call(doing(hang, effects), {}, proposed_by="a", key="k")

    scope, task = anyio.CancelScope(), asyncio.create_task(call())
    await started.wait()
    (scope if how == "scope" else task).cancel()
    await asyncio.wait([task])
    assert (await kernel.get(action_id("k"))).phase == phase


async def test_cancelling_at_any_turn_of_the_loop_leaves_no_claim_hanging(kernel):
    pay = make_pay(paid := [])
    for turns in range(25):
        task = asyncio.create_task(kernel.call(pay, {"amount": turns}, proposed_by="a", key=str(turns)))
        for _ in range(turns):
            await asyncio.sleep(0.0005 if kernel.store.is_shared else 0)
        task.cancel()
        await asyncio.wait([task])
        with anyio.fail_after(25):  # Less than a lease lasts.
            action = await kernel.call(pay, {"amount": turns}, proposed_by="a", key=str(turns))
        assert action.phase == "completed"
    assert paid == [(turns, "ada") for turns in range(25)]


async def test_a_plain_tool_that_ends_after_its_time_out_has_its_outcome_recorded(kernel):
    go = threading.Event()
    action = await kernel.call(doing(lambda i, ctx: go.wait(120) and "late", timeout=1), {}, proposed_by="a")
    assert action.phase == "unknown"
    go.set()
    assert (await reaches(kernel, action.id, "completed")).observation.payload == "late"


async def test_a_claim_is_renewed_even_while_the_event_loop_is_blocked(kernel, store_url, monkeypatch):
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "0.15")

    async def block(inputs, ctx):
        expiries = set()
        while len(expiries) < 3:
            expiries.update(sql(store_url, "SELECT expires FROM handrail_streams"))
            time.sleep(0.02)

    assert (await kernel.call(doing(block), {}, proposed_by="a")).phase == "completed"
    assert sql(store_url, "SELECT token FROM handrail_streams") == [(None,)]


async def test_plain_tools_run_side_by_side_with_their_callers_context():
    barrier, request = threading.Barrier(50), contextvars.ContextVar("request")

    def meet(ctx: ToolContext):
        barrier.wait(120)
        return [request.get(), ctx.user_id, ctx.deps, ctx.action_id, anyio.from_thread.run(anyio.sleep, 0)]

    async def call(number):
        request.set(number)
        action = await kernel.call("meet", {}, proposed_by="a", user_id="ada", deps="db")
        assert action.observation.payload == [number, "ada", "db", action.id, None]

    kernel = ActionKernel(allow, tools=[meet])
    await asyncio.gather(*map(call, range(50)))


async def test_a_host_runs_a_handed_off_action_and_reports_or_it_becomes_unknown(kernel):
    def propose():
        return kernel.propose(tool=Tool(name="Bash", undeclared=True), inputs={}, proposed_by="host")

    action = await kernel.hand_off(propose())
    with pytest.raises(PhaseError, match="is executing"):
        await kernel.hand_off(action)
    assert (await kernel.report(action.id, result="ok")).observation.payload == "ok"
    silent = await kernel.hand_off(propose(), timeout=0.01)
    await reaches(kernel, silent.id, "unknown")
    assert (await kernel.report(silent.id, error="No such file.")).phase == "failed"


async def test_silence_from_a_host_that_decides_needs_nobody_and_holds_up_no_equal_call(kernel):
    def propose():
        return kernel.propose(tool=Tool(name="Bash", undeclared=True), inputs={}, proposed_by="host")

    silent = await kernel.hand_off(propose(), timeout=0.01, host_decides=True)
    await reaches(kernel, silent.id, "unreported")
    assert await kernel.pending() == []
    assert (await kernel.hand_off(propose(), host_decides=True)).phase == "executing"
    assert (await kernel.report(silent.id, result="late")).phase == "completed"


async def test_actions_are_listed_newest_first_by_filter_and_page(kernel):
    pay, made = make_pay([]), []
    for number in range(6):
        inputs, options = {"amount": number or "x"}, {"labels": {"run": f"%{number % 2}"}}
        made.append(
            await kernel.call(pay, inputs, proposed_by="a", user_id=[None, "ada"][number > 3], **options)
        )
    await kernel.store.append("run/1", [("said", {})], expected_seq=0)
    assert await kernel.actions() == made[::-1]
    assert await kernel.actions(limit=2, before=made[4].id) == [made[3], made[2]]
    assert await kernel.actions(phase="rejected") == made[:1]
    assert await kernel.actions(phase="rejected", user_id="ada") == []
    assert await kernel.actions(user_id="ada", tool="pay") == [made[5], made[4]]
    assert await kernel.actions(user_id=None, labels={"run": "%1"}) == [made[3], made[1]]
    assert await kernel.actions(tool="other") == await kernel.actions(limit=0) == []
    with pytest.raises(DeclarationError, match="pending_approval"):
        await kernel.actions(phase="pending")


async def test_pending_lists_past_one_page():
    kernel = ActionKernel(ask, tools=[make_pay([])])
    made = [await kernel.call("pay", {"amount": number}, proposed_by="a") for number in range(401)]
    assert await kernel.pending() == made


def test_a_guarded_function_keeps_its_signature_its_value_and_its_errors():
    def due(day: date, /, days: int = 1, **notes: str) -> date:
        """When it is due."""
        return day.replace(day=day.day + days)

    kernel = ActionKernel(lambda a: Decision.deny("Too late.") if a.inputs["days"] == 9 else allow(a))
    guarded = kernel.guard(due, sandbox="read", effects=[])
    assert (inspect.signature(guarded), guarded.__doc__) == (inspect.signature(due), due.__doc__)
    assert guarded(date(2026, 4, 12), days=2, why="holiday") == date(2026, 4, 14)
    with pytest.raises(ActionNotRunError, match="Too late"):
        guarded(date(2026, 4, 12), 9)
    with pytest.raises(ValueError, match="out of range"):
        guarded(date(2026, 4, 12), 90)
    with pytest.raises(InputError, match="day"):
        guarded("soon")


async def test_a_guarded_call_that_was_approved_runs_once_when_it_is_made_again(store_url):
    sent = []

    async def send(to: str):
        sent.append(to)

    async with ActionKernel(ask, store=store_url) as kernel:
        guarded = kernel.guard(send, user_id="u-1")

        async def waits(to):
            with pytest.raises(ActionNotRunError, match="handrail-gate approve") as raised:
                await guarded(to)
            return raised.value.action.id

        first = await waits("ada")
        assert await waits("ada") == first
        await kernel.approve(first, approver_id="ops")
        assert await waits("bob") != first
        await guarded(to="ada")
        assert await waits("ada") != first and sent == ["ada"]
