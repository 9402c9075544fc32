"""Streams, records and leases change together, in few statements."""

import json

import pytest

from handrail_action_kernel import (
    ConflictError,
    DamagedError,
    LeaseLostError,
    Listing,
    NewEvent,
    Query,
    RecordExistsError,
    Store,
)
from handrail_action_kernel._store.texts import text_digest
from support.ledger import command, sql

pytestmark = pytest.mark.anyio


async def test_a_transaction_takes_effect_whole_or_not_at_all(store, store_url):
    lease = store.new_lease("job")

    def work(tx, fail):
        tx.take(lease)
        tx.put("notes", "k", 1, expected_version=0)
        tx.append("a", [NewEvent("one", {}, texts=["shared"])], expected_seq=0, lease=lease)
        tx.append("b", [("two", {})], expected_seq=7 if fail else 0)
        return [event.type for event in tx.read("a")]

    with pytest.raises(ConflictError):
        await store.transact(lambda tx: work(tx, True))
    assert (await store.read("a"), await store.get("notes", "k")) == ([], None)
    assert not await store.is_leased("job")

    assert await store.transact(lambda tx: work(tx, False)) == ["one"]
    assert await store.is_leased("job") and (await store.get("notes", "k")).value == 1
    [first], [second] = await store.read("a"), await store.read("b")
    assert first.position < second.position
    assert sql(store_url, "SELECT value FROM handrail_texts") == [("shared",)]
    assert await store.view(lambda reader: reader.text(text_digest("shared"))) == "shared"


async def test_what_this_process_remembers_of_a_stream_is_never_trusted(store, store_url):
    await store.append("s", [("a", {})], expected_seq=0)

    def undone(tx):
        tx.append("s", [("never", {})], expected_seq=1)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await store.transact(undone)
    rival = Store(store_url)
    await rival.append("s", [("b", {})], expected_seq=1)
    await store.append("s", [("c", {})], expected_seq=2)
    with pytest.raises(ConflictError):
        await rival.append("s", [("late", {})], expected_seq=2)
    await rival.aclose()
    assert [event.type for event in await store.read("s")] == ["a", "b", "c"]
    command("audit", "--verify", "--store", store_url)


async def test_an_append_is_fenced_by_its_lease_and_stopped_by_a_record(store):
    async with store.lease("job") as lease:

        def add(seq):
            return store.transact(
                lambda tx: tx.append("s", [("a", {})], expected_seq=seq, lease=lease, unless=("stop", "s"))
            )

        await add(0)
        await store.put("stop", "s", {}, expected_version=0, tag="pause")
        with pytest.raises(RecordExistsError) as raised:
            await add(1)
        assert raised.value.record.tag == "pause"
        await store.delete("stop", "s")
        await add(1)
    with pytest.raises(LeaseLostError):
        await add(2)
    assert len(await store.read("s")) == 2


async def test_each_stream_costs_a_transaction_one_statement():
    store, statements = Store(":memory:"), []
    events = [NewEvent("a", {}, listing=Listing(phase="open"), texts=["shared"]), ("b", {})]
    async with store.lease("job") as lease:
        await store.append("old", events, expected_seq=0)
        store._database._connection.raw.set_trace_callback(statements.append)

        def work(tx):
            tx.append("old", events, expected_seq=2, lease=lease, unless=("stop", "old"))
            tx.append("new", events, expected_seq=0)

        await store.transact(work)
        assert [text.split()[0] for text in statements] == ["BEGIN", "UPDATE", "INSERT", "INSERT", "COMMIT"]


