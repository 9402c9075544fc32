"""Groups, quorums, self-approval and one yes for a session."""

import json

import pytest

from handrail_action_kernel import ApprovalError, Decision, Ledger, OutcomeUnknown, Policy, strictest
from support.gated import Gated

pytestmark = pytest.mark.anyio


def policy(*more, **terms):
    rule = {"id": "wires", "tools": "wire", "decision": "ask"} | terms
    return json.dumps(
        {"default": "allow", "groups": {"finance": ["ada", "bo", "cy"]}, "rules": [rule, *more]}
    )


async def sign(kernel, action, *people, **options):
    for person in people:
        action = await kernel.approve(action.id, approver_id=person, **options)
    return action


async def test_a_quorum_counts_different_people(store_url):
    async with Gated(policy(quorum=2), store_url) as kernel:
        action = await sign(Ledger(kernel.store), await kernel.do("wire"), "ada", "ada", " ADA")
        assert (await kernel.advance(action.id)).phase == "pending_approval"
        assert (await kernel.approval(action)).signed == ("ada",)
        await sign(kernel, action, "bo")
        done = await kernel.advance(action.id)
        assert (done.phase, [person for person, _ in done.signatures]) == ("completed", ["ada", "bo"])


@pytest.mark.parametrize("objector", ["ada", "bo"])
async def test_any_no_ends_it(objector):
    kernel = Gated(policy(quorum=2))
    action = await sign(kernel, await kernel.do("wire"), "ada")
    await kernel.deny(action.id, approver_id=objector)
    assert (await kernel.advance(action.id)).phase == "rejected"


@pytest.mark.parametrize("has_gate", [True, False])
async def test_an_edit_starts_the_count_again(has_gate):
    kernel = Gated(policy(quorum=2))
    action = await sign(kernel, await kernel.do("wire", {"amount": 9}), "ada")
    await sign(kernel if has_gate else Ledger(kernel.store), action, "bo", inputs={"amount": 900})
    edited = await sign(kernel, await kernel.advance(action.id), "bo")
    assert (edited.phase, (await kernel.approval(edited)).signed) == ("pending_approval", ("bo",))
    await sign(kernel, edited, "ada")
    assert (await kernel.advance(action.id)).phase == "completed"


async def test_a_yes_is_counted_under_the_policy_that_holds_when_the_call_runs():
    kernel = Gated(policy())
    action = await sign(kernel, await kernel.do("wire", key="k"), "ada")
    stricter = Gated(policy(quorum=2), kernel.store)
    assert await stricter.phase("wire", key="k") == "pending_approval"
    await sign(kernel, action, "bo")
    assert await stricter.phase("wire", key="k") == "completed"


@pytest.mark.parametrize(
    ("group", "person", "groups", "may"),
    [
        ("finance", "ada", [], True),
        ("finance", "eve", ["finance"], False),
        ("legal", "eve", ["legal"], True),
        ("legal", "eve", ["sales"], False),
        ("legal", "legal", [], False),
        ("legal", "group:legal", [], False),
    ],
)
async def test_a_group_is_the_policys_or_else_the_hosts(group, person, groups, may):
    kernel = Gated(policy(approvers=[f"group:{group}"]))
    action = await kernel.do("wire")
    assert (kernel.why_not(action, person, groups) is None) == may
    if may:
        await sign(kernel, action, person, groups=groups)
        assert (await kernel.advance(action.id)).phase == "completed"
    else:
        with pytest.raises(ApprovalError, match="may not decide"):
            await sign(kernel, action, person, groups=groups)


async def test_a_signer_must_satisfy_every_rule_and_gate_that_asks():
    second = lambda action: Decision.ask(approvers=["group:legal"], quorum=2)  # noqa: E731
    kernel = Gated(strictest(Policy.from_yaml(policy(approvers=["group:finance"])), second))
    action = await kernel.do("wire")
    assert kernel.why_not(action, "ada") and kernel.why_not(action, "eve", ["legal"])
    assert (await sign(kernel, action, "ada", groups=["legal"])).phase == "pending_approval"
    assert (await sign(kernel, action, "bo", groups=["legal"])).phase == "approved"


async def test_asks_that_too_few_could_answer_deny():
    other = {"tools": "wire", "decision": "ask", "approvers": ["ada", "eve"]}
    refused = await Gated(policy(other, approvers=["group:finance"], quorum=2)).do("wire")
    assert refused.phase == "rejected" and "fewer than 2 approvers" in refused.reason


