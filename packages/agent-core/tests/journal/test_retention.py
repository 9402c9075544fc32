"""``handrail prune`` removes finished runs, and nothing that an open session or a waiting run needs."""

import json
from datetime import UTC, datetime

import pytest

from handrail import Agent, File, Policy, ToolResult, UserData, ask_user, tool
from handrail._cli import main
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import OutcomeUnknown, PrunedError
from support.ledger import command, sql, stored_text

pytestmark = pytest.mark.anyio
POLICY = """
default: allow
remember:
  paid: {tools: [pay], key: inputs.amount, value: inputs.amount}
rules:
  - {tools: [pay], when: inputs.amount > 100, decision: ask}
  - {tools: [pay], when: inputs.amount in memory.paid, decision: deny}
"""


def script(request):
    """Pays the amounts that a message lists, hands it on, or asks."""
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        return "Done."
    verb, _, rest = last.text.rpartition("\n")[2].partition(" ")
    if verb == "Pay":
        return [call("pay", amount=int(amount)) for amount in rest.split()]
    return {"Clerk": call("clerk", task=rest), "Ask": call("ask_user", question=rest)}.get(verb, "Noted.")


class Shop:
    def __init__(self, url, capsys, monkeypatch):
        self.url, self.paid, self._capsys = url, [], capsys
        self.before = None
        monkeypatch.setattr("handrail._journal.sessions.MAX_KEPT_SESSIONS", 0)
        monkeypatch.setattr(
            "handrail_action_kernel._cli.prune._moment_ago", lambda age: self.before or datetime.now(UTC)
        )

        @tool(sandbox="read", effects=["external_call"])
        async def pay(amount: int) -> str:
            """Pay."""
            self.paid.append(amount)
            if amount == 13:
                raise OutcomeUnknown("The line went dead.")
            return "Paid."

        clerk = Agent.create(model=ScriptedModel(script), name="clerk", description="Pays.", tools=[pay])
        self.model = ScriptedModel(script)
        tools = [pay, ask_user, clerk.as_tool()]
        self.agent = Agent.create(model=self.model, tools=tools, policy=Policy.from_yaml(POLICY), store=url)

    def prune(self):
        """What a dry run counts, which must be what the real one then removes."""
        counts = []
        for flags in (["--dry-run"], []):
            assert main(["prune", "--older-than", "0s", "--store", self.url, "--json", *flags]) == 0
            found = json.loads(self._capsys.readouterr().out)
            counts.append({name: count for name, count in found.items() if type(count) is int and count})
        assert counts[0] == counts[1]
        return counts[1]

    def heard(self):
        return [message.text for message in self.model.requests[-1].messages]


@pytest.fixture
async def shop(store_url, capsys, monkeypatch):
    shop = Shop(store_url, capsys, monkeypatch)
    yield shop
    await shop.agent.store.aclose()
    command("audit", "--verify", "--store", store_url)


async def test_a_finished_run_goes_with_all_in_it_and_its_key_repeats_nothing(shop):
    await shop.agent.run("Clerk Pay 1 2", key="order-1")
    asking = await shop.agent.run("Ask Whose?")
    await shop.agent.answer(asking.pending[0].id, "Lovelace")
    await shop.agent.continue_run(asking.run_id)
    assert "Removed nothing" in command("prune", "--older-than", "0s", "--store", shop.url)

    assert shop.prune() == {"runs": 3, "actions": 4, "memories": 2}
    assert sql(shop.url, "SELECT phase FROM handrail_streams") == [("completed",)]
    assert "Lovelace" not in stored_text(shop.url) and "Pay 1" not in stored_text(shop.url)
    with pytest.raises(PrunedError, match="ended as completed"):
        await shop.agent.run("Clerk Pay 1 2", key="order-1")
    assert shop.paid == [1, 2]


async def test_a_run_stays_whole_while_anything_in_it_waits_or_is_unknown(shop):
    waiting = await shop.agent.run("Clerk Pay 1 900")
    lost = await shop.agent.run("Pay 13")
    await shop.agent.acancel(lost.run_id)
    assert shop.prune() == {}

    await shop.agent.approve(waiting.pending[0].id, approver_id="ops")
    assert (await shop.agent.continue_run(waiting.run_id)).status == "completed"
    await shop.agent.settle(lost.pending[0].id, happened=True, by="ops")
    assert shop.paid == [1, 13, 900] and shop.prune()["runs"] == 3
    assert (
        sql(shop.url, "SELECT * FROM handrail_streams")
        == sql(shop.url, "SELECT * FROM handrail_records")
        == []
    )


async def test_an_open_session_keeps_its_conversation_and_memory_and_an_idle_one_goes(shop):
    for session_id in ("open", "idle", "waits"):
        await shop.agent.run("Pay 1", session_id=session_id)
    waiting = await shop.agent.run("Pay 900", session_id="waits")
    shop.before = datetime.now(UTC)
    await shop.agent.run("Hello", session_id="open")
    assert shop.prune() == {"runs": 1, "sessions": 1, "actions": 1, "memories": 1}

    await shop.agent.run("Pay 1", session_id="open")
    assert shop.heard()[:3] == ["Pay 1", "", "Paid."] and shop.paid == [1, 1, 1]
    await shop.agent.run("Pay 1", session_id="idle")
    assert shop.heard() == ["Pay 1", "", "Paid."] and shop.paid == [1, 1, 1, 1]
    await shop.agent.approve(waiting.pending[0].id, approver_id="ops")
    await shop.agent.continue_run(waiting.run_id)
    assert shop.heard()[0] == "Pay 1"


async def test_an_open_session_needs_nothing_from_before_its_last_compaction(shop):
    shop.model.context_window = 2000
    for number in range(12):
        await shop.agent.run(f"Note {number} {'word ' * 200}", session_id="s")
    shop.before, shop.model.context_window = datetime.now(UTC), None
    await shop.agent.run("Hello", session_id="s")
    heard = shop.heard()
    assert 0 < shop.prune()["runs"] < 12
    await shop.agent.run("Again", session_id="s")
    assert shop.heard() == [*heard, "Noted.", "Again"]


async def test_a_deleted_users_keyed_run_repeats_nothing(shop):
    await shop.agent.run("Pay 1", key="order-1", user_id="lovelace")
    await UserData(shop.agent.store, "lovelace").delete()
    with pytest.raises(PrunedError):
        await shop.agent.run("Pay 1", key="order-1", user_id="lovelace")
    assert shop.paid == [1] and "lovelace" not in stored_text(shop.url)


async def test_a_deleted_users_key_neither_brings_back_a_file_nor_cancels_what_waits(shop):
    data = UserData(shop.agent.store, "lovelace")
    own = {"session_id": "s", "user_id": "lovelace"}
    keyed = {"key": "order-1", "files": [File.from_bytes(b"Private")], "if_waiting": "cancel", **own}
    await shop.agent.run("Pay 1", **keyed)
    await data.delete()
    waiting = await shop.agent.run("Pay 900", **own)

    with pytest.raises(PrunedError, match="ended as completed"):
        await shop.agent.run("Pay 1", **keyed)
    assert await data.files.list() == []
    assert (await shop.agent.continue_run(waiting.run_id)).status == "waiting"
