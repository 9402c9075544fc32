"""Whatever a real client raises, a caller that always tries again causes each effect at most once."""

import asyncio
import inspect
import socket
import subprocess
import sys
import threading
from uuid import uuid4

import anyio.to_thread
import pytest

from handrail_action_kernel import ActionKernel, Tool, ToolError, note_for_model
from support.bank import CLIENTS, FAULTS, PATIENCE, Bank
from support.ledger import allow, sql

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def bank():
    with Bank() as bank:
        yield bank


def paying(work, **declaration):
    declaration = {"sandbox": "read", "effects": ["external_call"], **declaration}
    return Tool(name="pay", execute=lambda inputs, ctx: work(), **declaration)


async def tries(tool, times=3):
    """The actions of a caller that makes the same call again, whatever it is told."""
    kernel = ActionKernel(allow, store=":memory:")
    return [await kernel.call(tool, {}, proposed_by="agent", session_id="chat") for _ in range(times)]


async def phases(tool, times=3):
    return [action.phase for action in await tries(tool, times)]


def raising(error):
    def work():
        raise error

    return work


async def bare(send):
    await send()


async def wrapped(send):
    try:
        await send()
    except Exception as error:
        raise RuntimeError("The payment failed.") from error


async def disowned(send):
    try:
        await send()
    except Exception:
        raise ValueError("The payment failed.") from None


async def with_a_broken_handler(send):
    try:
        await send()
    except Exception:
        {}["log"]


async def in_a_task_group(send):
    async with asyncio.TaskGroup() as group:
        group.create_task(send())


def sender(client, url, seconds=30):
    async def send():
        if inspect.iscoroutinefunction(client):
            await client(url, seconds)
        else:
            await anyio.to_thread.run_sync(client, url, seconds)

    return send


