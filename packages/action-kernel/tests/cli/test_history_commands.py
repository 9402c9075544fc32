"""``explain``, ``replay`` and ``budgets`` with a policy that remembers."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from handrail_action_kernel import OutcomeUnknown, ToolError, ToolSuspended, run_command
from support.gated import Gated
from support.ledger import sql

pytestmark = pytest.mark.anyio

POLICY = """\
default: allow
remember: {order: {tools: [get], key: inputs.id}}
budgets: [{id: daily, tools: [refund], amount: inputs.amount, by: user_id, window: 1d, max: 100}]
rules:
  - {id: look, tools: [refund], when: "!(inputs.id in memory.order)", decision: deny}
  - {id: stranger, tools: [mail], when: "!said(inputs.to)", decision: ask, once_per: session}
"""
ANN = {"user_id": "ann", "session_id": "s"}


@pytest.fixture
def gate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDRAIL_STORE", "ledger.db")
    Path("policy.yaml").write_text(POLICY)
    return lambda *argv: (run_command(argv), "".join(capsys.readouterr()))[1]


@pytest.fixture
async def kernel(gate):
    async with Gated(POLICY, "ledger.db") as kernel:
        kernel.clock.now = datetime.now(UTC)
        await kernel.do("get", {"id": 1}, gives={"total": 70}, **ANN)
        yield kernel


async def refund(kernel, amount, gives=None, id=1):
    return await kernel.do("refund", {"id": id, "amount": amount}, gives, **ANN)


def changes(gate, policy, *options):
    Path("new.yaml").write_text(policy)
    found = map(json.loads, gate("replay", "new.yaml", "--json", *options).splitlines())
    return {change["id"]: change["new"]["verdict"] for change in found}


async def test_explain_shows_the_digest_and_the_facts_as_they_were(gate, kernel):
    await refund(kernel, 60)
    refused = await refund(kernel, 50)
    await kernel.do("get", {"id": 1}, gives={"total": 5}, **ANN)
    await refund(kernel, 40)
    Path("policy.yaml").write_text(POLICY.replace("max: 100", "max: 110"))
    for printed, verdict in (
        (gate("explain", "--action", refused.id), "deny, by rule daily"),
        (gate("explain", "policy.yaml", "--action", refused.id), "allow"),
    ):
        assert printed.startswith(f"refund: {verdict}") and refused.decision.policies[0] in printed
        assert 'Read memory.order[1]: {"total": 70}' in printed and "60 spent, 40 of 100 left" in printed


async def test_explain_judges_an_imagined_call_on_the_stores_memory(gate, kernel):
    call = ("explain", "policy.yaml", "refund", '{"id": 1, "amount": 5}', "--user", "ann")
    assert gate(*call, "--session", "s").startswith("refund: allow")
    assert 'Read memory.order[1]: "(not set)"' in gate(*call)
    assert gate("explain", "policy.yaml", "mail", '{"to": "bo"}', "--said", "To bo").startswith("mail: allow")


async def test_replay_under_the_same_policy_changes_nothing(gate, kernel):
    await refund(kernel, 5, id=2)
    await refund(kernel, 90, ToolError("Declined"))
    lost = await refund(kernel, 80, OutcomeUnknown())
    await refund(kernel, 70)
    await kernel.settle(lost.id, happened=False, by="ops")
    await refund(kernel, 60)
    kernel.clock.advance(86400)
    await refund(kernel, 100)
    await kernel.do("mail", {"to": "bo"}, said=["To bo"], **ANN)
    asked = await kernel.do("mail", {"to": "cy"}, **ANN)
    await kernel.do("mail", {"to": "di"}, **ANN)
    await kernel.approve(asked.id, approver_id="ops")
    await kernel.do("mail", {"to": "ed"}, **ANN)
    await kernel.advance(asked.id)
    assert gate("replay", "policy.yaml") == "0 of 11 decisions would change.\n"


async def test_replay_rebuilds_budgets_and_memory_in_order(gate, kernel):
    first, second, third, last = [await refund(kernel, amount) for amount in (60, 60, 50, 30)]
    assert changes(gate, POLICY.replace("max: 100", "max: 130")) == {second.id: "allow", last.id: "deny"}
    assert changes(gate, POLICY.replace("max: 100", "max: 55"), "--tool", "refund") == {
        first.id: "deny",
        third.id: "allow",
        last.id: "deny",
    }
    no_lookups = POLICY + "  - {tools: [get], decision: deny}"
    assert changes(gate, no_lookups, "--tool", "refund") == {first.id: "deny", last.id: "deny"}


async def assert_record_holds(gate, kernel):
    """Neither ``replay`` nor ``explain`` finds a difference under the policy that decided."""
    assert changes(gate, POLICY) == {}
    for action in await kernel.actions():
        printed = gate("explain", "--action", action.id, "--json")
        report = json.loads(printed)
        assert report["decision"]["verdict"] == report["recorded"]["verdict"] and "hunter22" not in printed


@pytest.mark.parametrize("edit", [None, {"to": "di"}])
async def test_the_record_holds_after_a_yes_for_the_session(gate, kernel, edit):
    asked = await kernel.do("mail", {"to": "bo"}, **ANN)
    await kernel.do("mail", {"to": "cy"}, **ANN)
    await kernel.approve(asked.id, approver_id="ops", inputs=edit)
    await kernel.advance(asked.id)
    assert await kernel.phase("mail", {"to": "ed"}, **ANN) == "completed"
    await assert_record_holds(gate, kernel)


async def test_the_record_holds_when_the_user_says_it_only_later(gate, kernel):
    asked = await kernel.do("mail", {"to": "bo"}, said=["Hello"], key="k", **ANN)
    await kernel.approve(asked.id, approver_id="ops")
    await kernel.do("mail", {"to": "bo"}, said=["Hello", "To bo"], key="k", **ANN)
    await assert_record_holds(gate, kernel)


async def test_the_record_holds_for_a_secret_that_was_said_or_remembered(gate, kernel):
    secret = {"type": "object", "properties": {"to": {"writeOnly": True}, "id": {"writeOnly": True}}}
    kernel.tools.clear()
    for name in ("get", "refund", "mail"):
        kernel.tool(name, inputs=secret)
    await kernel.do("get", {"id": "hunter22"}, **ANN)
    assert (await refund(kernel, 5, id="hunter22")).phase == "completed"
    assert await kernel.phase("mail", {"to": "hunter22"}, said=["To hunter22"], **ANN) == "completed"
    await assert_record_holds(gate, kernel)


@pytest.mark.parametrize("first", [OutcomeUnknown(), ToolSuspended("Later")])
async def test_the_record_holds_for_a_second_try_that_has_paid(gate, kernel, first):
    kernel.tool("refund", idempotent=True)
    for gives in (first, "done"):
        action = await kernel.do("refund", {"id": 1, "amount": 60}, gives, key="k", **ANN)
    assert action.phase == "completed"
    await assert_record_holds(gate, kernel)


@pytest.mark.parametrize("happened", [True, False])
async def test_the_record_holds_around_a_result_that_comes_after_a_settlement(gate, kernel, happened):
    lost = [
        await kernel.hand_off(kernel.propose(tool=kernel.tool(name), inputs=inputs, proposed_by="a", **ANN))
        for name, inputs in (("get", {"id": 2}), ("refund", {"id": 1, "amount": 50}))
    ]
    sql("sqlite:///ledger.db", "UPDATE handrail_streams SET expires = 0")
    for action in lost:
        await kernel.settle(action.id, happened=happened, by="ops")
    await refund(kernel, 90, ToolError("Declined"))
    for action in lost:
        await kernel.report(action.id, result={})
    assert [(await refund(kernel, amount, id=2)).phase for amount in (51, 50)] == ["rejected", "completed"]
    await assert_record_holds(gate, kernel)


async def test_replay_holds_calls_that_were_allowed_together_to_a_new_budget(gate):
    async with Gated("default: allow", "ledger.db") as kernel:
        call = {"tool": kernel.tool("pay"), "inputs": {}, "proposed_by": "agent"}
        allowed = [await kernel.arbitrate(kernel.propose(**call)) for _ in range(2)]
        for action in allowed:
            await kernel.execute(action)
    budget = "default: allow\nbudgets: [{id: one, tools: pay, max: 1}]"
    assert changes(gate, budget) == {allowed[1].id: "deny"}


async def test_budgets_shows_what_is_left_and_when_more_comes(gate, kernel):
    assert gate("budgets", "policy.yaml") == "daily: 0 spent, 100 of 100 left\n"
    await refund(kernel, 60.5)
    assert gate("budgets").startswith('daily for "ann": 60.5 spent, 39.5 of 100 left, 60.5 more at 2')
    Path("policy.yaml").write_text(POLICY.replace("max: 100", "max: 200"))
    assert json.loads(gate("budgets", "policy.yaml", "--json"))[0]["left"] == "139.5"
    await kernel.store.delete_user("ann")
    assert "ann" not in gate("budgets")


async def test_a_damaged_share_hides_no_other(gate, kernel):
    await refund(kernel, 60.5)
    sql(
        kernel.store.url,
        "INSERT INTO handrail_buckets (budget, bucket, spent, since, label) "
        "VALUES ('daily', 'b', '1', '', '[')",
    )
    assert 'daily for "ann": 60.5 spent' in gate("budgets")


@pytest.mark.parametrize(
    "listed",
    [
        {"tools": [{"name": "mail", "inputSchema": {"properties": {"too": {}}}}]},
        [{"type": "function", "function": {"name": "mail", "parameters": {"properties": {"too": {}}}}}],
        [{"name": "mail", "input_schema": {"properties": {"too": {}}}}, "get"],
    ],
)
def test_check_takes_a_tool_list_as_providers_write_it(gate, listed):
    Path("tools.json").write_text(json.dumps(listed), encoding="utf-8-sig")
    printed = gate("check", "policy.yaml", "--tools", "tools.json")
    assert "mail has no 'to'. Did you mean 'too'?" in printed and "names 'refund'" in printed


async def test_approve_takes_groups_and_says_that_more_must_sign(gate):
    async with Gated(
        "rules: [{tools: t, decision: ask, approvers: 'group:legal', quorum: 2}]", "ledger.db"
    ) as kernel:
        action = await kernel.do("t")
    assert "may not decide" in gate("approve", action.id, "--by", "ada")
    assert "still waits" in gate("approve", action.id, "--by", "ada", "--group", "legal")
    assert "Approved by ada and bo" in gate("approve", action.id, "--by", "bo", "--group", "legal")
