"""Pruning removes finished history, and nothing that is still needed or that keeps a key from repeating."""

import asyncio
import json

import pytest

from handrail_action_kernel import (
    ActionKernel,
    ActionNotFoundError,
    Decision,
    OutcomeUnknown,
    Policy,
    PrunedError,
    Tool,
    ToolError,
)
from handrail_action_kernel.internal import Pruning
from support.ledger import Clock, command, make_pay, sql, stored_text

pytestmark = pytest.mark.anyio


def gate(action):
    return Decision.ask("Over 100.") if action.inputs.get("amount", 0) > 100 else Decision.allow("Fine.")


def raising(name, error):
    def execute(inputs, ctx):
        raise error

    return Tool(
        name=name, execute=execute, sandbox="read", effects=["external_call"], inputs={"type": "object"}
    )


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def past(store_url, paid, monkeypatch):
    """A kernel whose clock is long before today."""
    monkeypatch.setenv("HANDRAIL_STORE", store_url)
    tools = [make_pay(paid), raising("lose", OutcomeUnknown("Lost.")), raising("crash", ValueError("Oops"))]
    async with ActionKernel(gate, tools=tools, store=store_url, clock=Clock()) as kernel:
        yield kernel
    command("audit", "--verify")


@pytest.fixture
def today(past, paid):
    return ActionKernel(gate, tools=[make_pay(paid), raising("crash", ValueError("Oops"))], store=past.store)


def pay(kernel, amount, to="ada", **options):
    return kernel.call("pay", {"amount": amount, "to": to}, proposed_by="a", **options)


def prune(*flags):
    return json.loads(command("prune", "--older-than", "1d", "--json", *flags))


async def ids(kernel):
    return {action.id for action in await kernel.actions(limit=None)}


async def test_only_what_is_old_and_over_goes_and_a_dry_run_counts_the_same(past, today, store_url):
    gone = [
        await pay(past, 1, "Lovelace", labels={"t": "7"}),
        await past.deny((await pay(past, 900)).id, approver_id="ops"),
    ]
    kept = [
        await pay(past, 901),
        await past.approve((await pay(past, 902)).id, approver_id="ops"),
        await past.call("lose", {}, proposed_by="a"),
        await past.hand_off(past.propose(tool="pay", inputs={"amount": 2}, proposed_by="host")),
        await today.deny((await pay(past, 903)).id, approver_id="ops"),
        await pay(today, 3),
    ]
    await past.store.append("mine/1", [("note", {})], expected_seq=0)
    assert prune("--dry-run")["actions"] == 2 and await ids(past) == {action.id for action in gone + kept}
    assert prune()["actions"] == 2 and await ids(past) == {action.id for action in kept}
    assert "Lovelace" not in stored_text(store_url) and await past.store.read("mine/1")
    assert sql(store_url, "SELECT count(*) FROM handrail_streams") == [(len(kept) + 1,)]
    assert "Removed nothing" in command("prune", "--older-than", "1d")


async def test_a_pruned_key_repeats_nothing_and_tells_how_its_last_edit_ended(past, paid):
    await pay(past, 1, key="plain")
    await past.approve((await pay(past, 900, key="edited")).id, approver_id="ops", inputs={"amount": 2})
    await pay(past, 900, key="edited")
    assert prune("--dry-run")["actions"] == prune()["actions"] == 3
    for key, amount, same in (("plain", 1, True), ("plain", 5, False), ("edited", 900, True)):
        with pytest.raises(PrunedError, match="ended as completed") as raised:
            await pay(past, amount, key=key, retry_failed=True)
        assert raised.value.same_inputs is same
    assert paid == [(1, "ada"), (2, "ada")] and await past.pending() == []


async def test_a_deleted_users_key_repeats_nothing(past, paid, store_url):
    await pay(past, 1, key="order-1815", user_id="lovelace")
    await past.store.delete_user("lovelace")
    with pytest.raises(PrunedError):
        await pay(past, 1, key="order-1815", user_id="lovelace")
    assert len(paid) == 1 and not [
        word for word in ("lovelace", "order-1815") if word in stored_text(store_url)
    ]


async def test_actions_that_name_each_other_stay_while_one_of_them_is_open(past, paid):
    first = await pay(past, 900, key="k")
    second = await past.approve(first.id, approver_id="ops", inputs={"amount": 800})
    parent = await pay(past, 700)
    await pay(past, 1, parent=parent.id)
    await pay(past, 800, parent=(await pay(past, 2)).id)
    assert prune()["actions"] == 0
    assert (await pay(past, 900, key="k")).id == second.id and paid[-1] == (800, "ada")
    assert prune()["actions"] == 2


