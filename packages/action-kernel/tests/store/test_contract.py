"""Streams, records and leases behave alike on SQLite and Postgres."""

import asyncio
import os
import sqlite3
import stat
from contextlib import closing, suppress

import pytest

from handrail_action_kernel import (
    ActionKernel,
    ConflictError,
    LeaseHeldError,
    LeaseLostError,
    Store,
    StoreError,
)
from support.ledger import allow, command, make_pay, sql

pytestmark = pytest.mark.anyio


async def test_a_stream_grows_only_from_its_expected_end(store):
    first = await store.append("s", [("a", {"text": "\0\ud800é"}), ("b", {})], expected_seq=0, user_id="ada")
    for stale in (0, 1, 3):
        with pytest.raises(ConflictError):
            await store.append("s", [("c", {})], expected_seq=stale)
    with pytest.raises(ConflictError, match="another user"):
        await store.append("s", [("c", {})], expected_seq=2, user_id="bob")
    [third] = await store.append("s", [("c", {})], expected_seq=2, by="é", durable=False)
    assert await store.read("s") == [*first, third] and await store.read("s", after=2) == [third]
    assert (third.seq, third.user_id, await store.read("other")) == (3, "ada", [])


async def test_rival_writers_lose_no_update(store, store_url):
    async def count(store):
        await store.append("s", [("tick", {})], expected_seq=None)
        while True:
            record = await store.get("space", "n")
            value, version = (record.value, record.version) if record else (0, 0)
            with suppress(ConflictError):
                return await store.put("space", "n", value + 1, expected_version=version)

    rival = Store(store_url)
    await asyncio.gather(*map(count, [store, rival] * 6))
    await rival.aclose()
    assert (await store.get("space", "n")).value == len(await store.read("s")) == 12
    command("audit", "--verify", "--store", store_url)


async def test_records_are_found_by_user_tag_and_literal_prefix(store):
    for key, user, tag in (("a%1", "ada", "x"), ("ab", "ada", None), ("A%2", None, "x")):
        await store.put("space", key, None, expected_version=0, user_id=user, tag=tag)

    async def keys(**filters):
        return [record.key for record in await store.records("space", **filters)]

    assert await keys() == ["A%2", "ab", "a%1"] and await keys(limit=1) == await keys(user_id=None) == ["A%2"]
    assert await keys(prefix="a%") == await keys(user_id="ada", tag="x") == ["a%1"]
    with pytest.raises(ConflictError):
        await store.delete("space", "ab", expected_version=2)
    assert [await store.delete("space", "ab") for _ in range(2)] == [True, False]


async def test_what_cannot_be_stored_is_refused_whole(store):
    for stream, data in (("a\0", {}), ("é" * 1001, {}), ("action/1", {}), ("s", {"n": float("inf")})):
        with pytest.raises(StoreError):
            await store.append(stream, [("fine", {}), ("t", data)], expected_seq=0)
    assert await store.read("s") == [] and await store.append("é" * 1000, [("t", {})], expected_seq=0)


async def test_a_lease_has_one_holder_and_fences_out_the_last(store, store_url):
    async with store.lease("run", ttl=3600) as old:
        with pytest.raises(LeaseHeldError):
            await store.lease("run").__aenter__()
        sql(store_url, "UPDATE handrail_leases SET expires = expires - 3600")
        async with store.lease("run") as new:
            with pytest.raises(LeaseLostError):
                await store.append("s", [("stale", {})], expected_seq=0, lease=old)
            await store.append("s", [("fresh", {})], expected_seq=0, lease=new)
    assert not await store.is_leased("run")


def in_a_child(work):
    """Whether ``work`` gives true in a forked process."""
    if not (pid := os.fork()):
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_renews_its_own_leases_and_leaves_its_parents(store):
    async def renews():
        async with store.lease("child", ttl=0.06):
            expiries = set()
            while len(expiries) < 3:
                expiries.update(sql(store.url, "SELECT expires FROM handrail_leases WHERE name = 'child'"))
                await asyncio.sleep(0.01)
        return await store.is_leased("parent")

    async with store.lease("parent", ttl=600):
        assert await asyncio.to_thread(in_a_child, lambda: asyncio.run(asyncio.wait_for(renews(), 60)))
        await store.put("notes", "k", 1, expected_version=0)
        assert await store.is_leased("parent") and not await store.is_leased("child")


async def test_deleting_a_user_leaves_no_trace_and_breaks_no_other_chain(store, store_url, tmp_path):
    kernel = ActionKernel(allow, tools=[make_pay([])], store=store)
    for user in ("lovelace", "bob"):
        await kernel.call("pay", {"amount": 1, "to": user}, proposed_by="a", user_id=user)
        await store.put("notes", user, user, expected_version=0, user_id=user)
    bobs = await store.export_user("bob")
    await store.delete_user("lovelace")
    assert await store.export_user("lovelace") == {"user_id": "lovelace", "streams": {}, "records": []}
    assert await store.export_user("bob") == bobs and len(bobs["streams"]) == len(bobs["records"]) == 1
    assert not any(b"lovelace" in path.read_bytes() for path in tmp_path.iterdir())
    command("audit", "--verify", "--store", store_url)


async def test_a_store_from_a_newer_release_is_refused_by_name(store, store_url):
    await store.read("s")
    await store.aclose()
    sql(store_url, "UPDATE handrail_format SET version = 99, written_by = 'handrail-action-kernel 9.0'")
    kernel = ActionKernel(allow, tools=[make_pay(paid := [])], store=store)
    with pytest.raises(StoreError, match=r"format 99, from a newer release \(handrail-action-kernel 9.0\)"):
        await kernel.call("pay", {"amount": 1}, proposed_by="a")
    assert paid == [] and sql(store_url, "SELECT version FROM handrail_format") == [(99,)]


async def test_a_file_store_is_private_and_syncs_its_claims_and_outcomes(tmp_path):
    store, statements = Store(f"sqlite:///{tmp_path}/new folder/ledger é.db"), []
    await store.put("s", "k", 1, expected_version=0, durable=False)
    store._database._connection.raw.set_trace_callback(statements.append)
    await ActionKernel(allow, store=store).call(make_pay([]), {"amount": 1}, proposed_by="a")
    assert [s for s in statements if s.startswith(("PRAGMA", "COMMIT"))] == [
        "PRAGMA synchronous = FULL",
        "COMMIT",
        "COMMIT",
    ]
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in store.path.parent.iterdir()} == {
        f"ledger é.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")
    }
    await store.aclose()
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


async def test_what_is_not_a_store_is_named_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Buy milk.\n" * 100)
    for place in (notes, tmp_path, notes / "below.db"):
        with pytest.raises(StoreError, match=str(place)):
            await Store(place).read("s")
    assert notes.read_text() == "Buy milk.\n" * 100 and os.listdir(tmp_path) == ["notes.txt"]
    for url in ("mysql://ada:hunter2@127.0.0.1/db", "sqlite://ledger.db", "sqlite:ledger.db", "", 5):
        with pytest.raises(StoreError, match="sqlite:///") as raised:
            Store(url)
        assert "hunter2" not in str(raised.value)


async def test_a_postgres_error_names_its_cause_and_not_the_password(postgres_server):
    store = Store(postgres_server.url("absent").replace("postgres@", "postgres:hunter2@"))
    with pytest.raises(StoreError, match='"absent" does not exist') as raised:
        await store.read("s")
    assert "hunter2" not in f"{raised.value} {store!r}"
