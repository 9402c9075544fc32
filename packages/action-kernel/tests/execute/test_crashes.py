"""Real processes that die, race and lose their store: no effect unapproved, twice or unrecorded."""

import itertools
import os
import random
import signal
import time
from contextlib import ExitStack

import anyio
import anyio.to_thread
import pytest

from handrail_action_kernel import ActionKernel, PhaseError, Store, StoreError, Tool, action_id
from support.ledger import (
    allow,
    assert_accounted_for,
    effects_in,
    make_pay,
    reaches,
    sql,
    types,
    until,
    unwritable,
    worker,
)
from support.ledger_worker import make_kernel, pay

pytestmark = pytest.mark.anyio


def start_together(processes):
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(processes)
    for process in processes:
        print(file=process.stdin, flush=True)


@pytest.mark.parametrize(
    ("where", "left", "effects", "in_the_end"),
    [
        ("gate", None, 0, "completed"),
        ("writing asked", None, 0, "completed"),
        ("wrote asked", "pending_approval", 0, "completed"),
        ("writing approved", "pending_approval", 0, "completed"),
        ("wrote approved", "approved", 0, "completed"),
        ("precondition", "approved", 0, "completed"),
        ("writing claimed", "approved", 0, "completed"),
        ("wrote claimed", "unknown", 0, "unknown"),
        ("before the effect", "unknown", 0, "unknown"),
        ("after the effect", "unknown", 1, "unknown"),
        ("writing completed", "unknown", 1, "unknown"),
        ("wrote completed", "completed", 1, "completed"),
        ("sink", "completed", 1, "completed"),
    ],
)
async def test_a_kill_at_any_step_leaves_the_truth(store_url, tmp_path, where, left, effects, in_the_end):
    with worker("die", store_url, tmp_path, where) as process:
        assert process.wait() == -signal.SIGKILL
    async with make_kernel(store_url, tmp_path, asks=True) as kernel:
        assert [action.phase for action in await kernel.actions()] == [left] * bool(left)
        assert len(effects_in(tmp_path)) == effects
        assert [(await pay(kernel, "k")).phase for _ in range(2)] == [in_the_end] * 2
        assert len(await kernel.pending()) == (in_the_end == "unknown")
    assert len(effects_in(tmp_path)) == (effects if in_the_end == "unknown" else 1)
    assert_accounted_for(store_url, effects_in(tmp_path))


async def test_an_idempotent_tool_runs_again_after_a_kill_under_the_same_id(store_url, tmp_path):
    with worker("die", store_url, tmp_path, "after the effect", "SIGKILL", "idempotent") as process:
        process.wait()
    async with make_kernel(store_url, tmp_path, asks=True, idempotent=True) as kernel:
        action = await pay(kernel, "k")
    assert (action.phase, effects_in(tmp_path)) == ("completed", [action.id] * 2)


async def test_kills_at_random_moments_repeat_nothing(store_url, tmp_path):
    moments = random.Random(4)
    for turn in range(1, 6):
        with worker("race", store_url, tmp_path, "1000") as process:
            start_together([process])
            while len(effects_in(tmp_path)) < 2 * turn:
                assert process.stdout.readline()
            time.sleep(moments.uniform(0, 0.02))
    async with make_kernel(store_url, tmp_path, asks=True) as kernel:
        phases = [(await pay(kernel, action.key)).phase for action in await kernel.actions(limit=None)]
    assert set(phases) <= {"completed", "unknown"} and phases.count("unknown") <= 5
    assert_accounted_for(store_url, effects_in(tmp_path))


