"""A fleet on real Postgres and Temporal, with its workers in this process."""

import asyncio
import contextlib
import secrets

import anyio
import pytest
from pydantic import BaseModel

from handrail import (
    Agent,
    ConfigurationError,
    Fleet,
    HandrailError,
    Limits,
    Policy,
    ProviderError,
    RunError,
    ToolContext,
    tool,
)
from handrail._cli import main
from handrail._fleet.turn import Turns
from handrail._run.driver import record
from handrail._run.opening import open_run
from handrail._views.runs import RunFilter, list_runs
from handrail.testing import ScriptedModel, call
from support.desk import Desk, steps, until
from support.temporal_server import TemporalServer

pytestmark = pytest.mark.anyio
NEVER = 3600


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def make(desk, postgres_url, temporal_address):
    """Makes an agent and its fleet. Those of one test share a name and a store, as on two machines."""
    name = f"desk-{secrets.token_hex(4)}"
    async with contextlib.AsyncExitStack() as stack:

        def make(script, address=temporal_address, **options):
            agent = desk.agent(script, **{"name": name, "store": postgres_url, **options})
            stack.push_async_exit(agent)
            return agent, Fleet(agent, address)

        yield make


@pytest.fixture
async def temporal(temporal_address):
    from temporalio.client import Client

    return await Client.connect(temporal_address)


@pytest.fixture
def signals_only(monkeypatch):
    """Workers that look at a waiting run only when it is woken or its approval expires."""
    monkeypatch.setattr("handrail._fleet.turn.FIRST_RECHECK", NEVER)


@contextlib.asynccontextmanager
async def working(fleet, **options):
    worker = asyncio.create_task(fleet.work(**{"grace": 0, "recheck": NEVER, **options}))
    try:
        with anyio.fail_after(90):
            yield
    finally:
        worker.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await worker


def trail(agent, run_id):
    return [entry.type for entry in agent.get_audit_trail(run_id)]


async def until_finished(agent, run_id):
    """Watch the store alone, as ``Fleet.result`` would wake the run itself."""
    while "run_finished" not in await asyncio.to_thread(trail, agent, run_id):
        await anyio.sleep(0.1)


class Died(BaseException):
    """Stands for the death of a client."""


class Gate:
    """A tool with effects that returns when the test says so."""

    def __init__(self):
        self.entered, self.open = 0, asyncio.Event()

        @tool(sandbox="read", effects=["external_call"])
        async def slow() -> str:
            """Take a while."""
            self.entered += 1
            await self.open.wait()
            return "through"

        self.tool = slow


async def test_a_worker_carries_out_what_a_client_submits(make, desk, temporal):
    class Answer(BaseModel):
        refunded: int

    client, fleet = make([], returns=Answer)
    _, worker = make(steps(call("refund", amount=5), {"refunded": 5}), returns=Answer)
    run_id = await fleet.start("Refund me", user_id="ada")
    async with working(worker):
        events = [event async for event in fleet.events(run_id)]
        result = await fleet.result(run_id)
        await temporal.get_workflow_handle(run_id).result()
    assert (result.output, desk.done) == (Answer(refunded=5), ["refund 5"])
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert (events[0].details["user_id"], events[-1].type) == ("ada", "run_finished")
    assert [event.seq async for event in fleet.events(run_id, after=3)] == [e.seq for e in events[3:]]
    assert client.get_metrics(run_id).tool_counts == {"refund": 1}
    with pytest.raises(RunError, match="another user"):
        await fleet.result(run_id, user_id="bob")


async def test_the_same_key_is_the_same_run(make, desk):
    _, fleet = make(steps(call("refund", amount=5), "Done"))
    key = secrets.token_hex()
    async with working(fleet):
        results = await asyncio.gather(*(fleet.run("Refund me", key=key) for _ in range(5)))
        results.append(await fleet.run("Refund me", key=key))
        with pytest.raises(RunError, match="Use a new key"):
            await fleet.start("Something else", key=key)
    assert len({(result.run_id, result.status) for result in results}) == 1
    assert desk.done == ["refund 5"]


