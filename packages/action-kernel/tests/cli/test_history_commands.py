"""``explain``, ``replay`` and ``budgets`` with a policy that remembers."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from handrail_action_kernel import OutcomeUnknown, ToolError, run_command
from support.gated import Gated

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


async def test_budgets_shows_what_is_left_and_when_more_comes(gate, kernel):
    assert gate("budgets", "policy.yaml") == "daily: 0 spent, 100 of 100 left\n"
    await refund(kernel, 60.5)
    assert gate("budgets").startswith('daily for "ann": 60.5 spent, 39.5 of 100 left, 60.5 more at 2')
    Path("policy.yaml").write_text(POLICY.replace("max: 100", "max: 200"))
    assert json.loads(gate("budgets", "policy.yaml", "--json"))[0]["left"] == "139.5"
    await kernel.store.delete_user("ann")
    assert "ann" not in gate("budgets")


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