@pytest.mark.parametrize("settled", [False, True])
async def test_a_frozen_process_is_given_up_on_and_its_late_outcome_recorded(
    store_url, tmp_path, monkeypatch, settled
):
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "3600")
    with worker("die", store_url, tmp_path, "before the effect", "SIGSTOP") as process:
        os.waitpid(process.pid, os.WUNTRACED)
        async with make_kernel(store_url, tmp_path, asks=True) as kernel:
            assert (await kernel.get(action_id("k"))).phase == "executing"
            sql(store_url, "UPDATE handrail_streams SET expires = expires - 3600")
            action = await pay(kernel, "k")
            assert action.phase == "unknown"
            if settled:
                await kernel.settle(action.id, happened=False, by="ops")
            process.send_signal(signal.SIGCONT)
            assert process.wait() == 0
            assert (await kernel.get(action.id)).phase == ("failed" if settled else "completed")
            assert (await types(kernel, action))[-1] == ("late_outcome" if settled else "completed")
    assert effects_in(tmp_path) == [action.id]


async def test_eight_processes_create_one_store_and_approve_and_run_each_action_once(store_url, tmp_path):
    with ExitStack() as stack:
        racers = [stack.enter_context(worker("race", store_url, tmp_path, "10")) for _ in range(8)]
        start_together(racers)
        [heard] = {racer.communicate()[0] for racer in racers}
    assert [line.split()[0] for line in heard.splitlines()] == ["completed"] * 10
    assert effects_in(tmp_path) == [action_id(f"k{number}") for number in range(10)]
    assert sql(store_url, "SELECT count(*) FROM handrail_events WHERE type = 'approved'") == [(10,)]
    assert sql(store_url, "SELECT version FROM handrail_format") == [(2,)]
    assert_accounted_for(store_url, effects_in(tmp_path))


async def test_of_eight_processes_that_execute_one_approval_one_runs_it(store_url, tmp_path):
    async with make_kernel(store_url, tmp_path, asks=True) as kernel:
        action = await kernel.call("pay", {}, proposed_by="agent")
        await kernel.approve(action.id, approver_id="ops")
    with ExitStack() as stack:
        racers = [stack.enter_context(worker("execute", store_url, tmp_path, action.id)) for _ in range(8)]
        start_together(racers)
        winner, *losers = sorted(racer.communicate()[0].strip() for racer in racers)
    assert winner == "completed" and set(losers) <= {"lost executing", "lost completed"}
    assert effects_in(tmp_path) == [action.id]


async def test_nothing_runs_if_the_claim_cannot_be_written(store_url):
    paid = []
    async with ActionKernel(allow, tools=[make_pay(paid)], store=store_url) as kernel:
        approved = await kernel.arbitrate(kernel.propose(tool="pay", inputs={"amount": 1}, proposed_by="a"))
        with unwritable(store_url):
            with pytest.raises(StoreError, match="cannot be written"):
                await kernel.execute(approved)
            with pytest.raises(StoreError, match="cannot be written"):
                await kernel.call("pay", {"amount": 2}, proposed_by="a")
        assert paid == [] and [action.phase for action in await kernel.actions()] == ["approved"]
        assert (await kernel.execute(approved)).phase == "completed"
    assert paid == [(1, "ada")]


def test_nothing_runs_on_a_full_disk(tmp_path):
    url = f"sqlite:///{tmp_path / 'store.db'}"
    with worker("fill_the_disk", url, tmp_path) as process:
        refusal, afterwards = process.communicate()[0].splitlines()
    assert "cannot be written" in refusal and afterwards == "1 completed"
    assert_accounted_for(url, effects_in(tmp_path))


async def test_if_the_outcome_cannot_be_written_only_the_write_is_retried_and_nobody_is_told(store_url):
    runs, told, fault, ran = [], [], ExitStack(), anyio.Event()

    async def break_the_store(inputs, ctx):
        runs.append(ctx.action_id)
        fault.enter_context(unwritable(store_url))
        ran.set()
        return "done"

    async def call():
        told.append((await kernel.call("pay", {}, proposed_by="a")).phase)

    tool = Tool(name="pay", execute=break_the_store, sandbox="read", effects=["external_call"])
    kernel = ActionKernel(allow, None, lambda seen: told.append(seen.payload), tools=[tool], store=store_url)
    async with kernel, anyio.create_task_group() as tasks:
        tasks.start_soon(call)
        await ran.wait()
        await anyio.sleep(0.3)
        assert told == [] and (await kernel.get(runs[0])).phase == "executing"
        fault.close()
    assert told == ["done", "completed"] and len(runs) == 1


