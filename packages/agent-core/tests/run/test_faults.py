"""Whatever goes wrong at whichever point of a call, a model that always tries again pays at most once."""

import inspect
import multiprocessing
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from handrail import Agent, Limits, Policy, RunError, ToolResult, UserData, tool
from handrail._cli import main
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import StoreError
from support.bank import CLIENTS, FAULTS, PATIENCE, Bank, with_urllib
from support.desk import Desk, steps, until

pytestmark = pytest.mark.anyio
acts = tool(sandbox="read", effects=["external_call"])


@pytest.fixture(scope="module")
def bank():
    with Bank() as bank:
        yield bank


def stubborn(*calls):
    """A model that makes the calls until one says that it has paid."""

    def script(request):
        told = [message.text for message in request.messages if isinstance(message, ToolResult)]
        return "Paid." if "Paid." in told else list(calls)

    return ScriptedModel(script)


async def try_everything(pay, place="top"):
    """Ask for the payment, continue, and then ask again in the same session, as an impatient user would."""
    model, tools = stubborn(*[call("pay", order=7)] * (2 if place == "twice in a reply" else 1)), [pay]
    if place == "sub-agent":
        tools = [Agent.create(model=model, name="clerk", tools=tools).as_tool(description="Pays.")]
        model = stubborn(call("clerk", task="Pay"))
    agent = Agent.create(model=model, tools=tools, policy=Policy.allow_all(), limits=Limits(steps=8))
    first = await agent.run("Pay", session_id="s")
    await agent.continue_run(first.run_id)
    for if_waiting in ("alongside", "cancel"):
        await agent.run("Pay, I said", session_id="s", if_waiting=if_waiting)
    return agent, first


def paying(client, url, seconds):
    async def send():
        if inspect.iscoroutinefunction(client):
            await client(url(), seconds)
        else:
            await anyio.to_thread.run_sync(client, url(), seconds)

    @acts
    async def pay(order: int) -> str:
        """Pay."""
        await send()
        return "Paid."

    return pay


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_reply_that_is_lost_pays_once_in_any_run(bank, client, fault):
    name = f"{client}-{fault.replace(' ', '-')}"
    pay = paying(CLIENTS[client], lambda: bank.url(fault, name), PATIENCE.get(fault, 30))
    agent, first = await try_everything(pay)
    elsewhere = await agent.run("Pay")
    assert [item.kind for item in (*first.pending, *elsewhere.pending)] == ["unknown", "approval"]
    assert bank.times_paid(name) == 1


@pytest.mark.parametrize("client", CLIENTS)
async def test_what_was_never_sent_is_tried_again_and_pays_once(bank, client):
    faults = iter(["refused", "200"])
    pay = paying(CLIENTS[client], lambda: bank.url(next(faults), f"{client}-refused"), 30)
    agent = Agent.create(model=stubborn(call("pay", order=7)), tools=[pay], policy=Policy.allow_all())
    assert (await agent.run("Pay")).text == "Paid."
    assert bank.times_paid(f"{client}-refused") == 1


@pytest.mark.parametrize("place", ["top", "sub-agent", "twice in a reply"])
@pytest.mark.parametrize(
    "point", ["in the reply", "wrapped", "after the reply", "in a task group", "time-out"]
)
async def test_a_fault_at_any_point_and_depth_pays_once(bank, point, place):
    name = f"{point}-{place}".replace(" ", "-")

    async def fail():
        raise TimeoutError

    @tool(sandbox="read", effects=["external_call"], timeout=0.05 if point == "time-out" else None)
    async def pay(order: int) -> str:
        """Pay."""
        try:
            with_urllib(bank.url("hangs up" if point in ("in the reply", "wrapped") else "200", name), 30)
        except OSError as error:
            raise (RuntimeError("The bank failed") if point == "wrapped" else error) from error
        if point == "in a task group":
            async with anyio.create_task_group() as group:
                group.start_soon(fail)
        if point == "time-out":
            await anyio.sleep_forever()
        return {}["receipt"]

    _, first = await try_everything(pay, place)
    assert first.status == "waiting"
    assert bank.times_paid(name) == 1


async def test_a_damaged_run_costs_nobody_else_anything(tmp_path, capsys):
    desk, path = Desk(), tmp_path / "s.db"
    agent = desk.agent(steps(call("refund", amount=500), "Done."), store=path)
    damaged, cut, sound = [await agent.run("Go", user_id=user, session_id=user) for user in "abc"]
    await agent.store.aclose()
    with closing(sqlite3.connect(path)) as database, database:
        where = "WHERE seq = ? AND stream_id = (SELECT id FROM handrail_streams WHERE name = ?)"
        database.execute(f"UPDATE handrail_events SET data = '{{' {where}", (1, f"run/{damaged.run_id}"))
        database.execute(f"DELETE FROM handrail_events {where}", (2, f"run/{cut.run_id}"))

    for result in (damaged, cut):
        with pytest.raises((RunError, StoreError), match="damaged"):
            await agent.continue_run(result.run_id)
    assert main(["runs", "--store", str(path)]) == 0
    assert sound.run_id in capsys.readouterr().out
    await agent.approve(sound.pending[0].id, approver_id="ops")
    assert (await agent.continue_run(sound.run_id)).status == "completed"
    assert desk.done == ["refund 500"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_child_that_was_forked_during_a_run_can_be_cancelled_from_outside(tmp_path):
    desk = Desk()
    agent = desk.agent(steps(call("hang")), store=tmp_path / "s.db")
    parents = await agent.start("Go", user_id="parent")
    await until(lambda: desk.done)

    def in_child():
        def cancel_from_outside():
            anyio.run(until, lambda: len(desk.done) == 2)
            [run_id] = anyio.run(UserData(agent.store, "child").runs)
            desk.agent([], store=tmp_path / "s.db").cancel(run_id)

        assert not agent.is_running()
        threading.Thread(target=cancel_from_outside, daemon=True).start()
        assert agent.run_sync("Go", user_id="child").status == "cancelled"

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    await anyio.to_thread.run_sync(child.join, 60)
    child.kill()
    assert child.exitcode == 0
    assert await agent.ais_running(parents)
    await agent.acancel(parents, by="ops")
    assert [event async for event in agent.events(parents)][-1].details["by"] == "ops"
