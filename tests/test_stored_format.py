"""A store that any release wrote can be read, verified and worked on by today's code.

scripts/record_store.py made the stores in tests/released/. When a test here fails, add a migration or keep
reading the old form. To record the store again would only hide the break from us.
"""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field

from handrail_action_kernel import ActionKernel, Decision, Ledger, Query, Store, action_id, run_command, tool
from handrail_action_kernel._actions.phases import PHASES
from handrail_action_kernel.adapters._foreign import from_langchain
from released.shop import PASSWORD, RECEIPT, TOKEN, USER, Shop, restore
from support.ledger import connect, sql, stored_text
from support.service import Service

pytestmark = pytest.mark.anyio
DUMPS = sorted(Path(__file__).parent.glob("released/store-*.sql"))


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
def dump(request):
    return request.param


def on_postgres(old, url):
    """Fill a database as the release that wrote the SQLite store ``old`` would have."""
    [(version,)] = sql(old, "SELECT version FROM handrail_format")
    tables = Path(__file__).parent / f"released/postgres-{version}.sql"
    if not tables.exists():  # The format is today's.
        assert run_command(["copy", old, url]) == 0
        return url
    with connect(url) as database:
        database.execute(tables.read_text("utf-8"))
        for (table,) in sql(old, "SELECT name FROM sqlite_master WHERE type = 'table'"):
            for row in sql(old, f"SELECT * FROM {table}"):
                database.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
        for table in ("handrail_streams", "handrail_events"):
            database.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, dump, tmp_path):
    old = restore(dump, tmp_path / "store.db")
    return old if request.param == "sqlite" else on_postgres(old, request.getfixturevalue("postgres_url"))


@pytest.fixture
async def shop(url):
    """The recorded store. Its chains hold before the test, and after today's code has added to them."""
    assert run_command(["audit", "--verify", "--store", url]) == 0
    with Service() as crm:
        shop = Shop(url, crm=crm.url)
        shop.crm = crm
        async with shop.kernel:
            yield shop
    assert run_command(["audit", "--verify", "--store", url]) == 0