async def test_the_event_loop_runs_on_while_another_process_holds_the_lock(store_url, tmp_path):
    paid = []
    async with ActionKernel(allow, tools=[make_pay(paid)], store=store_url) as kernel:
        await kernel.pending()
        with worker("hold_lock", store_url, tmp_path) as holder:
            holder.stdout.readline()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: kernel.call("pay", {"amount": 1}, proposed_by="a"))
                for _ in range(30):  # A stalled loop would never get to release the lock.
                    await anyio.sleep(0.01)
                assert paid == [] and await kernel.pending() == []
                holder.stdin.close()
    assert paid == [(1, "ada")]


async def test_a_dead_processs_lease_is_free_at_once(store_url, tmp_path):
    store = Store(store_url)
    with worker("hold_lease", store_url, tmp_path, "run-1") as holder:
        holder.stdout.readline()
        assert await store.is_leased("run-1")
    async with store.lease("run-1") as lease:
        assert lease.name == "run-1"
    await store.aclose()


async def test_a_database_that_is_down_when_the_tool_ends_loses_no_outcome(postgres_server, postgres_url):
    runs, down = [], anyio.Event()

    async def crash_the_database(inputs, ctx):
        runs.append(ctx.action_id)
        await anyio.to_thread.run_sync(postgres_server.stop)
        down.set()
        return "done"

    tool = Tool(name="pay", execute=crash_the_database, sandbox="read", effects=["external_call"])
    async with ActionKernel(allow, tools=[tool], store=postgres_url) as kernel:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: kernel.call("pay", {}, proposed_by="a"))
            await down.wait()
            await anyio.to_thread.run_sync(postgres_server.start)
        assert (await reaches(kernel, runs[0], "completed")).observation.payload == "done"
        with pytest.raises(PhaseError):
            await kernel.execute(await kernel.get(runs[0]))
    assert_accounted_for(postgres_url, runs)


@pytest.mark.parametrize("fault", ["restart", "cut connections"])
async def test_calls_in_flight_survive_a_database_fault(postgres_server, postgres_url, tmp_path, fault):
    outcomes, over = [], anyio.Event()

    async def keep_paying(name):
        while not over.is_set():
            outcomes.append((await pay(kernel, f"{name}-{len(outcomes)}")).phase)

    async def some_more():
        wanted = len(outcomes) + 3

        async def reached():
            return len(outcomes) >= wanted

        await until(reached)

    def cut():
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        sql(postgres_url, f"SELECT pg_terminate_backend(pid) FROM {others}")

    async with make_kernel(postgres_url, tmp_path, asks=True) as kernel, anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(keep_paying, name)
        for strike in [postgres_server.restart] if fault == "restart" else [cut] * 8:
            await some_more()
            await anyio.to_thread.run_sync(strike)
        await some_more()
        over.set()
    assert outcomes == ["completed"] * len(effects_in(tmp_path))
    assert_accounted_for(postgres_url, effects_in(tmp_path))


@pytest.mark.parametrize("committed", [False, True])
async def test_a_write_whose_commit_gets_no_reply_takes_effect_once(postgres_url, monkeypatch, committed):
    import psycopg

    commit, breaks = psycopg.Connection.commit, itertools.cycle([True, False])

    def lose_the_reply(connection):
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE or not next(breaks):
            return commit(connection)
        if committed:
            commit(connection)
        connection.close()
        raise psycopg.OperationalError("The connection broke.")

    async with ActionKernel(allow, tools=[make_pay(paid := [])], store=postgres_url) as kernel:
        await kernel.pending()
        monkeypatch.setattr(psycopg.Connection, "commit", lose_the_reply)
        action = await kernel.call("pay", {"amount": 1}, proposed_by="a")
        await kernel.store.append("s", [("once", {})], expected_seq=None)
        assert await types(kernel, action) == ["proposed", "allowed", "claimed", "completed"]
        assert len(await kernel.store.read("s")) == len(paid) == 1
