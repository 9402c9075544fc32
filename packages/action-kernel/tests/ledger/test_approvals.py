"""Waiting for a person: approving, editing, denying, expiring."""

import anyio
import pytest

from handrail_action_kernel import (
    ActionKernel,
    ActionNotFoundError,
    ApprovalError,
    Decision,
    InputError,
    PhaseError,
    Precondition,
)
from support.ledger import Clock, allow, ask, make_pay, types

pytestmark = pytest.mark.anyio


class Desk:
    """A kernel whose gate a test can change, and a second that has only the store."""

    def __init__(self, url):
        self.paid, self.heard, self.clock, self.gate = [], [], Clock(), ask
        self.kernel = ActionKernel(
            lambda action: self.gate(action),
            tools=[make_pay(self.paid)],
            store=url,
            clock=self.clock,
            on_pending=self.heard.append,
        )
        self.office = ActionKernel(None, tools=[], store=url, clock=self.clock)

    async def call(self, amount=900, key="k", tool="pay", **options):
        return await self.kernel.call(tool, {"amount": amount}, proposed_by="agent", key=key, **options)


@pytest.fixture
async def desk(store_url):
    desk = Desk(store_url)
    async with desk.kernel, desk.office:
        yield desk


async def test_an_approval_outlives_its_kernel_and_records_the_approver(desk, store_url):
    action = await desk.call()
    assert await desk.call() == action
    assert await desk.office.pending() == desk.heard == [action] and desk.paid == []
    await desk.office.approve(action.id, approver_id="ops", reason="Checked the order.")
    async with ActionKernel(ask, tools=[make_pay(desk.paid)], store=store_url) as later:
        done = await later.advance(action.id)
    assert (done.phase, done.approver_id, desk.paid) == ("completed", "ops", [(900, "ada")])
    approval = (await desk.office.history(action.id))[2]
    assert (approval.type, approval.by, approval.at) == ("approved", "ops", desk.clock.now)
    assert "Checked the order." in approval.data["reason"] and await desk.office.pending() == []


async def test_an_approval_covers_one_action_of_one_user(desk):
    first, second, others = await desk.call(), await desk.call(key="2"), await desk.call(user_id="bob")
    await desk.office.approve(first.id, approver_id="ops")
    again = [await desk.call(key="2"), await desk.call(user_id="bob"), await desk.call()]
    assert [action.phase for action in again] == ["pending_approval", "pending_approval", "completed"]
    assert await desk.office.pending() == [second, others] and len(desk.paid) == 1


async def test_an_approval_outlives_a_deploy_and_the_gate_sees_the_tool_as_it_is_now(desk):
    def worded(text):
        return {"type": "object", "title": text, "properties": {"amount": {"description": text}}}

    for key in ("reworded", "wider"):
        asked = await desk.call(key=key, tool=make_pay(desk.paid, inputs=worded("Sum")))
        await desk.office.approve(asked.id, approver_id="ops")
    desk.gate = lambda action: Decision.deny() if action.declaration.permissions else ask(action)
    reworded = make_pay(desk.paid, inputs=worded("Total"), description="Pay up.", timeout=30, undo=print)
    assert (await desk.call(key="reworded", tool=reworded)).phase == "completed"
    wider = make_pay(desk.paid, inputs=worded("Sum"), permissions=["secret.sign"])
    assert (await desk.call(key="wider", tool=wider)).phase == "rejected"


@pytest.mark.parametrize(
    "change", [{"version": "2"}, {"effects": ["publication"]}, {"inputs": {"required": ["amount"]}}], ids=str
)
async def test_an_approval_does_not_cover_another_version_effect_or_schema(desk, change):
    await desk.office.approve((await desk.call()).id, approver_id="ops")
    action = await desk.call(tool=make_pay(desk.paid, **change))
    assert action.phase == "rejected" and "declaration of pay has changed" in action.reason and not desk.paid


async def test_after_a_wait_the_gates_deny_wins(desk):
    approved = await desk.office.approve((await desk.call()).id, approver_id="ops")
    desk.gate = lambda action: Decision.deny("Refunds are frozen.")
    action = await desk.kernel.execute(approved)
    assert (action.phase, action.reason, desk.paid) == ("rejected", "Refunds are frozen.", [])


async def test_an_old_allow_is_not_trusted(desk):
    desk.gate = allow
    action = await desk.kernel.arbitrate(
        desk.kernel.propose(tool="pay", inputs={"amount": 1}, proposed_by="a")
    )
    desk.clock.advance(61)
    desk.gate = ask
    assert (await desk.kernel.execute(action)).phase == "pending_approval" and desk.paid == []


async def test_a_denied_action_never_runs(desk):
    action = await desk.office.deny((await desk.call()).id, approver_id="ops", reason="Fraud.")
    with pytest.raises(PhaseError, match="Fraud"):
        await desk.office.approve(action.id, approver_id="ops")
    desk.gate = allow
    assert await desk.call() == action and (action.phase, action.approver_id) == ("rejected", "ops")
    assert desk.paid == []