async def test_a_waiting_run_holds_no_worker_and_a_decision_wakes_it(make, desk, signals_only):
    agent, fleet = make(steps(call("refund", amount=500), "Done"))
    async with working(fleet, concurrency=1):
        approved, edited, denied = [await fleet.run("Refund me") for _ in range(3)]
        assert [result.status for result in (approved, edited, denied)] == ["waiting"] * 3
        await fleet.approve(approved.pending[0].id, approver_id="ops")
        await until_finished(agent, approved.run_id)
        await fleet.approve(edited.pending[0].id, approver_id="ops", inputs={"amount": 50})
        await until_finished(agent, edited.run_id)
        await fleet.deny(denied.pending[0].id, approver_id="ops")
        await until_finished(agent, denied.run_id)
    assert desk.done == ["refund 500", "refund 50"]


async def test_a_member_of_a_group_decides_through_the_fleet(make):
    policy = Policy.from_yaml("rules: [{tools: [refund], decision: ask, approvers: ['group:finance']}]")
    _, fleet = make(steps(call("refund", amount=500), "Done"), policy=policy)
    async with working(fleet):
        first, second = [(await fleet.run("Refund me")).pending[0].id for _ in range(2)]
    member = {"approver_id": "ada", "groups": ["finance"]}
    decided = await fleet.approve(first, **member), await fleet.deny(second, **member)
    assert [action.phase for action in decided] == ["approved", "rejected"]


async def test_events_go_on_from_an_approval_although_no_worker_has_the_run_yet(make):
    _, fleet = make(steps(call("refund", amount=500), "Done"))
    async with working(fleet):
        waiting = await fleet.run("Refund me")
    *_, last = [event async for event in fleet.events(waiting.run_id)]
    await fleet.approve(waiting.pending[0].id, approver_id="ops")
    rest = fleet.events(waiting.run_id, after=last.seq)
    first = asyncio.ensure_future(anext(rest))
    async with working(fleet):
        types = [(await first).type, *[event.type async for event in rest]]
    assert (last.type, types[0], types[-1]) == ("run_waiting", "run_continued", "run_finished")


async def test_a_sub_agents_approval_wakes_the_root(make, desk, signals_only):
    clerk = desk.agent(steps(call("refund", amount=500), "Refunded"), name="clerk")
    agent, fleet = make(
        steps(call("clerk", task="Refund"), "Done"), tools=[clerk.as_tool(description="Refunds")]
    )
    async with working(fleet):
        waiting = await fleet.run("Refund me")
        await fleet.approve(waiting.pending[0].id, approver_id="ops")
        while trail(agent, waiting.run_id).count("run_finished") < 2:
            await anyio.sleep(0.1)
    assert desk.done == ["refund 500"]


async def test_a_decision_with_no_signal_only_delays_the_run(make, desk, temporal):
    agent, fleet = make(steps(call("refund", amount=500), "Done"))
    async with working(fleet, recheck=0.1):
        waiting = await fleet.run("Refund me")
        handle, before = temporal.get_workflow_handle(waiting.run_id), trail(agent, waiting.run_id)
        first = (await handle.describe()).run_id
        while (await handle.describe()).run_id == first:  # Until Temporal's history has started afresh.
            await anyio.sleep(0.2)
        assert trail(agent, waiting.run_id) == before
        await agent.approve(waiting.pending[0].id, approver_id="ops")
        await until_finished(agent, waiting.run_id)
    assert desk.done == ["refund 500"]


async def test_asking_for_a_result_makes_up_for_a_missing_signal(make, signals_only):
    agent, fleet = make(steps(call("refund", amount=500), "Done"))
    async with working(fleet):
        waiting = await fleet.run("Refund me")
        await agent.approve(waiting.pending[0].id, approver_id="ops")
        assert (await fleet.result(waiting.run_id)).text == "Done"


async def test_a_run_goes_on_when_its_approval_expires(make, desk, signals_only):
    policy = Policy.from_yaml(
        "default: deny\nrules: [{id: all, tools: [refund], decision: ask, expires_in: 2}]"
    )
    agent, fleet = make(steps(call("refund", amount=5), "Too late"), policy=policy)
    async with working(fleet):
        run_id = await fleet.start("Refund me")
        await until_finished(agent, run_id)
    assert "action_expired" in trail(agent, run_id)
    assert desk.done == []


