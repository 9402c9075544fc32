"""A run that is damaged or pruned takes no other with it."""

import pytest

from handrail import Inbox
from handrail._cli import main
from handrail.testing import call
from support import chat
from support.desk import Desk, steps
from support.inbox import TOKENS, Person, link, served, words
from support.ledger import sql

desk = chat.desk


def damage(store, stream):
    found = f"SELECT id FROM handrail_streams WHERE name = '{stream}'"
    sql(store, f"UPDATE handrail_events SET data = '{{' WHERE stream_id = ({found})")


@pytest.mark.parametrize("part", ["run", "sub-agent", "action"])
def test_the_queue_outlasts_a_damaged(part, tmp_path):
    store, desk = str(tmp_path / "s.db"), Desk()
    billing = desk.agent(steps([call("refund", amount=200), call("refund", amount=300)]), name="billing")
    agent = desk.agent(
        steps(call("billing", task="Go")), tools=[billing.as_tool(description="B")], store=store
    )
    broken, whole = (agent.run_sync("Refund me.", user_id=user) for user in ("ann", "bob"))
    first = broken.pending[0]
    streams = {
        "run": f"run/{broken.run_id}",
        "sub-agent": f"run/{first.run_id}",
        "action": f"action/{first.id}",
    }
    damage(store, streams[part])
    with served(Inbox(agent.store, tokens=TOKENS, agent=agent)) as url, Person(url, TOKENS["ops"]) as ops:
        for path in ("/", "/review?all=1", "/history", "/history.csv"):
            assert whole.pending[0].id in ops.get(path).text
        assert whole.run_id in ops.get("/runs").text
        assert ops.decide(broken.pending[1], "deny").status_code == 200
        assert "damaged" in words(ops.get(f"/runs/{broken.run_id}"))


@pytest.mark.parametrize("message", ["Hello", "refund 20"])
def test_a_damaged_conversation_leaves_the_others_and_a_way_to_them(desk, message):
    agent = desk.agent()
    agent.run_sync("My lamp", user_id="ada", session_id="old")
    damage(desk.store, f"run/{agent.run_sync(message, user_id='ada', session_id='new').run_id}")
    with served(desk.chat()) as url, Person(url, headers={"x-user": "ada"}) as ada:
        assert "My lamp" in ada.get("/threads").text
        assert "Heard: My lamp" in ada.get("/?thread=old").text
        assert ada.get(link(ada.get("/"), "New")).status_code == 200
        messages = [{"id": "m-1", "role": "user", "content": "Hello?"}]
        assert (
            "is damaged"
            in ada.post("/ag-ui", json={"threadId": "new", "runId": "r", "messages": messages}).text
        )


def test_a_thread_that_goes_on_after_it_was_pruned_is_listed(desk):
    agent = desk.agent()
    agent.run_sync("My lamp", user_id="ada", session_id="s", key="k-1")
    assert main(["prune", "--store", desk.store, "--older-than", "0s"]) == 0
    agent.run_sync("My chair", user_id="ada", session_id="s", key="k-2")
    with served(desk.chat()) as url, Person(url, headers={"x-user": "ada"}) as ada:
        assert "My chair" in ada.get("/threads").text
        assert "Heard: My chair" in ada.get("/").text