@pytest.mark.parametrize("approved", [False, True])
async def test_a_request_and_its_approval_expire(desk, approved):
    desk.gate = lambda action: Decision.ask(expires_in=60)
    action = await desk.call()
    desk.clock.advance(59)
    if approved:
        action = await desk.office.approve(action.id, approver_id="ops")
    desk.clock.advance(1)
    if approved:
        assert (await desk.kernel.execute(action)).phase == "expired"
    assert await desk.office.pending() == []
    with pytest.raises(PhaseError, match="expired"):
        await desk.office.approve(action.id, approver_id="ops")
    assert (await desk.call()).phase == "expired" and desk.paid == []
    assert (await types(desk.office, action)).count("expired") == 1


async def test_only_a_named_approver_who_is_not_the_agent_decides(desk):
    desk.gate = lambda action: Decision.ask(approvers=["ops", "agent", "boss"])
    action = await desk.call(agents=["boss", "agent"])
    for name, why in (("agent", "own"), ("boss", "own"), ("eve", "approvers"), (" ", "who"), (None, "who")):
        for inputs in (None, {"amount": 1}):
            with pytest.raises(ApprovalError, match=why):
                await desk.office.approve(action.id, approver_id=name, inputs=inputs)
    with pytest.raises(ApprovalError, match="approvers"):
        await desk.office.deny(action.id, approver_id="eve")
    assert await desk.office.pending() == [action]


async def test_an_approver_whom_the_gate_no_longer_names_does_not_count(desk):
    await desk.office.approve((await desk.call()).id, approver_id="ops")
    desk.gate = lambda action: Decision.ask(approvers=["legal"])
    assert (await desk.call()).phase == "pending_approval" and desk.paid == []


async def test_two_people_deciding_at_once_give_one_decision(desk):
    action, won = await desk.call(), []

    async def decide(step, name, **options):
        try:
            won.append(await step(action.id, approver_id=name, **options))
        except PhaseError as error:
            assert error.action.phase in ("approved", "rejected")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: decide(desk.office.approve, "cy", inputs={"amount": 1}))
        tasks.start_soon(decide, desk.office.approve, "ada")
        tasks.start_soon(decide, desk.kernel.deny, "bob")
    assert len(won) == 1 and len(await types(desk.office, action)) == 3
    assert {found.id for found in await desk.office.actions()} == {action.id, won[0].id}


@pytest.mark.parametrize("has_the_tool", [False, True])
async def test_an_edit_is_a_new_action_that_the_old_key_continues(desk, has_the_tool):
    old, where = await desk.call(), desk.kernel if has_the_tool else desk.office
    with pytest.raises(InputError, match="amount"):
        await where.approve(old.id, approver_id="ops", inputs={"amount": "some"})
    new = await where.approve(old.id, approver_id="ops", inputs={"amount": 90})
    assert new.replaces == old.id and (await where.get(old.id)).replaced_by == new.id and desk.paid == []
    with pytest.raises(PhaseError):
        await desk.kernel.execute(old)
    done = await desk.call()
    assert (done.id, done.phase, done.approver_id) == (new.id, "completed", "ops")
    assert await desk.call() == done and desk.paid == [(90, "ada")]


async def test_an_edit_goes_through_the_gate_again(desk):
    desk.gate = lambda action: Decision.deny("Too much.") if action.inputs["amount"] > 900 else ask(action)
    await desk.office.approve((await desk.call()).id, approver_id="ops", inputs={"amount": 9000})
    assert (await desk.call()).reason == "Too much." and desk.paid == []


async def test_an_edit_gets_the_preconditions_of_its_own_inputs_and_keeps_the_callers():
    checked = []
    pay = make_pay([], preconditions=lambda inputs: [Precondition("funds", inputs["amount"])])
    kernel = ActionKernel(ask, lambda check: checked.append(check) or {"holds": True}, tools=[pay])
    old = await kernel.call("pay", {"amount": 900}, proposed_by="a", contract={"preconditions": ["budget"]})
    await kernel.execute(await kernel.approve(old.id, approver_id="ops", inputs={"amount": 90}))
    assert checked == [Precondition("funds", 90), Precondition("budget")]


async def test_a_cancelled_action_never_runs(desk):
    action = await desk.office.approve((await desk.call()).id, approver_id="ops")
    assert (await desk.office.cancel(action.id, by="ada")).phase == "rejected"
    assert (await desk.call()).reason == "Cancelled by ada." and desk.paid == []


async def test_a_wrong_id_is_named(desk):
    for wrong in ("0" * 24, "", "../x", "a\0b", "é", None, await desk.call()):
        with pytest.raises(ActionNotFoundError, match="has no action"):
            await desk.office.approve(wrong, approver_id="ops")
