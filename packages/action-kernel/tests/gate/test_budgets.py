"""Budgets: reserved with the claim, exact, and given back only for what surely did not happen."""

import json
import signal
import subprocess
import sys
from decimal import Decimal

import anyio
import pytest

from handrail_action_kernel import (
    ActionKernel,
    Ledger,
    OutcomeUnknown,
    ToolError,
    ToolSuspended,
    note_for_model,
)
from support import budget_worker
from support.gated import Gated
from support.ledger import allow, command, sql

pytestmark = pytest.mark.anyio


def policy(*rules, **budget):
    budget = {"id": "daily-pay", "tools": "pay", "amount": "inputs.amount", "max": 100} | budget
    budget = {key: value for key, value in budget.items() if value is not None}
    return json.dumps({"default": "allow", "budgets": [budget], "rules": rules})


async def pays(kernel, *amounts, **inputs):
    return [await kernel.phase("pay", {"amount": amount, **inputs}) == "completed" for amount in amounts]


async def test_a_budget_refuses_what_would_pass_it_and_says_when_more_comes(store_url):
    async with Gated(policy(window="24h"), store_url) as kernel:
        start = kernel.clock()
        assert await pays(kernel, 60) == [True]
        kernel.clock.advance(3600)
        assert await pays(kernel, 60, 30) == [False, True]
        reason = (await kernel.do("pay", {"amount": 20})).reason
        assert "has 10 of 100 left, and this call needs 20" in reason
        assert f"60 more comes at {start.replace(day=start.day + 1):%Y-%m-%d %H:%M:%S}" in reason
        kernel.clock.advance(23 * 3600 - 1)
        assert await pays(kernel, 20) == [False]
        kernel.clock.advance(1)
        assert await pays(kernel, 71, 70, 1) == [False, True, False]


async def test_calls_made_at_once_share_one_budget(store_url):
    async with Gated(policy(), store_url) as kernel:
        phases = []

        async def pay(number):
            phases.append(await kernel.phase("pay", {"amount": 60, "n": number}))

        async with anyio.create_task_group() as group:
            for number in range(3):
                group.start_soon(pay, number)
    assert sorted(phases) == ["completed", "rejected", "rejected"]


@pytest.mark.parametrize(
    ("budget", "amounts", "paid"),
    [
        ({"max": 0.3}, [0.1, 0.2, 1e-20], [True, True, False]),
        ({"max": 0.3, "amount": "inputs.amount * 3"}, [0.1, 0.001], [True, False]),
        ({"max": "19.99"}, ["9.99", "10.00", "0.01", 0], [True, True, False, True]),
        ({"max": 2**70}, [2**70 - 1, 1, 1], [True, True, False]),
        ({"max": 2, "amount": None}, [-5, None, 1], [True, True, False]),
    ],
)
async def test_amounts_add_exactly(budget, amounts, paid):
    assert await pays(Gated(policy(**budget)), *amounts) == paid


@pytest.mark.parametrize("over", ["deny", "ask"])
@pytest.mark.parametrize(
    "amount", [-1, "-0.01", "NaN", "sNaN", "-inf", "1e999999999", "ten", True, None, [1]]
)
async def test_an_amount_that_is_negative_or_no_finite_number_denies(amount, over):
    kernel = Gated(policy(over=over))
    refused = await kernel.do("pay", {"amount": amount})
    assert (refused.phase, refused.decision.rule) == ("rejected", "daily-pay")
    assert await pays(kernel, 100, 1) == [True, False]


async def test_each_value_of_by_has_its_own_share():
    kernel = Gated(policy(by="inputs.to"))
    assert [await pays(kernel, 60, to=to) for to in (7, "7", 7.0, 8)] == [[True], [False], [False], [True]]
    assert "has no 'to'" in (await kernel.do("pay", {"amount": 1})).reason