async def test_self_approval_false_keeps_the_calls_own_user_out():
    kernel = Gated(policy(self_approval=False))
    action = await kernel.do("wire", user_id="ada")
    for person, options in (("ada", {}), ("Ada ", {}), ("ada", {"inputs": {"amount": 1}})):
        with pytest.raises(ApprovalError, match="was made for"):
            await sign(kernel, action, person, **options)
    assert (await sign(kernel, action, "bo")).phase == "approved"
    lenient = Gated(policy())
    assert (await sign(lenient, await lenient.do("wire", user_id="ada"), "ada")).phase == "approved"


async def test_one_yes_covers_its_rule_for_the_session_and_each_call_is_recorded(store_url):
    large = {"id": "large", "tools": "wire", "when": "inputs.amount > 100", "decision": "ask"}
    async with Gated(policy(large, once_per="session", quorum=2), store_url) as kernel:
        caller = {"user_id": "ann", "session_id": "s"}
        first = await sign(kernel, await kernel.do("wire", {"amount": 1}, **caller), "ada")
        assert await kernel.phase("wire", {"amount": 2}, **caller) == "pending_approval"
        await sign(Ledger(kernel.store), first, "bo")
        covered = await kernel.get((await kernel.do("wire", {"amount": 3}, **caller)).id)
        assert covered.phase == "completed" and "ada and bo approved 'wires'" in covered.decision.reason
        for inputs, other in (
            ({"amount": 101}, {}),
            ({"amount": 4}, {"session_id": "t"}),
            ({"amount": 4}, {"user_id": "bob"}),
        ):
            assert await kernel.phase("wire", inputs, **caller | other) == "pending_approval"


@pytest.mark.parametrize(
    ("caller", "answer"), [({"session_id": "s"}, "deny"), ({"user_id": "ann"}, "approve")]
)
async def test_nothing_is_covered_by_a_no_or_without_a_session(caller, answer):
    kernel = Gated(policy(once_per="session"))
    await getattr(kernel, answer)((await kernel.do("wire", **caller)).id, approver_id="ada")
    assert await kernel.phase("wire", **caller) == "pending_approval"


async def test_one_yes_does_not_cover_a_repeat_of_a_call_that_may_have_happened():
    kernel = Gated(policy(once_per="session"))
    first = await sign(kernel, await kernel.do("wire", session_id="s"), "ada")
    await kernel.advance(first.id, deps=OutcomeUnknown())
    again = await kernel.do("wire", session_id="s")
    assert (again.phase, again.repeats) == ("pending_approval", (first.id,))


CARD = """
remember: {order: {tools: [get], key: inputs.id}}
budgets: [{id: daily, tools: [wire], amount: inputs.amount, max: 500}]
rules:
  - {tools: "*", decision: allow}
  - {id: large, tools: [wire], when: inputs.amount > 100, decision: ask, quorum: 2}
  - {tools: [wire], when: "inputs.amount > memory.order[inputs.id].total", decision: deny, reason: Too much}
"""


async def waiting_wire():
    kernel = Gated(CARD)
    schema = {"type": "object", "properties": {"id": {"type": "string"}, "amount": {"type": "number"}}}
    kernel.tool("wire", inputs=schema)
    await kernel.do("get", {"id": "a"}, gives={"total": 900})
    return kernel, await kernel.do("wire", {"id": "a", "amount": 200})


async def test_an_approver_sees_what_the_rules_read_and_the_budget_as_it_is_now():
    kernel, action = await waiting_wire()
    await kernel.do("wire", {"id": "a", "amount": 80})
    card = await Ledger(kernel.store).approval(await sign(kernel, action, "ada"))
    assert (card.signed, card.quorum, card.asks[0].when) == (("ada",), 2, "inputs.amount > 100")
    assert card.read == {"inputs.amount": 200, 'memory.order["a"]': {"total": 900}}
    assert [(budget.id, budget.amount, budget.left) for budget in card.budgets] == [("daily", 200, 420)]


@pytest.mark.parametrize("has_gate", [True, False])
@pytest.mark.parametrize(
    ("amount", "cause"),
    [(150, None), (200, None), ("250,00", "amount"), (3499, "Too much"), (600, "500 left")],
)
async def test_an_edit_can_be_tried_and_nothing_is_recorded(has_gate, amount, cause):
    kernel, action = await waiting_wire()
    before = await kernel.actions()
    ledger = kernel if has_gate else Ledger(kernel.store)
    problem = await ledger.check_edit(action.id, inputs={"id": "a", "amount": amount}, approver_id="ada")
    assert problem is None if cause is None else cause in problem
    assert await kernel.actions() == before