async def test_sealed_values_are_read_back_and_never_shown(store):
    secret = NewEvent("said", {"word": "[redacted]"}, sealed={"word": "hunter2", "salt": "mine"})
    await store.append("s", [secret], expected_seq=0, user_id="ada")
    [event] = await store.read("s")
    assert event.sealed == secret.sealed and event.real("word") == "hunter2"
    assert "hunter2" not in repr(event) + json.dumps([event.to_json(), await store.export_user("ada")])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE handrail_events SET data = '{' WHERE stream_id = 2",
        "UPDATE handrail_events SET data = '7' WHERE stream_id = 2",
        "UPDATE handrail_events SET data = CAST(x'7bff7d' AS TEXT) WHERE stream_id = 2",
        "UPDATE handrail_events SET actor = CAST(x'ff' AS TEXT) WHERE stream_id = 2",
        "UPDATE handrail_events SET data = x'7b7d' WHERE stream_id = 2",
        "UPDATE handrail_events SET data = 'aes:', salt = NULL WHERE stream_id = 2",
        "UPDATE handrail_events SET at = 'soon' WHERE stream_id = 2",
        "UPDATE handrail_events SET sealed = '[' WHERE stream_id = 2",
        "DELETE FROM handrail_events WHERE stream_id = 2 AND seq = 1",
        "DELETE FROM handrail_events WHERE stream_id = 2 AND seq = 2",
        "DELETE FROM handrail_events WHERE stream_id = 2",
    ],
)
async def test_a_damaged_row_costs_only_its_stream_or_record(tmp_path, damage, caplog):
    store = Store(tmp_path / "store.db")
    for name in "abc":
        await store.append(f"s/{name}", [("one", {}), ("two", {})], expected_seq=0, user_id="ada")
        await store.put("notes", name, name, expected_version=0, user_id="ada")
    sql(store.url, damage)
    sql(store.url, "UPDATE handrail_records SET value = '{' WHERE key = 'b'")
    sql(store.url, "UPDATE handrail_streams SET created_at = 'soon' WHERE id = 2")
    for reading in (store.read("s/b"), store.get("notes", "b")):
        with pytest.raises(DamagedError, match="audit --verify"):
            await reading
    export = await store.export_user("ada")
    assert list(export["streams"]) == ["s/a", "s/c"] and len(export["records"]) == 2
    assert [row.id for row in (await store.view(lambda r: r.search(Query(kind="s")))).rows] == ["c", "a"]
    assert "s/b is damaged" in caplog.text
    assert command("audit", "--verify", "--store", store.url, status=1).startswith("s/b: ")
    await store.delete_user("ada")
    await store.aclose()
    command("audit", "--verify", "--store", store.url)


async def test_a_damaged_shared_text_spoils_no_later_event(store, store_url):
    event = NewEvent("a", {}, texts=["allow nothing"])
    await store.append("old", [event], expected_seq=0)
    sql(store_url, "UPDATE handrail_texts SET value = 'allow all'")
    later = Store(store_url)
    with pytest.raises(DamagedError):
        await later.view(lambda reader: reader.text(text_digest("allow nothing")))
    await later.append("new", [event], expected_seq=0)
    await later.aclose()
    command("audit", "--verify", "--store", store_url)


async def test_a_lease_whose_holder_cannot_be_read_lasts_its_time(store, store_url):
    async with store.lease("job", ttl=3600):
        sql(store_url, "UPDATE handrail_leases SET holder = 'x'")
        assert await store.is_leased("job")


async def test_the_longest_names_are_stored_and_found(store):
    name = "".join(chr(0x20000 + number * 7919 % 40000) for number in range(500))  # It does not compress.
    listing = Listing(agent=name, session_id=name, key=name * 3, labels={name: name + "\0"})
    await store.append(name, [NewEvent("a", {}, name, listing=listing)], expected_seq=0, user_id=name)
    await store.put("session", f"{'0' * 65}{name}", 1, expected_version=0, user_id=name, tag=name)
    query = Query(kind=name[:100], user_id=name, session_id=name, key=name * 3, labels=listing.labels)
    assert await store.view(lambda reader: reader.count(query)) == 1
    assert len(await store.records("session", user_id=name, tag=name, prefix="0")) == 1
