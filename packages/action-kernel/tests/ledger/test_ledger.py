"""The ledger alone: following edits, waiting for others' decisions, and outlasting a damaged action."""

import asyncio

import pytest

from handrail_action_kernel import (
    ActionKernel,
    ActionNotFoundError,
    Decision,
    Ledger,
    Request,
    Runtime,
    StoreError,
    action_id,
)
from support.ledger import Clock, allow, make_pay, sql

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def kernel(store_url, clock):
    def gate(action):
        return Decision.ask(expires_in=100 * action.inputs["amount"])

    async with ActionKernel(gate, tools=[make_pay([])], store=store_url, clock=clock) as kernel:
        yield kernel


@pytest.fixture
async def ledger(store_url, clock):
    async with Ledger(store_url, clock=clock) as ledger:
        yield ledger


async def pay(kernel, amount):
    return await kernel.call("pay", {"amount": amount}, proposed_by="agent")


async def test_a_wait_ends_with_the_first_decision_made_elsewhere_and_follows_an_edit(kernel, ledger):
    first, second = await pay(kernel, 1), await pay(kernel, 2)
    assert await kernel.wait(first.id, second.id, timeout=0.02) == first
    waiting = asyncio.create_task(kernel.wait(first.id, second.id, every=0.005))
    edit = await ledger.approve(second.id, approver_id="ops", inputs={"amount": 3})
    assert await waiting == edit == await ledger.latest(second.id)
    assert [action.id for action in await ledger.versions(second.id)] == [second.id, edit.id]
    assert await ledger.latest("missing") is None
    with pytest.raises(ActionNotFoundError):
        await ledger.wait("missing")


async def test_a_watcher_hears_once_of_each_ask_decision_and_expiry(kernel, ledger, clock):
    async def look():
        changes = await anext(watcher)
        return changes.waiting, [a.id for a in changes.asked], {a.id: a.phase for a in changes.decided}

    watcher, brief, denied = ledger.watch(every=0), await pay(kernel, 1), await pay(kernel, 2)
    assert await look() == ({brief.id, denied.id}, [brief.id, denied.id], {})
    assert await look() == ({brief.id, denied.id}, [], {})
    await kernel.deny(denied.id, approver_id="ops")
    clock.advance(150)
    new = await pay(kernel, 3)
    assert await look() == ({new.id}, [new.id], {brief.id: "expired", denied.id: "rejected"})


@pytest.mark.parametrize("damage", ["substr(data, 1, 20)", "'{}'", "'[]'", "replace(data, 'declared', 'x')"])
async def test_a_damaged_action_blocks_no_other(kernel, ledger, store_url, damage):
    first, broken, last = [await pay(kernel, amount) for amount in (1, 2, 3)]
    stream = f"(SELECT id FROM handrail_streams WHERE name = 'action/{broken.id}')"
    sql(store_url, f"UPDATE handrail_events SET data = {damage} WHERE seq = 1 AND stream_id = {stream}")
    assert await ledger.pending() == (await anext(ledger.watch())).asked == [first, last]
    assert await ledger.actions(limit=2) == [last, first]
    assert (await ledger.approve(last.id, approver_id="ops")).phase == "approved"
    with pytest.raises(StoreError, match="damaged"):
        await ledger.get(broken.id)


@pytest.mark.parametrize(
    ("fails_in", "joined", "paid"),
    [(None, ["executing", "completed"], 1), ("executing", [], 0), ("completed", ["executing"], 1)],
)
async def test_a_callers_writes_join_the_claim_and_the_outcome(store_url, fails_in, joined, paid):
    committed, payments = [], []

    def join(tx, action):
        phase = action.phase if action else "executing"
        tx.append("notes/1", [(phase, {})], expected_seq=None)
        if phase == fails_in:
            raise LookupError
        return lambda: committed.append(phase)

    request = Request(tool=make_pay(payments), inputs={"amount": 1}, proposed_by="agent", key="k")
    async with ActionKernel(allow, store=store_url) as kernel:
        if paid:
            for _ in range(2):
                assert (await kernel.submit(request, Runtime(join=join, is_new=True))).phase == "completed"
        else:
            with pytest.raises(LookupError):
                await kernel.submit(request, Runtime(join=join))
            assert await kernel.find(action_id("k")) is None
        assert [event.type for event in await kernel.store.read("notes/1")] == committed == joined
    assert len(payments) == paid
