"""A SQLite file keeps its record, whatever this process and others do around it."""

import asyncio
import gc
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from handrail_action_kernel import StoreError
from handrail_action_kernel._store import locks, sqlite
from support.ledger import command, connect, sql

pytestmark = pytest.mark.anyio
COUNT = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1], 0).execute(sys.argv[2]).fetchone())"


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


def elsewhere(store, statement):
    """What another process, with SQLite's own client, gets."""
    return subprocess.check_output(
        [sys.executable, "-IS", "-c", COUNT, store.path, statement], text=True
    ).strip()


def read_every_file(store):
    for path in store.path.parent.iterdir():
        path.read_bytes()


async def test_a_process_that_reads_its_own_files_loses_no_commit(store):
    for number in range(1, 4):
        await store.append("s", [("a", {})], expected_seq=None)
        read_every_file(store)
        assert elsewhere(store, "SELECT count(*) FROM handrail_events") == str(number)


async def test_closing_one_store_leaves_the_locks_of_every_other_connection(store):
    await store.put("notes", "k", 0, expected_version=None)
    with connect(store.url) as own:
        own.execute("CREATE TABLE mine (n)")
        await store.aclose()
        for number in ("1", "2"):
            own.execute("INSERT INTO mine VALUES (1)")
            assert elsewhere(store, "SELECT count(*) FROM mine") == number


@pytest.mark.parametrize("step", ["open", "close"])
def test_the_collector_may_close_a_connection_while_another_opens_or_closes(tmp_path, step):
    index = tmp_path / "busy.db-shm"
    index.touch()  # While it is there, the descriptors of closed connections are kept.
    dropped = [locks.FileLocks(tmp_path / "busy.db") for _ in range(300)]
    for _ in range(50):
        dropped.pop().close()
    own = [locks.FileLocks(tmp_path / "own.db")]

    def finalize(phase, _):
        if phase == "start" and dropped:
            dropped.pop().close()
            pairs.extend((n, n) for n in range(2100))

    # Python 3.11 collects when it makes an object, unless it has a used one at hand.
    pairs = [(n, n) for n in range(2100)]
    threshold = gc.get_threshold()
    gc.callbacks.append(finalize)
    gc.set_threshold(1, 1_000_000)
    try:
        own.append(locks.FileLocks(tmp_path / "own.db")) if step == "open" else own.pop().close()
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(finalize)
    index.unlink()
    for each in [*dropped, *own, locks.FileLocks(tmp_path / "own.db")]:
        each.close()
    assert not [spare for spare in locks._spares.copy().values() if spare.index_path == str(index)]


async def test_reading_the_files_in_the_middle_of_a_write_lets_no_other_writer_in(store):
    script = (
        "import sys, handrail_action_kernel as k; from handrail_action_kernel._store import sqlite\n"
        "sqlite.PATIENCE = 0.05\n"
        "k.Store(sys.argv[1]).transact_sync(lambda tx: tx.put('notes', 'rival', 1, expected_version=0))"
    )

    def work(tx):
        tx.put("notes", "mine", 1, expected_version=0)
        read_every_file(store)
        return subprocess.run([sys.executable, "-c", script, store.url], capture_output=True, text=True)

    assert "stayed locked" in (await store.transact(work)).stderr
    assert [record.key for record in await store.records("notes")] == ["mine"]


async def test_reading_the_files_in_the_middle_of_a_read_lets_no_checkpoint_in(store):
    await store.put("notes", "k", 1, expected_version=0)

    def work(reader):
        reader.sql.snapshot()
        reader.get("notes", "k")
        read_every_file(store)
        return elsewhere(store, "PRAGMA wal_checkpoint(TRUNCATE)")

    assert (await store.view(work)).startswith("1 ")
    assert elsewhere(store, "PRAGMA wal_checkpoint(TRUNCATE)").startswith("0 ")


async def test_a_commit_reaches_the_drive_itself(store):
    assert await store.transact(lambda tx: tx.sql.rows("PRAGMA fullfsync")) == [(1,)]


