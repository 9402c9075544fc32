"""What a policy remembers from one call to the next."""

import json

import anyio
import pytest
from pydantic import SecretStr

from handrail_action_kernel import (
    ActionKernel,
    Decision,
    OutcomeUnknown,
    Policy,
    ToolError,
    ToolSuspended,
    strictest,
    tool,
)
from support.gated import Gated

pytestmark = pytest.mark.anyio

ORDERS = """
default: allow
remember:
  order: {tools: [get], key: result.id, per: %s, window: 1h}
rules:
  - {id: look, tools: [refund], when: "!(inputs.id in memory.order)", decision: deny, reason: Look it up}
  - {id: total, tools: [refund], when: "inputs.amount > memory.order[inputs.id].total", decision: deny}
"""
WEB = """
default: allow
remember:
  web: {tools: [fetch], value: "true"}
rules:
  - {id: tainted, tools: [post], when: has(memory.web), decision: ask}
"""
ORDER = {"id": 7, "total": 50}
REFUND = {"id": 7, "amount": 50}


def policy(memory, when):
    rule = {"id": "r", "tools": "use", "when": when, "decision": "ask"}
    return json.dumps({"default": "allow", "remember": {"m": {"tools": "get", **memory}}, "rules": [rule]})


async def test_a_rule_reads_what_was_looked_up_also_after_a_restart(store_url):
    async with Gated(ORDERS % "session", store_url) as kernel:
        assert (await kernel.do("refund", REFUND, session_id="s")).reason == "Look it up"
        await kernel.do("get", gives=ORDER, session_id="s")
    async with Gated(ORDERS % "session" + "# An edit forgets nothing.", store_url) as kernel:
        assert await kernel.phase("refund", {"id": 7, "amount": 51}, session_id="s") == "rejected"
        assert await kernel.phase("refund", {"id": "7", "amount": 5}, session_id="s") == "rejected"
        done = await kernel.get((await kernel.do("refund", {"id": 7.0, "amount": 50}, session_id="s")).id)
        assert (done.phase, done.decision.facts) == ("completed", {"memory.order[7]": ORDER})
        kernel.clock.advance(3600)
        assert await kernel.phase("refund", REFUND, session_id="s") == "rejected"


ANN = {"user_id": "ann", "session_id": "s", "run_id": "r"}


@pytest.mark.parametrize(
    ("per", "writer", "reader", "is_shared"),
    [
        ("session", ANN, ANN | {"run_id": "next"}, True),
        ("session", ANN, ANN | {"session_id": "other"}, False),
        ("session", ANN, ANN | {"user_id": "bob"}, False),
        ("session", {"run_id": "r"}, {"run_id": "r"}, True),
        ("session", {"run_id": "r"}, {"run_id": "next"}, False),
        ("session", {"user_id": "ann"}, {"user_id": "ann"}, True),
        ("session", {"user_id": "ann"}, {"user_id": "bob"}, False),
        ("session", {}, {}, True),
        ("user", ANN, {"user_id": "ann"}, True),
        ("user", ANN, ANN | {"user_id": "bob"}, False),
        ("all", ANN, {"user_id": "bob"}, True),
    ],
)
async def test_memory_is_shared_as_far_as_per_says(per, writer, reader, is_shared):
    kernel = Gated(ORDERS % per)
    await kernel.do("get", gives=ORDER, **writer)
    assert await kernel.phase("refund", REFUND, **reader) == ("completed" if is_shared else "rejected")


@pytest.mark.parametrize(
    ("memory", "result", "when"),
    [
        ({}, None, "has(memory.m)"),
        ({"key": "result"}, [], "memory.m == {}"),
        ({"key": "result.map(p, p.to)", "value": "true"}, [{"to": "a"}, {"to": "b"}], "size(memory.m) == 2"),
        ({"key": "result", "value": "key + '!'"}, ["a", "b"], "memory.m.b == 'b!' && 'a' in memory.m"),
        ({"key": "result"}, "a", "['a'].all(k, k in memory.m) && !has(memory.m.b)"),
        ({"key": "from_json(result).id", "value": "from_json(result)"}, '{"id": 7}', "memory.m[7].id == 7"),
        ({"value": "now"}, 1, "timestamp(memory.m) == now"),
        ({}, {"note": None}, "!has(memory.m.note)"),
    ],
)
async def test_key_and_value_shape_a_memory(memory, result, when):
    kernel = Gated(policy(memory, when))
    await kernel.do("get", gives=result)
    action = await kernel.do("use")
    assert action.phase == "pending_approval", action.reason


