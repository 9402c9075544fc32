"""Finding runs, seeing why they stopped, and steering them."""

import contextlib
import json
import re

import anyio
import pytest
from pydantic import BaseModel, SecretStr, field_validator

from handrail import Inbox, Limits, Policy, ProviderError, tool
from handrail._cli import main
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import OutcomeUnknown
from handrail_action_kernel.internal import block_on
from support import inbox
from support.desk import Desk, steps
from support.inbox import TOKENS, Person, eventually, link, served, words

shop, url, ops = inbox.shop, inbox.url, inbox.ops
effectful = tool(sandbox="read", effects=["external_call"])
REFUND = (call("refund", amount=200), "Done.")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("handrail._web.inbox.inbox.POLL_SECONDS", 0.02)


@contextlib.contextmanager
def inbox_of(agent):
    with served(Inbox(agent.store, tokens=TOKENS, agent=agent)) as url, Person(url, TOKENS["ops"]) as ops:
        yield ops


def top(person, run_id):
    return words(person.get(f"/runs/{run_id}")).partition("The user asked")[0]


def steer(person, path, decision, **fields):
    return person.post(path, data={"decision": decision, "csrf": person.csrf(), **fields})


def failing_once():
    tries = []

    def script(request):
        tries.append(request)
        if len(tries) == 1:
            raise ProviderError("The provider is overloaded.")
        return "Here it is."

    return ScriptedModel(script)


def interrupted(agent):
    with pytest.raises(ProviderError) as caught:
        agent.run_sync("Where is it?")
    return caught.value.run_id


def test_runs_are_found_on_the_page_and_by_the_command(shop, ops, capsys):
    desk, store = Desk(), shop.kernel.store
    lamp = desk.agent(steps("Hello."), store=store).run_sync("My lamp broke.", user_id="ann", key="k-1")
    table = desk.agent(steps(*REFUND), store=store).run_sync("The desk wobbles.", session_id="s-1")
    for name, flag, value, found in (
        ("user", "--user", "ann", [lamp]),
        ("status", "--status", "waiting", [table]),
        ("session", "--session", "s-1", [table]),
        ("key", "--key", "k-1", [lamp]),
        ("q", "--text", "LAMP broke", [lamp]),
        ("since", "--since", "2020-01-01", [table, lamp]),
        ("until", "--until", "2020-01-01", []),
    ):
        ids = [each.run_id for each in found]
        assert re.findall(r'href="/runs/(\w+)', ops.get("/runs", params={name: value}).text) == ids
        assert main(["runs", "--store", shop.store, "--json", flag, value]) == 0
        assert [each["run_id"] for each in json.loads(capsys.readouterr().out)] == ids
    main(["runs", "--store", shop.store])
    assert "My lamp broke." in capsys.readouterr().out
    assert "My lamp broke." in words(ops.get("/runs"))
    assert "The user asked The desk wobbles." in words(ops.get("/"))
    main(["pending", "--store", shop.store])
    assert table.run_id in capsys.readouterr().out


def test_the_audit_command_takes_an_action_with_its_edit(shop, capsys):
    action, _ = shop.refund(400), shop.refund(777)
    new = shop.kernel.approve_sync(action.id, approver_id="ada", inputs={"amount": 150})
    for id in (action.id, new.id):
        assert main(["audit", id, "--store", shop.store]) == 0
        told = capsys.readouterr().out
        assert re.search("400.*ada edited", told, re.DOTALL)
        assert ("amount=150" in told, "amount=777" in told) == (True, False)
    assert main(["audit", "abc", "--store", shop.store]) == 1
    assert "no run or action" in capsys.readouterr().err


def test_a_message_that_turns_out_to_hold_a_secret_is_shown_without_it(shop, ops):
    @effectful
    def log_in(password: SecretStr) -> None:
        """Log in."""

    script = steps(call("log_in", password="hunter-22"))
    agent = Desk().agent(script, tools=[log_in], policy=None, store=shop.kernel.store)
    result = agent.run_sync("Log in with hunter-22.")
    for path in ("/", "/runs", f"/runs/{result.run_id}", f"/actions/{result.pending[0].id}"):
        page = ops.get(path).text
        assert ("Log in with [redacted]" in page, "hunter-22" in page) == (True, False)


def test_a_stopped_run_says_why_and_what_to_do(shop, ops):
    @effectful
    def send() -> None:
        """Lose the outcome."""
        raise OutcomeUnknown("The server hung up.")

    def agent(script, **options):
        return Desk().agent(script, store=shop.kernel.store, **options)

    assert re.search("provider is overloaded.*continue_run", top(ops, interrupted(agent(failing_once()))))
    limited = agent(steps(call("lookup", order="1"), "No."), limits=Limits(steps=1)).run_sync("Look.")
    assert "It reached a limit The run reached its limit on steps" in top(ops, limited.run_id)
    lost = agent(steps(call("send")), tools=[send]).run_sync("Send.")
    assert re.search("outcome is unknown.*hung up.*settle send", top(ops, lost.run_id))
    desk = agent(steps(*REFUND))
    waiting = desk.run_sync("Refund me.")
    ops.decide(waiting.pending[0], "approve")
    assert "Approved, but nobody has continued the run Approved by ops." in top(ops, waiting.run_id)
    assert steer(ops, f"/runs/{waiting.run_id}", "cancel").status_code == 403
    desk.cancel(waiting.run_id, by="ada")
    assert "It was cancelled by ada" in top(ops, waiting.run_id)