async def test_a_paused_run_holds_no_worker_and_no_wake_up_lifts_the_pause(make, desk):
    agent, fleet = make(steps(call("refund", amount=5), "Done"), limits=Limits(hold=NEVER))
    run_id = await fleet.start("Refund me")
    agent.pause(run_id)
    async with working(fleet, concurrency=1):
        assert (await fleet.result(run_id)).status == "paused"
        before = trail(agent, run_id)
        await fleet.wake(run_id)
        assert (await fleet.result(run_id)).status == "paused"
        assert (trail(agent, run_id), desk.done) == (before, [])
        assert (await fleet.run("Another")).status == "completed"
        assert (await fleet.continue_run(run_id)).status == "completed"


@pytest.mark.parametrize("where", ["queued", "in a tool", "waiting"])
async def test_a_run_can_be_cancelled_from_another_machine(make, desk, temporal, where):
    client, fleet = make([])
    _, worker = make(steps(call("refund", amount=500) if where == "waiting" else call("hang"), "Done"))
    run_id = await fleet.start("Go")
    if where == "queued":
        client.cancel(run_id)
    async with working(worker, recheck=0.2):
        if where == "in a tool":
            await until(lambda: desk.done)
        elif where == "waiting":
            assert (await fleet.result(run_id)).status == "waiting"
        client.cancel(run_id)
        assert (await fleet.result(run_id)).status == "cancelled"
        await temporal.get_workflow_handle(run_id).result()
    assert desk.done == (["hang"] if where == "in a tool" else [])


async def test_a_queued_run_keeps_its_place_in_its_session_and_its_time(make, postgres_url, capsys):
    model = ScriptedModel(["One", "Two"])
    agent, fleet = make(model)
    first = await fleet.start("First", session_id="talk")
    with pytest.raises(RunError, match="busy"):
        await fleet.start("Second", session_id="talk")
    await anyio.to_thread.run_sync(main, ["runs", "--store", postgres_url])
    assert "running" in capsys.readouterr().out
    async with working(fleet):
        await fleet.result(first)
        await fleet.run("Second", session_id="talk")
    assert [message.text for message in model.requests[-1].messages] == ["First", "One", "Second"]
    _, taken, *_, last = agent.get_audit_trail(first)
    at_work = (last.timestamp - taken.timestamp).total_seconds() * 1000
    assert agent.get_metrics(first).total_duration == pytest.approx(at_work)


async def test_a_providers_outage_is_waited_out(make):
    _, fleet = make([ProviderError("Overloaded", status=529)] * 4 + ["Done"])
    async with working(fleet, recheck=0.1):
        run_id = await fleet.start("Hello")
        types = [event.type async for event in fleet.events(run_id)]
    assert (types.count("run_interrupted"), types[-1]) == (4, "run_finished")


async def test_a_run_that_keeps_failing_is_given_up_until_it_is_continued(make):
    model = ScriptedModel([ProviderError("Bad key", status=401)] * 3 + ["Done"])
    _, fleet = make(model)
    async with working(fleet, recheck=0.1):
        with pytest.raises(RunError, match=r"Bad key.*continue_run") as raised:
            await fleet.run("Hello")
        assert len(model.requests) == 3
        assert (await fleet.continue_run(raised.value.run_id)).text == "Done"


async def test_a_failure_is_logged_and_counted_although_the_run_was_woken_meanwhile(make, caplog):
    async def fail(request):
        if len(model.requests) == 1:
            (run,) = await agent.store.records("run-roster")
            await fleet.wake(run.key)
        return ProviderError("Bad key", status=401)

    model = ScriptedModel(fail)
    agent, fleet = make(model)
    run_id = await fleet.start("Hello")
    async with working(fleet, recheck=0.1):
        with pytest.raises(RunError, match="Bad key"):
            await fleet.result(run_id)
    assert len(model.requests) == caplog.text.count("Bad key") == 3


async def test_a_worker_that_is_quicker_than_the_client_gives_no_extra_tries(make, monkeypatch, caplog):
    async def record_and_linger(*args):
        earlier = await record(*args)
        await until(lambda: "stays so until it is continued" in caplog.text)
        return earlier

    monkeypatch.setattr("handrail._fleet.client.record", record_and_linger)
    model = ScriptedModel(lambda request: ProviderError("Bad key", status=401))
    _, fleet = make(model)
    async with working(fleet, recheck=0.1):
        with pytest.raises(RunError, match="Bad key"):
            await fleet.run("Hello")
    assert len(model.requests) == 3