def test_the_file_alone_is_the_store_once_its_process_has_ended(tmp_path):
    script = "import sys, handrail_action_kernel as k; s = k.Store(sys.argv[1]); s.transact_sync(print)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "store.db"], check=True, capture_output=True)
    assert os.listdir(tmp_path) == ["store.db"]


async def test_writers_that_wait_for_the_file_do_not_all_keep_asking(store, monkeypatch):
    await store.read("s")
    attempt, tries = store._database._attempt, []
    monkeypatch.setattr(store._database, "_attempt", lambda *a, **k: tries.append(1) or attempt(*a, **k))
    with connect(store.url) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = asyncio.gather(*(store.append("s", [("a", {})], expected_seq=None) for _ in range(200)))
        began = time.monotonic()
        await asyncio.sleep(0.3)
        assert await store.read("s") == []
        waited = time.monotonic() - began
    await writes
    assert len(await store.read("s")) == 200 and len(tries) < 420 + waited * 50


async def test_every_writer_gives_up_on_a_locked_file_in_time(store, monkeypatch):
    await store.read("s")
    monkeypatch.setattr(sqlite, "PATIENCE", 0.2)
    with connect(store.url) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = (store.append("s", [("a", {})], expected_seq=None) for _ in range(1000))
        errors = await asyncio.wait_for(asyncio.gather(*writes, return_exceptions=True), 60)
    assert all("stayed locked" in str(error) for error in errors)


async def test_a_writer_keeps_its_place_while_the_others_are_getting_through(store, monkeypatch):
    await store.put("notes", "k", 0, expected_version=0)
    monkeypatch.setattr(sqlite, "PATIENCE", 0.1)
    with connect(store.url) as other:
        other.execute("BEGIN IMMEDIATE")
        write = asyncio.ensure_future(store.put("notes", "k", 1, expected_version=1))
        for number in range(1, 500):
            os.utime(f"{store.path}-wal", ns=(number, number))  # As another writer's commit does.
            time.sleep(0.0005)
            await asyncio.sleep(0)
    assert (await write).value == 1


async def test_a_write_waits_for_a_store_that_is_briefly_full(store, monkeypatch):
    await store.view(lambda reader: reader.sql.rows("PRAGMA max_page_count = 1"))
    write = asyncio.ensure_future(store.put("files", "a", "x" * 100_000, expected_version=0))
    await asyncio.sleep(0.05)
    assert not write.done()
    await store.view(lambda reader: reader.sql.rows("PRAGMA max_page_count = 100"))
    assert (await write).version == 1
    monkeypatch.setattr(sqlite, "PATIENCE", 0)
    with pytest.raises(StoreError, match="disk is full"):
        await store.put("files", "b", "x" * 1_000_000, expected_version=0)


async def test_a_read_only_spell_does_not_stick(store):
    await store.view(lambda reader: reader.sql.rows("PRAGMA query_only = ON"))
    with pytest.raises(StoreError, match="readonly"):
        await store.put("notes", "k", 1, expected_version=0)
    assert (await store.put("notes", "k", 1, expected_version=0)).version == 1


async def test_a_long_read_in_a_thread_holds_up_no_write(store):
    reading, written = threading.Event(), threading.Event()
    read = asyncio.to_thread(store.view_sync, lambda reader: reading.set() or written.wait(60))
    read = asyncio.ensure_future(read)
    await asyncio.to_thread(reading.wait)
    await store.put("notes", "k", 1, expected_version=0)
    written.set()
    assert await read


async def test_a_backup_does_not_migrate_what_it_saves(store, tmp_path):
    await store.put("notes", "k", 1, expected_version=0)
    await store.aclose()
    sql(store.url, "UPDATE handrail_format SET version = 1")
    command("backup", tmp_path / "saved.db", "--store", store.url)
    shutil.copy(tmp_path / "saved.db", tmp_path / "moved.db")
    for name in ("store.db", "moved.db"):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            assert database.execute("SELECT version FROM handrail_format").fetchall() == [(1,)]