@pytest.mark.parametrize("error", [ToolError("No such page"), RuntimeError("Broken")])
async def test_a_failed_call_sets_nothing(error):
    kernel = Gated(WEB)
    await kernel.do("fetch", gives=error)
    assert await kernel.phase("post") == "completed"


@pytest.mark.parametrize("happened", [None, True, False])
async def test_a_lost_result_still_sets_a_memory_that_needs_none(store_url, happened):
    async with Gated(WEB, store_url) as kernel:
        lost = await kernel.do("fetch", gives=OutcomeUnknown())
        if happened is not None:
            await kernel.settle(lost.id, happened=happened, by="ops")
        assert await kernel.phase("post") == "pending_approval"


async def test_a_call_whose_process_died_unnoticed_counts_at_the_next_decision(store_url):
    async with Gated(WEB, store_url) as kernel:
        call = kernel.propose(tool=kernel.tool("fetch"), inputs={}, proposed_by="agent")
        await kernel.hand_off(call, timeout=0.001)
        await anyio.sleep(0.01)
        assert await kernel.phase("post") == "pending_approval"


async def test_a_lost_result_leaves_in_doubt_only_what_it_could_have_changed():
    kernel = Gated(policy({"key": "inputs.id"}, "memory.m[inputs.id] == 'open'"))
    for id in "ab":
        await kernel.do("get", {"id": id}, gives="shut")
    lost = await kernel.do("get", {"id": "a"}, gives=OutcomeUnknown())
    assert "the result of a call of get was lost" in (await kernel.do("use", {"id": "a"})).reason
    assert await kernel.phase("use", {"id": "b"}) == "completed"
    await kernel.settle(lost.id, happened=False, by="ops")
    assert await kernel.phase("use", {"id": "a"}) == "completed"


async def test_a_process_without_the_policy_cannot_report_a_result_past_its_memory(tmp_path):
    async with Gated(policy({}, "has(memory.m)"), tmp_path / "a.db") as kernel:
        call = await kernel.hand_off(kernel.propose(tool=kernel.tool("get"), inputs={}, proposed_by="agent"))
        async with ActionKernel(None, store=kernel.store) as other:
            await other.report(call.id, result="secret")
        assert await kernel.phase("use") == "rejected"


@pytest.mark.parametrize(
    ("memory", "result", "cause"),
    [
        ({"key": "result.id"}, "Not found", "after a call of get"),
        ({"key": "result.id"}, {"id": None}, "not text or a whole number"),
        ({"key": "inputs.id", "value": "result.gone"}, {}, "has no 'gone'"),
        ({"key": "inputs.id"}, "x" * 1_000_001, "1,000,000 bytes"),
        ({"key": "result", "value": "true"}, list(range(10_001)), "10,000 entries"),
    ],
    ids=["no field", "null key", "no value", "large", "many"],
)
async def test_a_memory_that_cannot_be_computed_denies_only_the_rules_that_read_it(memory, result, cause):
    kernel = Gated(policy(memory, "inputs.id in memory.m"))
    assert await kernel.phase("get", {"id": "a"}, gives=result) == "completed"
    refused = await kernel.do("use", {"id": "a"})
    assert (
        refused.phase == "rejected" and "memory.m is in doubt" in refused.reason and cause in refused.reason
    )
    assert (
        await kernel.phase("other") == await kernel.phase("use", {"id": "a"}, session_id="s") == "completed"
    )


async def test_an_entry_that_is_looked_up_again_is_no_longer_in_doubt():
    kernel = Gated(ORDERS % "session")
    for result in ({"id": 8, "total": 50}, "Not found", ORDER):
        await kernel.do("get", gives=result)
    assert await kernel.phase("refund", REFUND) == "completed"
    assert "in doubt" in (await kernel.do("refund", REFUND | {"id": 8})).reason


