"""Jobs for the processes that the ledger's tests start, race and kill: ``JOB URL FOLDER [ARGUMENT...]``."""

import asyncio
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from handrail_action_kernel import ActionKernel, Decision, PhaseError, Store, StoreError, Tool, Transaction
from handrail_action_kernel._store import sqlite


def make_kernel(url, folder, *, asks=False, idempotent=False, passing=lambda place: None):
    """A kernel whose tool counts its effects in a file. It calls ``passing`` at each step."""

    async def gate(action):
        passing("gate")
        return Decision.ask() if asks else Decision.allow()

    async def checker(precondition):
        passing("precondition")
        return {"holds": True}

    async def pay(inputs, ctx):
        passing("before the effect")
        with Path(folder, "effects").open("a") as effects:
            effects.write(f"{ctx.action_id}\n")
        passing("after the effect")
        await asyncio.sleep(0.002)
        return os.getpid()

    async def sink(observation):
        passing("sink")

    terms = {"sandbox": "read", "effects": ["external_call"], "preconditions": ["open"]}
    tool = Tool(name="pay", execute=pay, idempotent=idempotent, **terms)
    return ActionKernel(gate, checker, sink, tools=[tool], store=url)


async def pay(kernel, key):
    """Take one payment as far as it goes, approving it if it asks."""
    action = await kernel.call("pay", {"for": key}, proposed_by="agent", key=key)
    if action.phase == "pending_approval":
        with suppress(PhaseError):
            await kernel.approve(action.id, approver_id=f"ops-{os.getpid()}")
        action = await kernel.call("pay", {"for": key}, proposed_by="agent", key=key)
    return action


def wait_for_the_word():
    print("ready", flush=True)
    sys.stdin.readline()


async def die(url, folder, where, signal_name="SIGKILL", idempotent=""):
    """Send this process a signal at one step of an action that needs approval."""

    def passing(place):
        if place == where:
            os.kill(os.getpid(), signal.Signals[signal_name])

    # No callback lies inside a transaction or just after one, so these two steps are wrapped.
    write_action, transact, written = Transaction.write_action, Store.transact, []

    def writing(tx, id, events, **options):
        write_action(tx, id, events, **options)
        written.append(events[-1].type)
        passing(f"writing {written[-1]}")

    async def transacting(store, work, **options):
        result = await transact(store, work, **options)
        passing(f"wrote {written[-1]}")
        return result

    Transaction.write_action, Store.transact = writing, transacting
    await pay(make_kernel(url, folder, asks=True, idempotent=bool(idempotent), passing=passing), "k")


async def race(url, folder, count):
    """Propose, approve and call the same actions as every other racer, on a store that may be new."""
    kernel = make_kernel(url, folder, asks=True)
    wait_for_the_word()
    for number in range(int(count)):
        action = await pay(kernel, f"k{number}")
        print(action.phase, action.observation and action.observation.payload, flush=True)


async def execute(url, folder, id):
    kernel = make_kernel(url, folder, asks=True)
    action = await kernel.get(id)
    wait_for_the_word()
    try:
        print((await kernel.execute(action)).phase)
    except PhaseError as error:
        print("lost", error.action.phase)


async def fill_the_disk(url, folder):
    """Pay until the system refuses to let a file grow."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def passing(place):  # There is room for the outcome, and none for the next claim.
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]) if place == "sink" else limits)

    kernel = make_kernel(url, folder, passing=lambda place: place == "sink" and passing(place))
    await pay(kernel, "first")
    sqlite.PATIENCE = 0.1  # A full disk is waited out like a lock.
    try:
        await pay(kernel, "second")
    except StoreError as error:
        print(error)
    passing("room again")
    print(len(Path(folder, "effects").read_text().split()), (await pay(kernel, "second")).phase)


async def hold_lease(url, folder, name):
    async with Store(url).lease(name, ttl=3600):
        wait_for_the_word()


async def hold_lock(url, folder):
    """Keep writers out, as an open transaction in a database shell does."""
    if url.startswith("postgresql"):
        import psycopg

        connection = psycopg.connect(url)
        connection.execute("LOCK handrail_streams IN EXCLUSIVE MODE")
    else:
        import sqlite3

        connection = sqlite3.connect(Store(url).path)
        connection.execute("BEGIN IMMEDIATE")
    wait_for_the_word()
    connection.close()


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