async def test_a_run_that_is_slow_to_be_recorded_is_not_dropped(make, monkeypatch):
    turns = []

    async def count(self, run_id):
        turns.append(await take(self, run_id))
        return turns[-1]

    async def open_late(*args):
        await until(lambda: len(turns) > 1)
        return await open_run(*args)

    take = Turns.take
    monkeypatch.setattr(Turns, "take", count)
    monkeypatch.setattr("handrail._run.driver.open_run", open_late)
    _, fleet = make(["Done"])
    async with working(fleet, recheck=0.1):
        assert (await fleet.run("Hello")).text == "Done"


async def test_a_client_that_dies_before_it_records_a_run_leaves_nothing(make, monkeypatch):
    async def die(*args):
        raise Died

    agent, fleet = make([])
    with monkeypatch.context() as patch, pytest.raises(Died):
        patch.setattr("handrail._run.driver.open_run", die)
        await fleet.start("Hello")
    assert len(await agent.store.records("run-roster")) == 1
    async with working(fleet):
        while await agent.store.records("run-roster"):
            await anyio.sleep(0.1)


async def test_only_ids_pass_through_temporal(make, temporal, caplog):
    model = ScriptedModel(
        [ValueError("PRIVATE error"), call("lookup", order="PRIVATE input"), "PRIVATE answer"]
    )
    _, fleet = make(model)
    async with working(fleet, recheck=0.1):
        private = {name: f"PRIVATE {secrets.token_hex()}" for name in ("user_id", "key", "session_id")}
        result = await fleet.run("PRIVATE message", context={"a": "PRIVATE context"}, **private)
        handle = temporal.get_workflow_handle(result.run_id)
        await handle.result()
    history = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
    assert result.text == "PRIVATE answer"
    assert result.run_id.encode() in history
    assert b"PRIVATE" not in history
    assert "ValueError" in caplog.text
    assert "PRIVATE" not in caplog.text


async def test_a_client_that_dies_before_it_reaches_temporal_strands_nothing(make, desk, monkeypatch):
    async def die(*args, **options):
        raise Died

    agent, fleet = make(steps(call("refund", amount=5), "Done"))
    with monkeypatch.context() as patch, pytest.raises(Died):
        patch.setattr("temporalio.client.Client.start_workflow", die)
        await fleet.start("Refund me")
    (run,) = await agent.store.records("run-roster")
    async with working(fleet):
        await until_finished(agent, run.key)
    assert desk.done == ["refund 5"]


async def test_runs_outlive_a_temporal_that_goes_down_and_loses_everything(make, desk, caplog):
    with TemporalServer() as server:
        agent, fleet = make(steps(call("refund", amount=500), "Done"), server.address)
        async with working(fleet, recheck=0.5):
            during, after = await fleet.run("Refund me"), await fleet.run("And me")
            server.kill()
            await fleet.approve(during.pending[0].id, approver_id="ops")
            assert "after a delay" in caplog.text
            with pytest.raises(HandrailError, match="server is running"):
                await Fleet(agent, server.address).start("Hello")
            await asyncio.to_thread(server.start)
            await agent.approve(after.pending[0].id, approver_id="ops")
            for each in (during, after):
                await until_finished(agent, each.run_id)
    assert desk.done == ["refund 500"] * 2
    listed, _ = await list_runs(agent.store, RunFilter(), 10)
    assert len(listed) == 2


async def test_a_run_outlives_a_crash_of_postgres(make, desk, postgres_server):
    gate = Gate()
    _, fleet = make(steps(call("slow"), call("refund", amount=5), "Done"), tools=[gate.tool, desk.refund])
    async with working(fleet, recheck=1):
        run_id = await fleet.start("Go")
        await until(lambda: gate.entered)
        await asyncio.to_thread(postgres_server.stop)
        gate.open.set()
        await asyncio.to_thread(postgres_server.start)
        await until(lambda: desk.done)
        assert (await fleet.result(run_id)).status == "completed"
    assert (gate.entered, desk.done) == (1, ["refund 5"])


async def test_a_stopping_worker_ends_its_call_and_hands_the_run_on(make, desk):
    gate = Gate()
    script = steps(call("slow"), call("refund", amount=5), "Done")
    _, fleet = make(script, tools=[gate.tool, desk.refund])
    async with working(fleet, grace=60):
        run_id = await fleet.start("Go")
        await until(lambda: gate.entered)
        asyncio.get_running_loop().call_later(0.2, gate.open.set)
    assert desk.done == []
    async with working(fleet):
        assert (await fleet.result(run_id)).status == "completed"
    assert (gate.entered, desk.done) == (1, ["refund 5"])