def lost(old, new, at=""):
    """Where ``new`` does not say what ``old`` said. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, ...), f"{at}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for n, item in enumerate(old) for place in lost(item, new[n], f"{at}/{n}")]
    return [] if old == new else [f"{at} was {old!r}, and is {new!r}"]


def recorded(dump):
    return json.loads(dump.with_suffix(".json").read_text("utf-8"))


async def test_everything_reads_as_it_did(shop, dump):
    assert lost(recorded(dump), json.loads(json.dumps(await shop.read()))) == []
    assert await shop.data.files.get("receipts/B-1.pdf") == RECEIPT
    export = json.dumps(await shop.data.export())
    assert "B-2" in export and PASSWORD not in export and TOKEN not in export


async def test_a_run_that_waited_in_a_sub_agent_goes_on_once_approved(shop):
    waiting = await shop.agent.run("Refund B-2 700", key="waiting")
    [pending] = waiting.pending
    assert (pending.rule, list(pending.agents), shop.model.requests) == ("large", ["desk", "clerk"], [])

    await shop.agent.approve(pending.id, approver_id="ops")
    result = await shop.agent.continue_run(waiting.run_id)
    assert (result.status, shop.done) == ("completed", ["refund B-2 700"])
    assert '"refunded": 700' in result.text


async def test_what_was_done_is_not_done_again(shop):
    result = await shop.agent.run("Refund B-1 30", key="finished", session_id="chat")
    inputs = {"order": "A-1", "amount": 10}
    action = await shop.kernel.call("refund", inputs, key="completed", proposed_by="agent-1", user_id=USER)
    assert (result.status, action.phase) == ("completed", "completed")
    assert shop.done == shop.model.requests == []


async def test_a_session_goes_on_with_its_history_and_the_users_token(shop):
    result = await shop.agent.run("Who am I?", session_id="chat")
    assert result.status == "completed"
    asked, _, _, answered, _ = shop.model.requests[0].messages
    assert asked.text == "Refund B-1 30" and '"refunded": 30' in answered.text
    assert [request.headers["authorization"] for request in shop.crm.requests] == [f"Bearer {TOKEN}"]


async def test_open_actions_can_be_finished(shop):
    kernel = shop.kernel
    for key in ("pending_approval", "secret"):
        await kernel.approve(action_id(key, USER), approver_id="ops")
    for key in ("pending_approval", "secret", "approved", "edited"):
        assert (await kernel.advance(action_id(key, USER))).phase == "completed"
    assert shop.done == ["refund A-1 200", f"set_password {PASSWORD}", "refund A-1 300", "refund A-1 150"]

    assert (await kernel.report(action_id("executing", USER), result="paid")).phase == "completed"
    for key in ("unknown", "crashed"):
        assert (await kernel.settle(action_id(key, USER), happened=False, by="ops")).phase == "failed"


@pytest.mark.parametrize("dump", DUMPS[1:], ids=lambda dump: dump.stem)
@pytest.mark.parametrize("keys", ["", "k" * 32], ids=["clear", "encrypted"])
async def test_memories_charges_and_votes_still_count(url, keys, monkeypatch):
    monkeypatch.setenv("HANDRAIL_STORE_KEYS", keys)
    if keys:
        assert run_command(["encrypt", "--store", url]) == 0 and "C-1" not in stored_text(url)
    shop = Shop(url)

    async def refund(order, amount):
        inputs = {"order": order, "amount": amount}
        return await shop.treasury.call("refund", inputs, proposed_by="a", user_id=USER, session_id="s")

    async with shop.kernel:
        assert (await refund("C-1", 1)).decision.rule == "twice"
        await shop.treasury.approve(action_id("signed", USER), approver_id="lee")
        assert (await shop.treasury.advance(action_id("signed", USER))).phase == "completed"
        assert [(await refund("C-3", amount)).phase for amount in (6, 5)] == ["rejected", "completed"]


async def test_everything_reads_as_it_did_once_it_is_encrypted(url, dump, monkeypatch):
    monkeypatch.setenv("HANDRAIL_STORE_KEYS", "k" * 32)
    assert run_command(["encrypt", "--store", url]) == run_command(["audit", "--verify", "--store", url]) == 0
    assert not [word for word in (PASSWORD, "B-2", "A good customer") if word in stored_text(url)]
    shop = Shop(url)
    async with shop.kernel:
        assert lost(recorded(dump), json.loads(json.dumps(await shop.read()))) == []
        assert await shop.data.files.get("receipts/B-1.pdf") == RECEIPT


@pytest.mark.parametrize("dump", DUMPS[:1], ids=["store-1"])
async def test_old_actions_and_runs_are_found_as_new_ones_are(shop):
    async def found(**filters):
        rows, _ = await shop.store.view(lambda reader: reader.search(Query(**filters)))
        return {row.key or row.phase for row in rows}

    assert await found(decided_by="ops", decisions=["denied", "edited"]) == {"denied", "edited"}
    assert await found(decisions=["refused"], rule="huge") == {"rejected"}
    assert await found(labels={"ticket": "7"}, text="small", agent="agent-1") == {"completed"}
    assert await found(doubt=True) == {"unknown", "crashed"}
    assert await found(kind="run", parent=None, text="B-2") == {"waiting"}
    assert len(await found(kind="run", session_id="chat", parent=None, phases=["completed"])) == 1


@pytest.mark.parametrize("has_waited", [False, True])
async def test_a_repeat_is_known_across_the_upgrade_though_a_default_is_generated(tmp_path, has_waited):
    url, key = restore(DUMPS[0], tmp_path / "store.db"), "approved" if has_waited else "unknown"
    given = {"order": "A-1", "amount": "300.00"}
    sql(
        url,
        f"UPDATE handrail_events SET sealed = '{json.dumps({'given': given})}', data = json_set(data, "
        f"'$.inputs', json('{json.dumps(given | {'ticket': 'old'})}'), '$.declaration.name', 'pay') "
        f"WHERE json_extract(data, '$.key') = '{key}'",
    )
    sql(url, "UPDATE handrail_events SET data = json_remove(data, '$.input_schema')")

    @tool(sandbox="read", effects=["external_call"])
    async def pay(order: str, amount: Decimal, ticket: str = Field(default_factory=lambda: "new")) -> str:
        raise TimeoutError

    async with ActionKernel(lambda action: Decision.allow(), tools=[pay], store=url) as kernel:
        new = await kernel.call("pay", given, proposed_by="agent-1", user_id=USER)
        old = await kernel.advance(action_id(key, USER))
    first, second = (new, old) if has_waited else (old, new)
    assert (first.phase, second.phase, second.repeats) == ("unknown", "pending_approval", (first.id,))


@pytest.mark.parametrize(("refused", "phase"), [(None, "completed"), ("EUR", "rejected")])
async def test_an_approved_call_that_was_kept_as_sent_is_judged_with_its_defaults(tmp_path, refused, phase):
    from langchain_core.tools import tool as their_tool

    @their_tool
    def pay(amount: float, currency: str = "EUR") -> str:
        """Pay."""
        return f"{amount} {currency}"

    url, ours = restore(DUMPS[0], tmp_path / "store.db"), from_langchain(pay)
    old = {"inputs": None, "declaration": {"name": "pay", "effects": list(ours.effects)}}
    for patch in (old, {"inputs": {"amount": 5}}):
        sql(
            url,
            f"UPDATE handrail_events SET data = json_patch(data, '{json.dumps(patch)}') "
            "WHERE json_extract(data, '$.key') = 'approved'",
        )
    sql(url, "UPDATE handrail_events SET data = json_remove(data, '$.input_schema')")

    def gate(action):
        return Decision.deny("No.") if action.inputs["currency"] == refused else Decision.ask("Sure?")

    async with ActionKernel(gate, tools=[ours], store=url) as kernel:
        action = await kernel.advance(action_id("approved", USER))
    assert (action.phase, action.inputs) == (phase, {"amount": 5, "currency": "EUR"}), action.reason


KILLED_HALFWAY = """
import os, sys
from handrail_action_kernel import ActionKernel, Decision, tool
from handrail_action_kernel import Store
from handrail_action_kernel._store import format1