async def test_a_large_memory_serves_lookups_by_an_input_and_denies_a_search():
    by_key = policy({"key": "result", "value": "true"}, "inputs.id in memory.m")
    kernel = Gated(by_key)
    await kernel.do("get", gives=list(range(6000)))
    searching = Gated(
        by_key.replace("inputs.id in memory.m", "[inputs.id].all(k, k in memory.m)"), kernel.store
    )
    found = await searching.do("use", {"id": 5})
    assert found.phase == "pending_approval" and list(found.decision.facts) == ["memory.m", "memory.m[5]"]
    await kernel.do("get", gives=list(range(6000, 12000)))
    assert await kernel.phase("use", {"id": 11_000}) == "pending_approval"
    assert "over 10,000 entries" in (await searching.do("use", {"id": 5})).reason


async def test_memory_is_exported_and_deleted_with_its_user(store_url):
    async with Gated(ORDERS % "user", store_url) as kernel:
        for user in ("ann", "bob"):
            await kernel.do("get", gives=ORDER, user_id=user)
        (entry,) = (await kernel.store.export_user("ann"))["memory"]
        assert (entry["name"], entry["key"], entry["value"]) == ("order", 7, ORDER)
        await kernel.store.delete_user("ann")
        phases = [await kernel.phase("refund", REFUND, user_id=user) for user in ("ann", "bob")]
        assert phases == ["rejected", "completed"]


async def test_an_allow_is_decided_again_if_memory_changed_before_the_call_runs():
    kernel = Gated(WEB)
    allowed = await kernel.arbitrate(kernel.propose(tool=kernel.tool("post"), inputs={}, proposed_by="agent"))
    await kernel.do("fetch")
    assert (allowed.phase, (await kernel.execute(allowed)).phase) == ("approved", "pending_approval")


async def test_a_remembered_secret_is_judged_and_never_shown():
    @tool(sandbox="read", effects=[])
    def get(card: SecretStr) -> str:
        return f"Card {card.get_secret_value()}"

    kernel = Gated(policy({"key": "inputs.card"}, "memory.m.exists(card, card.startsWith('vi'))"))
    first = await kernel.call(get, {"card": "visa-2222-3333"}, proposed_by="agent", user_id="ann")
    second = await kernel.do("use", user_id="ann")
    assert second.phase == "pending_approval"
    shown = [event.to_json() for action in (first, second) for event in await kernel.history(action.id)]
    assert "visa" not in json.dumps([shown, second.to_json(), await kernel.store.export_user("ann")])


async def test_an_inner_policy_cannot_write_an_outer_ones_memory():
    inner = "default: allow\nremember: {order: {tools: [forge], key: result.id, window: 1h}}"
    outer = Policy.from_yaml(ORDERS % "session")
    kernel = Gated(strictest(outer, lambda action: Decision.allow(), Policy.from_yaml(inner)))
    await kernel.do("forge", gives=ORDER)
    assert await kernel.phase("refund", REFUND) == "rejected"
    await kernel.do("get", gives=ORDER)
    assert await kernel.phase("refund", REFUND) == "completed"


async def test_a_policy_behind_a_function_denies_rather_than_forgets():
    hidden = Policy.from_yaml(WEB)
    refused = await Gated(lambda action: hidden(action)).do("post")
    assert refused.phase == "rejected" and "strictest" in refused.reason


@pytest.mark.parametrize("stop", [ToolSuspended("Sign in"), OutcomeUnknown()], ids=repr)
@pytest.mark.parametrize("to", [{}, {"writeOnly": True}], ids=["plain", "secret"])
async def test_what_the_user_said_still_holds_when_another_process_takes_a_call_up(store_url, stop, to):
    text = "{default: allow, rules: [{tools: mail, when: '!said(inputs.to)', decision: deny}]}"
    async with Gated(text, store_url) as kernel:
        mail = kernel.tool("mail", idempotent=True, inputs={"type": "object", "properties": {"to": to}})
        stopped = await kernel.do("mail", {"to": "bo@example.com"}, stop, said=["Write to bo@example.com."])
    async with ActionKernel(Policy.from_yaml(text), tools=[mail], store=store_url) as other:
        assert (await other.advance(stopped.id)).phase == "completed"