async def test_a_call_that_outlasts_the_grace_is_unknown_until_it_is_settled(make, desk, signals_only):
    agent, fleet = make(steps(call("hang"), "Done"))
    async with working(fleet, grace=0.1):
        run_id = await fleet.start("Go")
        await until(lambda: desk.done)
    async with working(fleet):
        (pending,) = (await fleet.result(run_id)).pending
        assert pending.kind == "unknown"
        await fleet.settle(pending.id, happened=True, by="ops")
        await until_finished(agent, run_id)
    assert desk.done == ["hang"]


async def test_a_tool_is_not_cut_off_when_temporal_gives_up_on_its_worker(make, temporal, monkeypatch):
    monkeypatch.setattr("handrail._fleet.workflow._LONGEST_SILENCE", 1)
    gate = Gate()
    _, fleet = make(steps(call("slow"), "Done"), tools=[gate.tool])
    async with working(fleet):
        run_id = await fleet.start("Go")
        await until(lambda: gate.entered)
        await temporal.get_workflow_handle(run_id).terminate()
        await fleet.wake(run_id)
        await anyio.sleep(3)  # Heartbeats bring the news. On a slow machine the test only proves less.
        gate.open.set()
        assert (await fleet.result(run_id)).status == "completed"
    assert gate.entered == 1


async def test_deps_are_the_workers(make):
    seen = []

    @tool(sandbox="read", effects=[])
    async def peek(ctx: ToolContext) -> None:
        """Look."""
        seen.append(ctx.deps)

    _, fleet = make(steps(call("peek"), "Done"), tools=[peek])
    with pytest.raises(ConfigurationError, match=r"work\(deps"):
        await fleet.start("Go", deps="the client's")
    async with working(fleet, deps="the worker's"):
        await fleet.run("Go")
    assert seen == ["the worker's"]


async def test_a_run_from_outside_the_fleet_is_taken_only_when_handed_over(make, desk):
    agent, fleet = make(steps(call("refund", amount=500), "Done"))
    waiting = await agent.run("Refund me")
    async with working(fleet):
        await fleet.approve(waiting.pending[0].id, approver_id="ops")
        with pytest.raises(RunError, match="not on the fleet"):
            await fleet.result(waiting.run_id)
        assert (await fleet.continue_run(waiting.run_id)).status == "completed"
    assert desk.done == ["refund 500"]


async def test_deleting_a_user_ends_their_workflows(make, temporal):
    agent, fleet = make(steps(call("refund", amount=500), "Done"))
    async with working(fleet, recheck=0.2):
        waiting = await fleet.run("Refund me", user_id="ada")
        await agent.store.delete_user("ada")
        await temporal.get_workflow_handle(waiting.run_id).result()
    assert await agent.store.export_user("ada") == {"user_id": "ada", "streams": {}, "records": []}


async def test_mistakes_are_named(make, monkeypatch):
    agent, fleet = make([])
    for ask in (fleet.result, fleet.wake, fleet.continue_run, lambda id: anext(fleet.events(id))):
        with pytest.raises(RunError, match="no run 'run_1'"):
            await ask("run_1")
    for address in ("", "localhost", "http://localhost:7233", "me:secret@localhost:7233", None):
        with pytest.raises(ConfigurationError, match="HOST:PORT") as raised:
            Fleet(agent, address)
        assert "secret" not in str(raised.value)
    for name, value in [("concurrency", 0), ("concurrency", 1.5), ("grace", -1), ("recheck", float("nan"))]:
        with pytest.raises(ConfigurationError, match=name):
            await fleet.work(**{name: value})
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "misspelt")
    with pytest.raises(HandrailError, match="misspelt"):
        await fleet.start("Hello")


def test_a_fleet_on_sqlite_is_refused(temporal_address, tmp_path, capsys):
    for store in (None, tmp_path / "store.db"):
        with pytest.raises(ConfigurationError, match="cannot run on SQLite"):
            Fleet(Agent.create(model=ScriptedModel([]), store=store), temporal_address)
    (tmp_path / "AGENT.md").write_text("---\nconnector: openai\nmodel: gpt-4.1\n---\nHelp.")
    assert main(["worker", str(tmp_path), "--temporal", temporal_address]) == 1
    assert "postgresql://" in capsys.readouterr().err