@pytest.mark.parametrize(
    ("ending", "happened", "is_given_back"),
    [
        (ToolError("Declined"), None, True),
        (RuntimeError("Half way"), None, False),
        (OutcomeUnknown(), None, False),
        (OutcomeUnknown(), True, False),
        (OutcomeUnknown(), False, True),
    ],
)
async def test_a_charge_is_given_back_only_if_surely_nothing_happened(
    store_url, ending, happened, is_given_back
):
    async with Gated(policy(), store_url) as kernel:
        action = await kernel.do("pay", {"amount": 60}, gives=ending)
        if happened is not None:
            await Ledger(kernel.store).settle(action.id, happened=happened, by="ops")
        assert await pays(kernel, 101, 100) == [False, is_given_back]


async def test_a_charge_that_has_left_the_window_is_not_given_back_twice():
    kernel = Gated(policy(window="1h"))
    lost = await kernel.do("pay", {"amount": 60}, gives=OutcomeUnknown())
    kernel.clock.advance(3600)
    assert await pays(kernel, 100) == [True]
    await kernel.settle(lost.id, happened=False, by="ops")
    assert await pays(kernel, 1) == [False]


@pytest.mark.parametrize("stop", [OutcomeUnknown(), ToolSuspended("Not yet")])
async def test_an_action_is_charged_once_however_often_it_is_tried(stop):
    kernel = Gated(policy())
    kernel.tool("pay", idempotent=True)
    for ending in (stop, stop, None, None):
        action = await kernel.do("pay", {"amount": 60}, gives=ending, key="k")
    assert action.phase == "completed" and await pays(kernel, 41, 40) == [False, True]


ASK = {"id": "large", "tools": "pay", "when": "inputs.amount >= 60", "decision": "ask"}


@pytest.mark.parametrize(("over", "phase"), [("deny", "rejected"), ("ask", "pending_approval")])
async def test_an_approval_does_not_cover_a_budget_that_ran_out_while_it_waited(over, phase):
    kernel = Gated(policy(ASK, over=over, window="30d"))
    waiting = await kernel.do("pay", {"amount": 60})
    await kernel.approve(waiting.id, approver_id="ada")
    kernel.clock.advance(3 * 86400)
    assert await pays(kernel, 50) == [True]
    assert (await kernel.advance(waiting.id)).phase == phase
    if over == "ask":
        await kernel.approve(waiting.id, approver_id="ada")
        assert (await kernel.advance(waiting.id)).phase == "completed"
        assert (await kernel.do("pay", {"amount": 1})).decision.budgets[0].spent == 110


async def test_over_ask_takes_the_keys_of_an_ask_rule():
    kernel = Gated(
        policy(over="ask", approvers=["ada", "bo"], expires_in="1h", reason="Over the day's limit")
    )
    asked = await kernel.do("pay", {"amount": 150})
    assert (asked.decision.approvers, asked.decision.expires_in) == (("ada", "bo"), 3600)
    assert asked.reason.startswith("Over the day's limit. Budget 'daily-pay' has 100 of 100 left")
    edited = await kernel.approve(asked.id, approver_id="bo", inputs={"amount": 120})
    assert (await kernel.advance(edited.id)).phase == "completed"


@pytest.mark.parametrize("left", ["budgets.daily-pay.left", "budgets['daily-pay'].left"])
async def test_a_rule_reads_what_is_left(left):
    kernel = Gated(policy({"tools": "*", "when": f"inputs.amount > {left} / 2", "decision": "ask"}))
    assert await pays(kernel, 50, 26, 25) == [True, False, True]
    assert await kernel.phase("quote", {"amount": 12}) == "completed"
    assert await pays(kernel, 12.5) == [True]


async def test_an_amount_can_come_from_memory():
    text = json.loads(policy(amount="memory.order[inputs.id].total"))
    kernel = Gated(json.dumps(text | {"remember": {"order": {"tools": "get", "key": "inputs.id"}}}))
    await kernel.do("get", {"id": "a"}, gives={"total": 60})
    assert [await kernel.phase("pay", {"id": id}) for id in "baa"] == ["rejected", "completed", "rejected"]


