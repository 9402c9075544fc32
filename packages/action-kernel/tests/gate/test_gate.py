"""Whatever goes wrong with a gate or a checker, the answer is no."""

import asyncio
import sys
import threading

import anyio
import pytest

from handrail_action_kernel import ActionKernel, Decision, DeclarationError, Tool, strictest
from support.ledger import Clock, allow, ask, make_pay, types

pytestmark = pytest.mark.anyio


async def run(gate, checker=None, *, gate_timeout=60, **declaration):
    paid = []
    kernel = ActionKernel(gate, checker, tools=[make_pay(paid, **declaration)], gate_timeout=gate_timeout)
    action = await kernel.call("pay", {"amount": 1}, proposed_by="a")
    assert action == await kernel.get(action.id) and len(paid) == (action.phase == "completed")
    return action


@pytest.mark.parametrize(
    "answer", [True, None, "allow", 1, {}, {"approved": "yes"}, {"approved": 1}, Decision]
)
async def test_an_answer_that_is_no_decision_denies(answer):
    action = await run(lambda action: answer)
    assert action.phase == "rejected" and "not a Decision" in action.reason


@pytest.mark.parametrize("fail", [lambda _: 1 / 0, lambda _: sys.exit(0), lambda _: next(iter(()))])
async def test_a_gate_or_checker_that_raises_denies(fail):
    assert "The gate failed with" in (await run(fail)).reason
    assert "The checker failed with" in (await run(allow, fail, preconditions=["open"])).reason


async def test_a_gate_or_checker_that_hangs_denies():
    over = threading.Event()

    async def sleeps(_):
        await anyio.sleep_forever()

    def at_once(action):
        return Decision.allow()

    try:
        for hangs in (sleeps, lambda _: over.wait()):
            assert "timed out" in (await run(hangs, gate_timeout=0.05)).reason
            assert "timed out" in (await run(at_once, hangs, gate_timeout=0.05, preconditions=["x"])).reason
    finally:
        over.set()


@pytest.mark.parametrize("checker", [None, lambda _: True, lambda _: {"holds": "yes"}])
async def test_a_precondition_that_cannot_be_checked_denies(checker):
    assert "cannot be checked" in (await run(allow, checker, preconditions=["open"])).reason


async def test_a_gate_that_changes_the_inputs_denies():
    def meddles(action):
        action.inputs["amount"] = 900
        return Decision.allow()

    action = await run(meddles)
    assert (action.phase, action.inputs["amount"]) == ("rejected", 1)


async def test_the_gate_sees_the_values_that_the_tool_gets():
    seen, paid = [], []
    kernel = ActionKernel(lambda a: seen.append(a.inputs) or Decision.allow(), tools=[make_pay(paid)])
    await kernel.call("pay", {"amount": "900"}, proposed_by="a")
    assert (seen, paid) == ([{"amount": 900, "to": "ada"}], [(900, "ada")])


async def test_trust_levels_four_and_five_override_every_gate():
    assert (await run(allow, required_trust_level=4)).phase == "pending_approval"
    assert (await run(lambda _: Decision.deny(), required_trust_level=4)).phase == "rejected"
    assert (await run(allow, required_trust_level=5)).phase == "rejected"
    assert (await run(ask, required_trust_level=5)).phase == "rejected"


async def test_a_kernel_without_a_gate_allows_nothing():
    assert "no gate" in (await run(None)).reason


async def test_the_strictest_of_several_gates_holds():
    def asks(*approvers, expires_in=None):
        return lambda action: Decision.ask(approvers=approvers, expires_in=expires_in)

    assert (await run(strictest(allow, allow))).phase == "completed"
    assert (await run(strictest(allow, ask, lambda _: {"approved": False}))).phase == "rejected"
    assert (await run(strictest(asks("ops"), asks("legal")))).phase == "rejected"
    action = await run(strictest(allow, asks("ops", "legal", expires_in=900), asks("ops", expires_in=600)))
    assert (action.decision.approvers, action.decision.expires_in) == (("ops",), 600)


async def test_a_failing_listener_changes_no_phase(caplog):
    def fail(_):
        raise RuntimeError("The queue is down.")

    kernel = ActionKernel(ask, None, fail, tools=[make_pay([])], on_pending=fail)
    action = await kernel.call("pay", {"amount": 1}, proposed_by="a")
    action = await kernel.execute(await kernel.approve(action.id, approver_id="ops"))
    assert (await types(kernel, action))[-1] == "completed" and caplog.text.count("The queue is down.") == 2


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"policy_gate": "policy.yaml"}, "Policy.from_file"),
        ({"gate_timeout": None}, "gate_timeout"),
        ({"gate_timeout": 0}, "gate_timeout"),
        ({"precondition_checker": [make_pay([])]}, "precondition_checker"),
        ({"observation_sink": "sqlite:///ledger.db"}, "observation_sink"),
        ({"tools": make_pay([])}, "tools is a list"),
    ],
)
def test_a_kernel_that_is_set_up_wrongly_says_how(options, named):
    with pytest.raises(DeclarationError, match=named):
        ActionKernel(**{"policy_gate": allow, **options})


def test_a_gate_that_awaits_a_cancelled_future_denies_but_a_cancelled_caller_stops():
    async def broken(action):
        answer = asyncio.Future()
        answer.cancel()
        await answer

    async def cancelled(action):
        asyncio.current_task().cancel()
        await asyncio.Future()

    def call(gate):
        return asyncio.run(ActionKernel(gate).call(Tool.from_function(lambda: 1), {}, proposed_by="agent"))

    assert call(broken).phase == "rejected"
    with pytest.raises(asyncio.CancelledError):
        call(cancelled)


async def test_a_gate_object_decides_from_the_facts():
    class OnlyWhatWasSaid:
        files = ()

        def decide(self, action, facts):
            return Decision("allow" if action.inputs["to"] in facts.said else "deny", str(facts.now.year))

    kernel = ActionKernel(strictest(allow, OnlyWhatWasSaid()), tools=[make_pay([])], clock=Clock())
    for to, phase in (("ada", "completed"), ("eve", "rejected")):
        action = await kernel.call("pay", {"amount": 1, "to": to}, proposed_by="a", said=["ada"])
        assert action.phase == phase
    assert action.reason == "2026"


async def test_every_checker_must_agree_and_every_listener_hears():
    def says(holds):
        return lambda precondition: {"holds": holds}

    assert (await run(allow, [says(True), says(False)], preconditions=["open"])).phase == "rejected"
    heard = []
    kernel = ActionKernel(allow, None, [lambda observation: 1 / 0, heard.append])
    assert [(await kernel.call(make_pay([]), {"amount": 1}, proposed_by="a")).observation] == heard
