"""What the inbox tells its host: that an action waits, and that a run can go on."""

import threading
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import FastAPI

from handrail import ChatApp, Decision, Inbox
from handrail._run.runs import Runs
from handrail.testing import call
from support.desk import Desk, steps
from support.inbox import TOKENS, Person, Shop, eventually, served


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("handrail._web.inbox.inbox.POLL_SECONDS", 0.02)


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path / "store.db") as shop:
        yield shop


def test_each_action_is_announced_once_among_inboxes_and_restarts(store_url):
    heard = []

    def inbox():
        return served(Inbox(store_url, tokens=TOKENS, on_pending=lambda action: heard.append(action.id)))

    with Shop(store_url) as shop:
        actions = [shop.refund()]
        for _ in range(2):
            with inbox(), inbox():
                for _ in range(3):
                    actions.extend([shop.refund(), shop.call("mail", {})])
                    eventually(lambda: actions[-1].id in heard)
                    shop.wait(shop.kernel.deny(actions[-2].id, approver_id="ops"))
    assert sorted(heard) == sorted(action.id for action in actions)


def test_stopping_in_the_middle_of_an_announcement_does_not_repeat_it(shop):
    heard = []

    async def notify(action):
        heard.append(action.id)
        await anyio.sleep(0.5)

    first = shop.refund()
    with served(Inbox(shop.store, tokens=TOKENS, on_pending=notify)):
        eventually(lambda: heard)
    second = shop.refund()
    with served(Inbox(shop.store, tokens=TOKENS, on_pending=notify)):
        eventually(lambda: second.id in heard)
    assert heard == [first.id, second.id]


def test_a_failed_announcement_is_retried_and_holds_up_no_other(shop, caplog):
    tries = []

    async def notify(action):
        tries.append(action.id)
        if len(tries) == 1:
            raise OSError("No answer from the hook at /secret-path")

    first, second = shop.refund(), shop.refund()
    with served(Inbox(shop.store, tokens=TOKENS, on_pending=notify)):
        eventually(lambda: len(tries) == 3)
    assert tries == [first.id, second.id, first.id]
    assert "OSError" in caplog.text
    assert "secret-path" not in caplog.text


def test_a_mounted_inbox_announces_before_anyone_visits(shop):
    heard = []
    inbox = Inbox(shop.store, tokens=TOKENS, on_pending=heard.append)

    @asynccontextmanager
    async def lifespan(app):
        async with inbox:
            yield

    host = FastAPI(lifespan=lifespan)
    host.mount("/inbox", inbox)
    with served(host):
        shop.refund(250)
        eventually(lambda: heard)
    assert heard[0].shown_inputs["amount"] == 250


def test_a_decision_for_a_sub_agent_continues_the_root_run(shop):
    desk, results = Desk(), []
    billing = desk.agent(steps(call("refund", amount=200), "Refunded."), name="billing")
    tools = [billing.as_tool(description="Bills.")]
    agent = desk.agent(steps(call("billing", task="Refund."), "Done."), tools=tools, store=shop.kernel.store)
    waiting = agent.run_sync("Refund me.", user_id="user-7")

    async def go_on(run_id):
        results.append(await agent.continue_run(run_id))

    with (
        served(Inbox(agent.store, tokens=TOKENS, on_decided=go_on)) as url,
        Person(url, TOKENS["ops"]) as ops,
    ):
        ops.decide(shop.refund(), "approve")  # It belongs to no run.
        ops.edit(shop.get(waiting.pending[0]), amount="150")
        eventually(lambda: results)
    assert {(result.run_id, result.text) for result in results} == {(waiting.run_id, "Done.")}
    assert desk.done == ["refund 150"]


def test_a_slow_or_failing_host_neither_holds_up_nor_undoes_a_decision(shop, caplog):
    answered = threading.Event()

    def go_on(run_id):
        answered.wait(120)
        raise RuntimeError

    action = shop.refund(labels={"root_run_id": "run_1"})
    with served(Inbox(shop.store, tokens=TOKENS, on_decided=go_on)) as url, Person(url, TOKENS["ops"]) as ops:
        assert ops.decide(action, "approve").status_code == 200
        answered.set()
        eventually(lambda: "run_1 did not go on" in caplog.text)
    assert shop.get(action).phase == "approved"


def test_runs_are_woken_once_by_an_expiry_or_a_decision_made_elsewhere(shop):
    woken = []

    def waiting_run(**ask):
        script, gate = steps(call("refund", amount=200)), lambda action: Decision.ask("Look.", **ask)
        return Desk().agent(script, policy=gate, store=shop.kernel.store).run_sync("Refund me.")

    untouched, before, during = waiting_run(), waiting_run(), waiting_run()
    shop.wait(shop.kernel.approve(before.pending[0].id, approver_id="ops"))
    with served(Inbox(shop.store, tokens=TOKENS, on_decided=woken.append)):
        eventually(lambda: woken)
        shop.wait(shop.kernel.deny(during.pending[0].id, approver_id="ops"))
        eventually(lambda: during.run_id in woken)
        expiring = waiting_run(expires_in=3)
        eventually(lambda: expiring.run_id in woken)
    assert untouched.status == "waiting"
    assert woken == [before.run_id, during.run_id, expiring.run_id]


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["inbox", "chat"])
async def test_the_hosts_tasks_get_their_turn_while_waiting_runs_are_read(kind, tmp_path, monkeypatch):
    turn, read_in = 0, {}

    async def get(runs, run_id, get=Runs.get):
        read_in.setdefault(run_id, turn)
        return await get(runs, run_id)

    async with Desk().agent(steps(call("refund", amount=200)), store=tmp_path / "store.db") as agent:
        for number in range(20):
            await agent.run("Refund me.", key=f"chat:{number}")
        monkeypatch.setattr(Runs, "get", get)
        apps = {
            "chat": ChatApp(agent, tokens=TOKENS),
            "inbox": Inbox(agent.store, tokens=TOKENS, agent=agent),
        }
        async with apps[kind]:
            with anyio.fail_after(60):
                while len(read_in) < 20:
                    turn += 1
                    await anyio.sleep(0)
    assert len(set(read_in.values())) == 20