async def test_a_partial_failure_stays_while_its_session_could_repeat_it(past, today):
    for session_id in ("open", "over"):
        await past.call("crash", {}, proposed_by="a", session_id=session_id)
    await pay(today, 1, session_id="open")
    assert prune()["actions"] == 1
    assert (await today.call("crash", {}, proposed_by="a", session_id="open")).phase == "pending_approval"


async def test_work_goes_on_beside_a_prune_of_many_batches(past, today, paid, monkeypatch):
    monkeypatch.setattr("handrail_action_kernel._ledger.prune._BATCH", 5)
    for number in range(40):
        await pay(past, 1, key=str(number))
    pruning = asyncio.ensure_future(asyncio.to_thread(prune))
    new, refused = set(), 0
    while not pruning.done() or not refused:
        new.add((await pay(today, 2)).id)
        try:
            await pay(today, 1, key=str(len(new) % 40))
        except PrunedError:
            refused += 1
        await asyncio.sleep(0.002)
    assert (await pruning)["actions"] == 40 and await ids(past) == new and paid.count((1, "ada")) == 40


async def test_an_action_that_is_tried_again_at_the_last_moment_stays(past, today, monkeypatch):
    failing = raising("refuse", ToolError("No."))
    first = await past.call(failing, {}, proposed_by="a", key="k")
    step = Pruning.step

    def retry_then_step(self, work):
        today.call_sync(failing, {}, proposed_by="a", key="k", retry_failed=True)
        return step(self, work)

    monkeypatch.setattr(Pruning, "step", retry_then_step)
    assert (await asyncio.to_thread(prune))["actions"] == 0 and len(await past.versions(first.id)) == 2


POLICY = """
default: allow
remember:
  brief: {tools: [pay], key: inputs.to, value: "true", per: all, window: 1h}
  lasting: {tools: [pay], key: inputs.to, value: "true", per: all}
budgets:
  - {id: daily, tools: [pay], amount: inputs.amount, window: 24h, max: 60}
  - {id: ever, tools: [pay], amount: inputs.amount, max: 110}
rules:
  - {tools: [pay], when: "inputs.amount == 1 && inputs.to in memory.lasting", decision: deny}
  - {tools: [pay], when: "inputs.amount == 2 && inputs.to in memory.brief", decision: deny}
"""


async def test_live_charges_and_memories_outlast_their_actions(past, paid):
    policy, tools = Policy.from_yaml(POLICY), [make_pay(paid)]
    await pay(ActionKernel(policy, tools=tools, store=past.store, clock=Clock()), 50, "bob")
    now = ActionKernel(policy, tools=tools, store=past.store)
    await pay(now, 50)
    counts = json.loads(command("prune", "--older-than", "0s", "--json"))
    assert (counts["actions"], counts["charges"], counts["memories"]) == (2, 1, 1)
    phases = [(await pay(now, *call)).phase for call in ((1, "bob"), (2, "ada"), (11,), (10,), (3,))]
    assert phases == ["rejected", "rejected", "rejected", "completed", "rejected"]


@pytest.mark.parametrize("age", ["90", "-1d", "soon", "9" * 30 + "d", "3M"])
def test_an_age_that_could_be_misread_is_refused(age, capsys):
    command("prune", f"--older-than={age}", status=2)
    assert "such as 90d" in capsys.readouterr().err


async def test_a_deleted_users_key_tells_how_its_last_edit_or_new_try_ended(past):
    ann = {"user_id": "ann", "retry_failed": True}
    await past.approve(
        (await pay(past, 900, key="edited", **ann)).id, approver_id="ops", inputs={"amount": 2}
    )
    await pay(past, 900, key="edited", **ann)
    for error in (ToolError("No."), ToolError("No."), OutcomeUnknown()):
        await past.call(raising("pay", error), {}, proposed_by="a", key="retried", **ann)
    await past.store.delete_user("ann")
    for key, phase in (("edited", "completed"), ("retried", "unknown")):
        with pytest.raises(PrunedError, match=f"ended as {phase}"):
            await pay(past, 900, key=key, **ann)


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_call_whose_user_is_deleted_while_it_runs_is_not_said_to_have_done_nothing(past, key):
    async def leave(inputs, ctx):
        await past.store.delete_user("ann")

    leaving = Tool(name="leave", execute=leave, sandbox="read", effects=["external_call"])
    with pytest.raises(ActionNotFoundError, match="ran, but"):
        await past.call(leaving, {}, proposed_by="a", user_id="ann", key=key)
