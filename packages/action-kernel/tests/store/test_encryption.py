"""With HANDRAIL_STORE_KEYS, the database holds nothing that anybody said, sent or got back."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from hashlib import sha256

import pytest
from pydantic import SecretStr

from handrail_action_kernel import ActionKernel, DamagedError, Store, StoreError
from support.ledger import ask, command, make_pay, sql, stored_text

pytestmark = pytest.mark.anyio
OLD, NEW = "old-" * 8, "new-" * 8
PRIVATE = ("Lovelace", "hunter2", "Paid 1815", "my diary", "a good cause")


@pytest.fixture
def under(store_url, monkeypatch):
    """Opens a kernel under some keys, which commands then have too."""

    @asynccontextmanager
    async def open_kernel(*keys):
        monkeypatch.setenv("HANDRAIL_STORE_KEYS", " , ".join(keys))
        monkeypatch.setenv("HANDRAIL_STORE", store_url)
        async with ActionKernel(ask, tools=[make_pay(paid := [])], store=store_url) as kernel:
            yield kernel, paid

    return open_kernel


async def work(kernel, key):
    """Leave one action that has run, one that waits with a secret, and a record."""
    done = await kernel.call("pay", {"amount": 1815, "to": "Lovelace"}, proposed_by="a", user_id="u")
    await kernel.approve(done.id, approver_id="ops", reason="a good cause")
    await kernel.advance(done.id)
    await kernel.store.put("notes", key, "my diary", expected_version=0, user_id="u")
    return await kernel.call("pay", {"amount": 2, "to": SecretStr("hunter2")}, proposed_by="a", key=key)


def in_clear(url):
    text = stored_text(url)
    return [word for word in PRIVATE if word in text]


async def test_nothing_private_is_stored_in_clear_and_all_of_it_is_read_back(under, store_url):
    async with under(OLD) as (kernel, _):
        waiting = await work(kernel, "k")
        assert in_clear(store_url) == []
    async with under(OLD) as (kernel, paid):
        await kernel.approve(waiting.id, approver_id="ops")
        await kernel.advance(waiting.id)
        assert paid == [(2, "hunter2")]
        assert "my diary" in json.dumps(await kernel.store.export_user("u"))
    assert "Lovelace" in command("audit") and "encrypted" not in command("audit", "--verify")


@pytest.mark.parametrize(("keys", "cause"), [((), "is not set"), ((NEW,), "has another key")])
async def test_without_the_key_nothing_is_read_written_or_run(under, store_url, keys, cause, capsys):
    async with under(OLD) as (kernel, _):
        waiting = await work(kernel, "k")
        await kernel.approve(waiting.id, approver_id="ops")
    before = sql(store_url, "SELECT * FROM handrail_events ORDER BY id")
    async with under(*keys) as (kernel, paid):
        for step in (
            work(kernel, "l"),
            kernel.advance(waiting.id),
            kernel.pending(),
            kernel.store.delete_user("u"),
        ):
            with pytest.raises(StoreError, match=f"encrypted, and HANDRAIL_STORE_KEYS {cause}"):
                await step
    command("encrypt", status=1)
    assert paid == [] and sql(store_url, "SELECT * FROM handrail_events ORDER BY id") == before
    assert OLD not in (errors := capsys.readouterr().err) and NEW not in errors


async def test_a_store_is_encrypted_in_place_and_then_moved_to_a_new_key(under, store_url):
    async with under() as (kernel, _):
        first = await work(kernel, "first")
        assert in_clear(store_url) == list(PRIVATE)
    exported = command("audit", "--json")
    async with under(OLD) as (kernel, _):
        assert await kernel.get(first.id) == first
        command("encrypt")
        assert in_clear(store_url) == [] and command("audit", "--json") == exported
    async with under(NEW, OLD) as (kernel, _):
        second = await work(kernel, "second")
    async with under(OLD) as (kernel, _):
        with pytest.raises(StoreError, match="has another key"):  # It is not left out, as damage would be.
            await kernel.pending()
    async with under(NEW, OLD):
        assert json.loads(command("encrypt", "--json"))["values"] > 0
        assert json.loads(command("encrypt", "--json"))["values"] == 0
    async with under(NEW) as (kernel, _):
        assert await kernel.pending() == [first, second] and len(await kernel.store.records("notes")) == 2
        command("audit", "--verify")


async def test_chains_are_checked_without_the_key_and_bodies_with_it(under, store_url):
    async with under(OLD) as (kernel, _):
        await work(kernel, "k")
    async with under():
        assert "are encrypted" in command("audit", "--verify")
        sql(store_url, "UPDATE handrail_events SET actor = 'x' WHERE id = 2")
        assert len(json.loads(command("audit", "--verify", "--json", status=1))["problems"]) == 1
    sql(store_url, "UPDATE handrail_events SET data = data || 'AAAA' WHERE stream_id = 2")
    async with under(OLD):
        assert len(json.loads(command("audit", "--verify", "--json", status=1))["problems"]) == 2


async def test_an_event_cannot_pass_for_encrypted_in_a_store_that_has_no_key(under, store_url):
    async with under() as (kernel, _):
        await work(kernel, "k")
    [(salt, data)] = sql(store_url, "SELECT salt, data FROM handrail_events WHERE id = 1")
    digest = sha256((salt + data).encode()).hexdigest()
    sql(
        store_url,
        f"UPDATE handrail_events SET data = 'aes:00000000:', salt = NULL, digest = '{digest}' WHERE id = 1",
    )
    assert "event 1 was changed" in command("audit", "--verify", status=1)


async def test_a_value_that_is_moved_to_another_row_does_not_open(under, store_url):
    async with under(OLD) as (kernel, _):
        await work(kernel, "mine")
        sql(store_url, "UPDATE handrail_records SET key = 'theirs'")
        with pytest.raises(DamagedError):
            await kernel.store.get("notes", "theirs")


def test_a_short_key_is_refused_and_not_quoted(monkeypatch):
    monkeypatch.setenv("HANDRAIL_STORE_KEYS", f"{NEW},letmein")
    with pytest.raises(StoreError, match="at least 32") as raised:
        Store(":memory:")
    assert "letmein" not in str(raised.value)


def test_cryptography_is_imported_only_when_keys_are_set():
    script = (
        "import sys, handrail_action_kernel as k\n"
        "k.Store(':memory:').transact_sync(lambda tx: tx.put('a', 'b', 1, expected_version=0))\n"
        "sys.exit('cryptography' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