def list_some(sql, heads, real=format1._list):
    if heads[0][0] > 10:
        os.kill(os.getpid(), 9)
    real(sql, heads)

format1._BATCH, format1._list = 5, list_some
Store(sys.argv[1]).view_sync(print)
"""


@pytest.mark.parametrize("dump", DUMPS[:1], ids=["store-1"])
async def test_a_migration_that_is_killed_loses_nothing_and_rivals_then_migrate_once(url, dump):
    before = sorted(stored_rows(url))
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, url]).returncode == -signal.SIGKILL
    assert sorted(stored_rows(url)) == before

    rivals = [Store(url) for _ in range(4)]
    counts = (asyncio.to_thread(rival.view_sync, lambda reader: reader.count(Query())) for rival in rivals)
    assert len(set(await asyncio.gather(*counts))) == 1
    await asyncio.gather(*(rival.aclose() for rival in rivals))
    assert run_command(["audit", "--verify", "--store", url]) == 0
    with pytest.raises(Exception, match="hash"):  # A process of the older release can claim nothing more.
        sql(url, "UPDATE handrail_streams SET seq = 9, hash = '', phase = 'executing' WHERE id = 1")


def stored_rows(url):
    for table in ("format", "streams", "events", "records", "leases"):
        yield from map(repr, sql(url, f"SELECT * FROM handrail_{table}"))


async def test_a_damaged_event_keeps_no_other_from_being_migrated(tmp_path):
    url = restore(DUMPS[0], tmp_path / "store.db")
    sql(url, "UPDATE handrail_events SET data = '{' WHERE data LIKE '%\"key\":\"pending_approval\"%'")
    async with Ledger(url) as ledger:
        keys = [action.key for action in await ledger.pending()]
    assert "pending_approval" not in keys and {"secret", "unknown", "crashed"} < set(keys)
    assert run_command(["audit", "--verify", "--store", url]) == 1


@pytest.mark.parametrize(("version", "phase"), [(None, "completed"), ("2", "rejected")])
async def test_a_waiting_approval_outlives_new_wording_but_not_a_new_version(shop, version, phase):
    @tool(sandbox="read", effects=["external_call"], timeout=30, version=version)
    async def refund(order: Annotated[str, "Its number"], amount: int) -> str:
        """Give a customer their money back."""
        return "Refunded."

    kernel = ActionKernel(lambda action: Decision.ask(), tools=[refund], store=shop.kernel.store)
    assert (await kernel.advance(action_id("approved", USER))).phase == phase


async def test_an_export_hides_a_secret_that_a_run_of_format_1_holds_in_clear(tmp_path):
    quoting = tmp_path / "quoting.sql"
    quoting.write_text(DUMPS[0].read_text("utf-8").replace("Refund B-1 30", f"Use {PASSWORD}"), "utf-8")
    async with Ledger(restore(quoting, tmp_path / "store.db")) as ledger:
        export = json.dumps(await ledger.store.export_user(USER))
    assert "Use [redacted]" in export and PASSWORD not in export


def test_a_changed_store_is_noticed(dump, tmp_path):
    changed = tmp_path / "changed.sql"
    changed.write_text(dump.read_text("utf-8").replace("A good customer", "A bad customer"), "utf-8")
    assert run_command(["audit", "--verify", "--store", restore(changed, tmp_path / "store.db")]) == 1
    assert lost({"runs": [{"text": "a"}]}, {"runs": [{"words": "a"}]}) != []


async def test_todays_format_is_recorded_with_every_phase(tmp_path):
    store = Store(tmp_path / "new.db")
    await store.put("any", "thing", {}, expected_version=0)
    await store.aclose()
    with closing(sqlite3.connect(store.path)) as database:
        [(version,)] = database.execute("SELECT version FROM handrail_format")
        tables = set(database.execute("SELECT name, sql FROM sqlite_master"))
    dump = Path(__file__).parent / f"released/store-{version}.sql"
    assert dump in DUMPS, "The format is new. Run `uv run scripts/record_store.py` and commit its files."
    assert {action["phase"] for action in recorded(dump)["actions"].values()} == set(PHASES)

    restore(dump, tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        old_tables = set(database.execute("SELECT name, sql FROM sqlite_master"))
    assert tables == old_tables, "A released migration has changed. Add another instead."