def test_with_its_agent_a_run_is_continued_or_cancelled(shop):
    agent = Desk().agent(failing_once(), store=shop.kernel.store)
    stopped = interrupted(agent)
    waiting = Desk().agent(steps(*REFUND), store=agent.store).run_sync("Refund me.")
    with inbox_of(agent) as ops:
        assert "Continue" in top(ops, stopped)
        steer(ops, f"/runs/{stopped}", "continue")
        eventually(lambda: "Completed" in top(ops, stopped))
        assert "cancelled by ops" in words(steer(ops, f"/runs/{waiting.run_id}", "cancel"))
        assert "Nothing is waiting" in words(ops.get("/"))


def test_a_run_that_a_stopping_inbox_cut_off_goes_on_under_the_next(shop, monkeypatch):
    monkeypatch.setattr("handrail._web.inbox.waker.GRACE_SECONDS", 0)
    began = []

    @tool(sandbox="read", effects=[])
    async def look() -> str:
        """Take for ever, the first time."""
        began.append(True)
        if len(began) == 1:
            await anyio.sleep_forever()
        return "Seen."

    desk = Desk()
    script = steps(call("refund", amount=200), call("look"), "Done.")
    agent = desk.agent(script, tools=[desk.refund, look], store=shop.kernel.store)
    result = agent.run_sync("Refund me.")
    with inbox_of(agent) as ops:
        ops.decide(result.pending[0], "approve")
        eventually(lambda: began)
    with inbox_of(agent) as ops:
        eventually(lambda: "Completed" in top(ops, result.run_id))
    assert desk.done == ["refund 200"]


def test_an_action_that_can_no_longer_run_is_not_offered_for_approval(shop):
    @tool(sandbox="read", effects=["external_call"], version="2")
    def refund(amount: int) -> None:
        """Refund an amount, in cents from now on."""

    action = Desk().agent(steps(*REFUND), store=shop.kernel.store).run_sync("Refund me.").pending[0]
    with inbox_of(Desk().agent(steps(*REFUND), tools=[refund], store=shop.kernel.store)) as ops:
        page = ops.get("/")
        assert ("can no longer run" in page.text, 'value="approve"' in page.text) == (True, False)
        assert "Nothing to decide together" in ops.get("/review?all=1").text
        assert ops.decide(action, "approve").status_code == 409
        assert ops.decide(action, "deny").status_code == 200


def test_with_its_agent_an_edit_meets_the_tools_own_validation(shop):
    class Inputs(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def in_tens(cls, amount):
            if amount % 10:
                raise ValueError("We refund in tens")
            return amount

    @tool(sandbox="read", effects=["external_call"])
    def pay(order: Inputs) -> None:
        """Pay."""

    script = steps(call("pay", order={"amount": 200}))
    agent = Desk().agent(script, tools=[pay], policy=None, store=shop.kernel.store)
    action = shop.get(agent.run_sync("Pay.").pending[0])
    with inbox_of(agent) as ops:
        assert "We refund in tens" in words(ops.edit(action, order='{"amount": 205}'))
    assert shop.get(action).phase == "pending_approval"


@pytest.mark.parametrize(("is_whole", "released"), [(True, [2, 1]), (False, [2])])
def test_a_run_or_one_call_is_undone_through_the_gate(shop, is_whole, released):
    done = []

    @tool(sandbox="read", effects=["external_call"], undo=lambda inputs, output: ("release", inputs))
    def book(seat: int) -> None:
        """Book a seat."""

    @effectful
    def release(seat: int) -> None:
        """Release a seat."""
        done.append(seat)

    rules = "default: allow\nrules: [{tools: [release], when: 'inputs.seat == 2', decision: ask}]"
    script = steps(call("book", seat=1), call("book", seat=2), "Booked.")
    agent = Desk().agent(
        script, tools=[book, release], policy=Policy.from_yaml(rules), store=shop.kernel.store
    )
    result = agent.run_sync("Book two.")
    last = block_on(shop.kernel.actions(limit=1))[0]
    with inbox_of(agent) as ops:
        path = link(ops.get(f"/runs/{result.run_id}" if is_whole else f"/actions/{last.id}"), "Undo")
        assert f"Undo {len(released)} call" in words(ops.get(path))
        steer(ops, path, "undo", only="" if is_whole else last.id)
        eventually(lambda: "The undoing waits for release" in words(ops.get(path)))
        assert done == []
        ops.decide(shop.kernel.pending_sync()[0], "approve")
        eventually(lambda: "All that can be undone is undone" in words(ops.get(path)))
    assert done == released