UNKNOWN_THEN_ASKS = ["unknown", "pending_approval", "pending_approval"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_request_that_got_no_answer_is_sent_once(bank, client, fault):
    for point in (bare, wrapped, disowned, with_a_broken_handler, in_a_task_group):
        name = uuid4().hex
        send = sender(CLIENTS[client], bank.url(fault, name), PATIENCE.get(fault, 30))
        actions = await tries(paying(lambda point=point, send=send: point(send)))
        assert [action.phase for action in actions] == UNKNOWN_THEN_ASKS, (point, actions[0].reason)
        assert bank.times_paid(name) == 1


@pytest.mark.parametrize("point", [bare, wrapped])
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_refused_connection_is_a_sure_failure(bank, client, point):
    send = sender(CLIENTS[client], bank.url("refused", "never"))
    actions = await tries(paying(lambda: point(send)))
    assert [(action.phase, action.partial) for action in actions] == [("failed", False)] * 3


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_time_out_while_connecting_is_a_sure_failure(client, monkeypatch):
    monkeypatch.setattr("support.bank.SECONDS_TO_CONNECT", 0.05)
    with socket.socket() as full, socket.socket() as first:
        full.bind(("127.0.0.1", 0))
        full.listen(0)
        first.connect(full.getsockname())
        send = sender(CLIENTS[client], f"http://127.0.0.1:{full.getsockname()[1]}/pay/never", 0.05)
        assert await phases(paying(send), 2) == ["failed"] * 2


# Python does not chain the first error to one that reaches aiohttp through a future.
@pytest.mark.parametrize("client", sorted(CLIENTS.keys() - {"aiohttp"}))
async def test_a_refusal_after_a_time_out_does_not_clear_the_doubt(bank, client):
    name = uuid4().hex

    async def pay_here_or_there():
        try:
            await sender(CLIENTS[client], bank.url("hangs up", name))()
        except Exception:
            if inspect.iscoroutinefunction(CLIENTS[client]):
                await CLIENTS[client](bank.url("refused", name), 30)
            CLIENTS[client](bank.url("refused", name), 30)

    assert await phases(paying(pay_here_or_there)) == UNKNOWN_THEN_ASKS
    assert bank.times_paid(name) == 1


@pytest.mark.parametrize("client", CLIENTS)
async def test_any_other_error_fails_and_its_repeat_asks(bank, client):
    name = uuid4().hex
    first, *repeats = await tries(paying(sender(CLIENTS[client], bank.url("500", name))))
    assert (first.phase, first.partial) == ("failed", True)
    assert "Part of it may have happened" in note_for_model(first)
    assert [(action.phase, action.repeats) for action in repeats] == [("pending_approval", (first.id,))] * 2
    assert bank.times_paid(name) == 1


async def test_a_database_that_drops_the_connection_leaves_the_effect_unknown(postgres_url):
    import psycopg

    sql(postgres_url, "CREATE TABLE paid (amount int)")

    def pay():
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            connection.execute("INSERT INTO paid VALUES (1)")
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    assert await phases(paying(pay)) == UNKNOWN_THEN_ASKS
    assert sql(postgres_url, "SELECT count(*) FROM paid") == [(1,)]


async def test_a_database_that_cannot_be_reached_is_a_sure_failure(bank):
    import psycopg

    address = bank.url("refused", "never").split("/")[2]
    assert await phases(paying(lambda: psycopg.connect(f"postgresql://{address}/bank"))) == ["failed"] * 3


@pytest.mark.parametrize(
    "error",
    [TimeoutError(), ConnectionResetError(), BrokenPipeError(), subprocess.TimeoutExpired("pay", 1)],
    ids=repr,
)
async def test_the_standard_librarys_own_time_outs_and_losses_are_unknown(error):
    assert await phases(paying(raising(error))) == UNKNOWN_THEN_ASKS
    assert await phases(paying(raising(error), effects=[])) == ["failed"] * 3


async def test_a_time_limit_inside_the_tool_is_unknown():
    assert await phases(paying(lambda: asyncio.wait_for(asyncio.Event().wait(), 0.001))) == UNKNOWN_THEN_ASKS


async def test_a_tool_error_is_a_sure_failure_unless_it_only_rewords_a_time_out():
    def reworded():
        raise ToolError("The bank is slow.") from TimeoutError()

    def looked_into():
        try:
            raise TimeoutError
        except TimeoutError:
            raise ToolError("The bank's statement shows no payment.") from None

    assert await phases(paying(raising(ToolError("No such order.")))) == ["failed"] * 3
    assert await phases(paying(looked_into)) == ["failed"] * 3
    assert await phases(paying(reworded), 2) == ["failed", "pending_approval"]


async def test_a_tool_names_more_errors_for_either_side():
    class Declined(TimeoutError): ...

    class Pending(Exception): ...

    sides = {"unknown_on": [Pending], "failed_on": Declined}
    assert await phases(paying(raising(Pending()), **sides)) == UNKNOWN_THEN_ASKS
    assert await phases(paying(raising(Declined()), **sides)) == ["failed"] * 3


async def test_an_error_that_the_caller_is_handling_is_not_the_tools():
    kernel = ActionKernel(allow, store=":memory:")
    refused = paying(raising(ConnectionRefusedError()))
    try:
        raise TimeoutError
    except TimeoutError:
        action = kernel.call_sync(refused, {}, proposed_by="job")
    assert (action.phase, action.partial) == ("failed", False)


async def test_an_sdk_that_retried_by_itself_proves_nothing(bank):
    import openai

    def pay():
        with openai.OpenAI(base_url=bank.url("refused", "never"), api_key="none", max_retries=1) as client:
            client.post("/pay", body={}, cast_to=object)

    assert await phases(paying(pay), 2) == ["failed", "pending_approval"]


@pytest.mark.parametrize("client", ["urllib", "requests", "aiohttp"])
async def test_a_refusal_after_a_redirect_proves_nothing(bank, client):
    name = uuid4().hex
    pay = paying(sender(CLIENTS[client], bank.url("303", name)))
    assert (await phases(pay, 2), bank.times_paid(name)) == (["failed", "pending_approval"], 1)


def with_urllib3s_retries(url):
    import urllib3

    urllib3.PoolManager().request("PUT", url, body=b"{}")


def with_tenacity(url):
    import tenacity

    tenacity.Retrying(stop=tenacity.stop_after_attempt(2))(CLIENTS["httpx"], url, 30)


def with_a_loop_of_its_own(url):
    for _ in range(2):
        try:
            return CLIENTS["requests"](url, 30)
        except OSError as error:
            last = error
    raise RuntimeError("The bank is down.") from last


@pytest.mark.parametrize("client", [with_urllib3s_retries, with_tenacity, with_a_loop_of_its_own])
async def test_a_refused_retry_does_not_hide_the_try_that_got_through(client):
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/pay"

    def take_it_and_die():
        with listener.accept()[0] as connection, listener:
            connection.recv(1)

    threading.Thread(target=take_it_and_die, daemon=True).start()
    assert await phases(paying(lambda: client(url)), 2) == ["failed", "pending_approval"]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_batch_that_is_refused_halfway_is_not_sent_again(bank, client):
    name = uuid4().hex

    async def pay_each():
        return [await sender(CLIENTS[client], bank.url(fault, name))() for fault in ("200", "refused")]

    assert (await phases(paying(pay_each), 2), bank.times_paid(name)) == (["failed", "pending_approval"], 1)


async def test_a_loop_that_has_ended_or_that_made_the_tool_casts_no_doubt(bank):
    for client in ("urllib", "requests"):

        def pay(client=client):
            parts = [part.lower() for part in ("REFUSED", "NEVER")]
            CLIENTS[client](bank.url(*parts), 30)

        assert await phases(paying(pay)) == ["failed"] * 3


async def test_retries_that_were_all_refused_are_a_sure_failure(bank):
    assert await phases(paying(lambda: with_urllib3s_retries(bank.url("refused", "never")))) == ["failed"] * 3


async def test_a_strange_error_proves_nothing_by_its_name():
    class ConnectError(Exception): ...

    assert await phases(paying(raising(ConnectError())), 2) == ["failed", "pending_approval"]


SCRIPT = """
import sys, threading, time
from handrail_action_kernel import ActionKernel, Decision, Tool
from handrail_action_kernel._base import threads

def slow(inputs, ctx):
    threading.main_thread().join()
    return "receipt 77"

def stuck(inputs, ctx):
    threads.EXIT_SECONDS = 0.1
    threading.Event().wait()

pay = Tool(name="pay", execute=globals()[sys.argv[2]], sandbox="read", effects=["external_call"], timeout=0.3)
kernel = ActionKernel(lambda action: Decision.allow(), store=sys.argv[1])
assert kernel.call_sync(pay, {}, proposed_by="job").phase == "unknown"
"""


@pytest.mark.parametrize(("tool", "phase"), [("slow", "completed"), ("stuck", "unknown")])
async def test_a_process_that_ends_records_a_late_outcome_but_does_not_wait_for_ever(store_url, tool, phase):
    subprocess.run([sys.executable, "-c", SCRIPT, store_url, tool], check=True, timeout=120)
    async with ActionKernel(None, store=store_url) as kernel:
        [action] = await kernel.actions()
        assert action.phase == phase
        if phase == "unknown":
            assert (await kernel.settle(action.id, happened=False, by="ops")).phase == "failed"
