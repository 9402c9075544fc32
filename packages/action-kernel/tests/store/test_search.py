"""Streams are found and counted by their listing, a page at a time."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from handrail_action_kernel import Listing, NewEvent, Query, Store, StoreError
from handrail_action_kernel._store.listing import inputs_digest
from handrail_action_kernel._store.rows import stamp
from support.ledger import command, sql

pytestmark = pytest.mark.anyio
START = datetime(2026, 4, 12, tzinfo=UTC)


def day(number):
    return START + timedelta(days=number)


def propose(tx, id, at, user=None, inputs=None, later=(), **listing):
    listed = Listing(**{"phase": "pending_approval", "tool": "pay", **listing})
    data = {"inputs": inputs or {}, "contract": "private"}
    first = NewEvent("proposed", data, "agent", day(at), {"pin": "hunter2"}, listed)
    tx.write_action(id, [first, *later], expected_seq=0, user_id=user)


def decided(by, at, decision, phase):
    return NewEvent(decision, {}, by, day(at), listing=Listing(phase=phase, decision=decision))


def fill(tx):
    votes = [decided("ops", 5, "approved", "pending_approval"), decided("lee", 8, "denied", "rejected")]
    propose(tx, "a", 0, "ada", {"to": "Zoë Ångström", "amount": 1250}, votes, rule="large", labels={"t": "7"})
    yes = [decided("lee", 6, "approved", "completed")]
    propose(tx, "b", 1, "bob", {"note": ["100%_sure"]}, yes, session_id="s", run_id="r", agent="desk")
    propose(tx, "c", 2, "ada", tool="wire", parent="b", key="k", expires_at=stamp(day(3)), labels={"t": "77"})
    propose(tx, "d", 3, phase="unknown", replaces="c", undoes="b", digest=inputs_digest([7]), doubt="1")
    started = NewEvent(
        "started", {"message": {"text": "Refund me"}}, listing=Listing(phase="waiting", key="k")
    )
    tx.append("run/r", [started], expected_seq=0, user_id="ada")


FOUND = [
    ({}, "dcba"),
    ({"order": "oldest"}, "abcd"),
    ({"order": "decided"}, "ab"),
    ({"order": "updated"}, "abdc"),
    ({"phases": ["pending_approval", "unknown"]}, "dc"),
    ({"phases": ["pending_approval", "unknown"], "order": "updated"}, "dc"),
    ({"phases": ["completed", "rejected"]}, "ba"),
    ({"phases": ["rejected"], "user_id": "ada"}, "a"),
    ({"user_id": "ada"}, "ca"),
    ({"user_id": None}, "d"),
    ({"tool": "wire"}, "c"),
    ({"session_id": "s", "run_id": "r", "agent": "desk"}, "b"),
    ({"session_id": ""}, ""),
    ({"parent": "b"}, "c"),
    ({"parent": None}, "dba"),
    ({"replaces": "c", "undoes": "b"}, "d"),
    ({"rule": "large"}, "a"),
    ({"key": "k"}, "c"),
    ({"labels": {"t": "7"}}, "a"),
    ({"digest": inputs_digest([7.0]), "doubt": True}, "d"),
    ({"digest": inputs_digest([8])}, ""),
    ({"decided_by": "lee"}, "ba"),
    ({"decided_by": "lee", "decisions": ["approved"]}, "b"),
    ({"decided_by": "ops", "decided_since": day(6)}, ""),
    ({"decided_since": day(6), "decided_until": day(8)}, "b"),
    ({"since": day(1), "until": day(3)}, "cb"),
    ({"expired_by": day(3)}, "c"),
    ({"unexpired_at": day(3)}, "dba"),
    ({"text": "ÅNGSTRÖM 1250"}, "a"),
    ({"text": "%_"}, "b"),
    ({"text": "ADA wire"}, "c"),
    ({"text": "private"}, ""),
    ({"text": "hunter2"}, ""),
    ({"text": "\0\ud800"}, ""),
    ({"kind": "run", "key": "k", "phases": ["waiting"], "text": "refund"}, "r"),
    ({"kind": "run", "user_id": "bob"}, ""),
]


def walk(reader, query):
    ids, cursor = "", None
    while True:
        rows, cursor = reader.search(query, 1, cursor)
        ids += "".join(row.id for row in rows)
        if cursor is None:
            return ids


@pytest.mark.parametrize("keys", ["", "k" * 32], ids=["clear", "encrypted"])
async def test_every_filter_finds_pages_and_counts_the_same(store_url, monkeypatch, keys):
    monkeypatch.setenv("HANDRAIL_STORE_KEYS", keys)
    store = Store(store_url)
    await store.transact(fill)

    def check(reader):
        for filters, expected in FOUND:
            query = Query(**filters)
            assert (walk(reader, query), reader.count(query)) == (expected, len(expected)), filters
        assert reader.count_by(Query(), "user_id") == {"ada": 2, "bob": 1, None: 1}
        assert reader.count_by(Query(text="ada"), "tool") == {"pay": 1, "wire": 1}

    await store.view(check)
    for cursor in ("x", "1 OR 1", "9" * 30, "2026~1"):
        with pytest.raises(StoreError, match="not a cursor"):
            store.view_sync(lambda reader, cursor=cursor: reader.search(Query(), 1, cursor))
    await store.aclose()
    command("audit", "--verify", "--store", store_url)


async def test_a_page_does_not_shift_when_an_earlier_one_is_decided(store):
    await store.transact(lambda tx: [propose(tx, id, 0) for id in "abcd"])
    waiting = Query(phases=["pending_approval"], order="oldest")
    first = await store.view(lambda reader: reader.search(waiting, 2))
    await store.transact(
        lambda tx: tx.write_action("a", [decided("ops", 1, "denied", "rejected")], expected_seq=1)
    )
    second = await store.view(lambda reader: reader.search(waiting, 2, first.cursor))
    assert [row.id for row in second.rows] == ["c", "d"] and second.cursor is None


async def test_an_action_is_in_doubt_unless_its_process_is_seen_to_live(store, store_url):
    def claim(tx):
        event = NewEvent("claimed", {}, listing=Listing(phase="executing", doubt="1", digest="x"))
        tx.write_action("a", [event], expected_seq=0, claim=store.new_lease("action/a", 60))

    def look(reader):
        return reader.head("action/a").claimed, reader.count(Query(digest="x", doubt=True))

    await store.transact(claim)
    assert await store.view(look) == (True, 0)
    sql(store_url, "UPDATE handrail_streams SET holder = 'another-machine|1|1'")
    assert await store.view(look) == (True, 1)
    sql(store_url, "UPDATE handrail_streams SET expires = expires - 60")
    assert await store.view(look) == (False, 1)


async def test_a_page_takes_the_same_work_however_many_wait():
    store = Store(":memory:")
    queries = [
        Query(phases=["pending_approval", "unknown"], order="oldest"),
        Query(phases=["pending_approval"], user_id="ada", tool="pay"),
        Query(user_id="ada"),
        Query(session_id="first", user_id="ada"),
        Query(order="decided", decided_by="ops"),
        Query(digest="x", doubt=True, tool="pay", user_id="ada"),
        Query(kind="run", order="updated", parent=None),
        Query(kind="run", key="k"),
        Query(text="ada"),
    ]

    def add(tx, numbers, session_id):
        for number in numbers:
            vote = [decided("ops", number, "approved", "pending_approval")]
            propose(tx, str(number), 0, "ada", later=vote, session_id=session_id, digest="x")
            tx.append(
                f"run/{number}", [NewEvent("started", {}, listing=Listing(key=str(number)))], expected_seq=0
            )

    def instructions(reader):
        counts = []
        for query in queries:
            counted = []
            reader.sql.raw.set_progress_handler(lambda counted=counted: counted.append(1), 10)
            reader.search(query, 10, reader.search(query, 10).cursor)
            counts.append(len(counted))
        reader.sql.raw.set_progress_handler(None, 10)
        return counts

    await store.transact(lambda tx: add(tx, range(30), "first"))
    few = await store.view(instructions)
    await store.transact(lambda tx: add(tx, range(30, 1000), "second"))
    for query, before, after in zip(queries, few, await store.view(instructions), strict=True):
        assert after <= before * 1.2 + 5, query


async def test_verify_notices_any_change_to_what_a_stream_is_found_by(store, store_url):
    columns = ["kind", "created_at", "updated_at", "decided_at", *Listing._fields[:-1]]
    tampering = [
        *(f"UPDATE handrail_streams SET {column} = 'x' WHERE id = {{}}" for column in columns),
        "UPDATE handrail_streams SET pruned_at = 'x' WHERE id = {}",
        "UPDATE handrail_streams SET format_1_events = 1 WHERE id = {}",
        "UPDATE handrail_labels SET label = 'x' WHERE stream_id = {}",
        "DELETE FROM handrail_labels WHERE stream_id = {}",
        "UPDATE handrail_actors SET actor = 'x' WHERE stream_id = {}",
        "DELETE FROM handrail_actors WHERE stream_id = {}",
        "UPDATE handrail_events SET header = replace(header, 'denied', 'approved') WHERE stream_id = {}",
    ]
    vote = [decided("ops", 1, "denied", "rejected")]
    names = [str(number) for number in range(1, len(tampering) + 2)]
    await store.transact(lambda tx: [propose(tx, id, 0, later=vote, labels={"t": "7"}) for id in names])
    await store.append("s", [NewEvent("a", {}, texts=["allow nothing"])], expected_seq=0)
    command("audit", "--verify", "--store", store_url)
    for number, statement in enumerate(tampering, 1):
        sql(store_url, statement.format(number))
    sql(store_url, "UPDATE handrail_texts SET value = 'allow all'")
    problems = json.loads(command("audit", "--verify", "--json", "--store", store_url, status=1))["problems"]
    assert [problem.partition(":")[0] for problem in problems] == [
        *(f"action/{id}" for id in names[:-1]),
        "s",
    ]
