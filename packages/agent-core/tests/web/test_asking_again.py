"""An approved call asks again when an equal one has become unknown. No earlier yes answers that."""

import json
import re

import pytest

from handrail import Inbox, Policy, tool
from handrail_action_kernel import OutcomeUnknown
from handrail_action_kernel.internal import block_on
from support import chat
from support.inbox import TOKENS, Person, eventually, served, words

desk = chat.desk


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("handrail._web.inbox.inbox.POLL_SECONDS", 0.02)


@pytest.fixture
def options(desk):
    @tool(sandbox="read", effects=["external_call"])
    async def mail() -> str:
        """Lose the outcome."""
        desk.done.append("mail")
        raise OutcomeUnknown("The server hung up.")

    return {"tools": [mail], "policy": Policy.from_yaml("default: ask")}


def ag_ui(person, thread, text=None, yes_to=None):
    """Return the interrupts with which a request ends."""
    messages = [{"id": "m-1", "role": "user", "content": text}] if text else []
    resume = [{"interruptId": yes_to, "status": "resolved", "payload": {"approved": True}}] if yes_to else []
    sent = person.post(
        "/ag-ui", json={"threadId": thread, "runId": "r", "messages": messages, "resume": resume}
    )
    return json.loads(sent.text.strip().rpartition("data: ")[2])["outcome"]["interrupts"]


def approved_twin(agent, ledger):
    """Return a run whose call is approved, and will ask again when the run goes on."""
    first, second = (agent.run_sync("mail", user_id="ada") for _ in range(2))
    for run in (first, second):
        ledger.approve_sync(run.pending[0].id, approver_id="ops")
    block_on(agent.continue_run(first.run_id))
    return second


def test_a_resume_that_is_sent_twice_does_not_approve_a_repeat(desk, options):
    with served(desk.chat(**options)) as url, Person(url, headers={"x-user": "ada"}) as ada:
        [first], [second] = (ag_ui(ada, thread, "mail") for thread in "ab")
        ag_ui(ada, "a", yes_to=first["id"])
        [again] = ag_ui(ada, "b", yes_to=second["id"])
        assert (ag_ui(ada, "b", yes_to=second["id"]), desk.done) == ([again], ["mail"])
        ag_ui(ada, "b", yes_to=again["id"])
        assert desk.done == ["mail", "mail"]


def test_a_chat_form_in_another_tab_does_not_approve_a_repeat(desk, options):
    def form(thread):
        page = ada.get("/", params={"thread": thread}).text
        return dict(re.findall(r'name="(csrf|which)" value="([^"]*)"', page.partition('id="wait-')[2])[:2])

    def send(thread, fields, deed="approve"):
        ada.post("/", params={"thread": thread}, data={**fields, "do": deed})
        return ag_ui(ada, thread)

    with served(desk.chat(**options)) as url, Person(url, headers={"x-user": "ada"}) as ada:
        for thread in "ab":
            ag_ui(ada, thread, "mail")
        stale = form("b")
        send("a", form("a"))
        send("b", stale)
        send("b", stale)
        assert desk.done == ["mail"]
        send("b", form("b"))
        assert desk.done == ["mail", "mail"]


def test_whoever_approved_before_finds_the_new_question_among_their_own(desk, options):
    agent = desk.agent(**options)
    [again] = block_on(agent.continue_run(approved_twin(agent, desk.ledger).run_id)).pending
    with served(Inbox(desk.store, tokens=TOKENS)) as url, Person(url, TOKENS["ops"]) as ops:
        assert f"card-{again.id}" in ops.get("/?mine=1").text
        assert f"card-{again.id}" in ops.get("/review?all=1").text
        stale = {"csrf": ops.csrf(), "decision": "approve", "covers": f"{again.id}:1"}
        told = words(ops.post("/review", data=stale))
        assert "asks again" in told and "needs somebody else" not in told
        assert desk.ledger.get_sync(again.id).phase == "pending_approval"


def test_a_yes_that_is_slow_to_be_checked_does_not_approve_a_repeat(desk, options, monkeypatch):
    agent = desk.agent(**options)
    first, second = (agent.run_sync("mail", user_id="ada") for _ in range(2))

    async def meanwhile(steward, action):
        monkeypatch.undo()
        for run in (first, second):
            await agent.approve(run.pending[0].id, approver_id="finance")
            await agent.continue_run(run.run_id)

    with served(Inbox(desk.store, tokens=TOKENS)) as url, Person(url, TOKENS["ops"]) as ops:
        form = {"csrf": ops.csrf(), "decision": "approve", "asked": "1"}
        monkeypatch.setattr("handrail._web.inbox.steward.Steward.why_void", meanwhile)
        assert ops.post(f"/actions/{second.pending[0].id}", data=form).status_code == 409


def test_the_host_hears_of_the_new_question(desk, options):
    agent, heard = desk.agent(**options), []
    first, second = (agent.run_sync("mail", user_id="ada") for _ in range(2))
    inbox = Inbox(desk.store, tokens=TOKENS, on_pending=lambda action: heard.append(action.id))
    with served(inbox):
        eventually(lambda: len(heard) == 2)
    for run in (first, second):
        desk.ledger.approve_sync(run.pending[0].id, approver_id="ops")
        block_on(agent.continue_run(run.run_id))
    with served(Inbox(desk.store, tokens=TOKENS, on_pending=lambda action: heard.append(action.id))):
        eventually(lambda: heard.count(second.pending[0].id) == 2)


def test_a_run_goes_on_when_its_next_wait_for_the_same_call_ends_elsewhere(desk, options, monkeypatch):
    agent, woken = desk.agent(**options), []
    run = agent.run_sync("mail", user_id="ada")
    [asked] = run.pending

    async def no_look(waker, changes):
        """The run goes on and waits again between two looks."""

    async def go_on(run_id):
        woken.append((await agent.continue_run(run_id)).status)

    inbox = Inbox(agent.store, tokens=TOKENS, on_decided=go_on)
    with monkeypatch.context() as patch:
        patch.setattr("handrail._web.inbox.waker.Waker.look", no_look)
        with served(inbox) as url, Person(url, TOKENS["ops"]) as ops:
            ops.decide(asked, "approve")
            eventually(lambda: woken)
            patch.undo()
            desk.ledger.settle_sync(asked.id, happened=True, by="ops")
            eventually(lambda: woken[-1] == "completed")