async def test_charges_outlast_an_edit_of_the_policy_and_the_deletion_of_a_user():
    kernel = Gated(policy(window="1h"))
    await kernel.do("pay", {"amount": 90}, user_id="ann")
    kernel.clock.advance(7200)
    assert await pays(kernel, 50) == [True]
    await kernel.store.delete_user("ann")
    assert await pays(Gated(policy(window="1d", max=150), kernel.store, kernel.clock), 11, 10) == [
        False,
        True,
    ]


async def test_observe_mode_counts_what_runs_and_stops_nothing():
    kernel = Gated(json.dumps(json.loads(policy()) | {"mode": "observe"}))
    actions = [await kernel.do("pay", {"amount": amount}) for amount in (60, 60, -1)]
    assert [(action.phase, action.decision.observed) for action in actions] == [
        ("completed", verdict) for verdict in ("allow", "deny", "deny")
    ]


def test_eight_processes_that_race_and_are_killed_never_overspend(store_url, tmp_path):
    places = ["never"] * 4 + ["in the claim", "before the effect", "after the effect", "in the outcome"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [
        subprocess.Popen([sys.executable, budget_worker.__file__, store_url, tmp_path, place], **pipes)
        for place in places
    ]
    for racer in racers:
        assert racer.stdout.readline() == "ready\n"
    for racer in reversed(racers):
        print(file=racer.stdin, flush=True)
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers] == [0] * 4 + [-signal.SIGKILL] * 4

    paid = (tmp_path / "effects").read_text().split()
    with Ledger(store_url) as ledger:
        lost = ledger.pending_sync()
        assert len(lost) == 3 and len(paid) == len(set(paid))
        assert len({*paid, *(action.id for action in lost)}) == budget_worker.FITS
        for action in lost:
            ledger.settle_sync(action.id, happened=action.id in paid, by="ops")
    spent = [
        Decimal(share["spent"]) for share in json.loads(command("budgets", "--json", "--store", store_url))
    ]
    assert spent == [len(paid), len(paid) * Decimal("0.7")] and len(paid) == budget_worker.FITS - 1


async def test_an_allow_is_not_trusted_once_its_budget_has_moved():
    kernel = Gated(policy())
    proposed = kernel.propose(tool=kernel.tool("pay"), inputs={"amount": 60}, proposed_by="a", said=["Pay"])
    allowed = await kernel.arbitrate(proposed)
    assert await pays(kernel, 50) == [True]
    with anyio.fail_after(20):
        assert (await kernel.execute(allowed)).phase == "rejected"


@pytest.mark.parametrize("happened", [True, False])
async def test_a_result_that_comes_after_a_settlement_still_counts(store_url, happened):
    text = json.loads(policy({"tools": "use", "when": "!(7 in memory.receipt)", "decision": "deny"}))
    text["remember"] = {"receipt": {"tools": "pay", "key": "result.id"}}
    async with Gated(json.dumps(text), store_url) as kernel:
        call = {"tool": kernel.tool("pay"), "inputs": {"amount": 60}, "proposed_by": "a", "session_id": "s"}
        lost = await kernel.hand_off(kernel.propose(**call, key="k"))
        sql(store_url, "UPDATE handrail_streams SET expires = 0")
        await kernel.settle(lost.id, happened=happened, by="ops")
        late = await kernel.report(lost.id, result={"id": 7})
        assert (await kernel.call(**call, key="k", retry_failed=True)).id == lost.id
        assert await pays(kernel, 41) == [False] and await kernel.phase("use", session_id="s") == "completed"
        if not happened:
            assert late.partial and "so it did happen" in note_for_model(late)
            assert (await ActionKernel(allow, store=kernel.store).call(**call)).repeats == (lost.id,)
    command("audit", "--verify", "--store", store_url)
