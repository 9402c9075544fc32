import asyncio
import copy
import threading

import anyio
import pytest

from handrail import Limits, RunError, tool
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import ActionKernel, PhaseError
from support.desk import Desk, results, steps, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def desk():
    return Desk()


def held(agent, run_id=None):
    return any(entry.type == "run_paused" for entry in agent.get_audit_trail(run_id))


async def test_a_pause_holds_at_the_next_boundary_until_resume(desk):
    @tool(sandbox="read", effects=[])
    def wait_here() -> str:
        agent.pause()
        return "paused"

    script = [[call("wait_here"), call("refund", amount=1)], "Done."]
    agent = desk.agent(script, tools=[wait_here, desk.refund], limits=Limits(hold=60))
    assert (agent.is_running(), agent.is_paused()) == (False, False)
    task = asyncio.create_task(agent.run("Go"))
    await until(lambda: held(agent))
    assert (agent.is_running(), agent.is_paused(), desk.done) == (True, True, [])
    with pytest.raises(RunError, match="running"):
        agent.user_id = "bob"
    with pytest.raises(RunError, match="running"):
        agent.context.user_id = "bob"
    with pytest.raises(RunError, match="running"):
        agent.context.update(user_id="bob")
    with pytest.raises(RunError, match="running"):
        agent.context.pop("user_id")
    assert copy.deepcopy(agent.context)["user_id"] == agent.user_id != "bob"
    threading.Thread(target=agent.resume).start()
    assert (await task).text == "Done."
    assert (agent.is_running(), agent.is_paused(), desk.done) == (False, False, ["refund 1"])


async def test_a_pause_from_elsewhere_parks_the_run(desk, store_url):
    other = desk.agent([], store=store_url)

    def script(request):
        if len(request.messages) > 1:
            return "Done."
        other.pause(run_id)
        return call("refund", amount=1)

    async with other, desk.agent(script, store=store_url, limits=Limits(hold=0)) as agent:
        agent.pause()
        run_id = (await agent.run("Go", key="k")).run_id
        agent.resume()
        assert (await agent.continue_run(run_id)).status == "paused"
        assert (other.is_paused(run_id), other.is_running(run_id), desk.done) == (True, False, [])
        assert (await agent.run("Go", key="k")).status == "paused"
        other.resume(run_id)
        assert (await agent.continue_run(run_id)).text == "Done."


async def test_cancel_from_a_thread_cuts_off_a_model_call(desk):
    agent = desk.agent(model := ScriptedModel(lambda _: anyio.sleep_forever()))
    task = asyncio.create_task(agent.run("Go"))
    await until(lambda: model.requests)
    threading.Thread(target=agent.cancel).start()
    assert (await task).status == "cancelled"


async def test_cancel_from_elsewhere_cuts_off_a_tool_and_the_session_goes_on(desk, store_url):
    model = steps([call("hang"), call("refund", amount=1)], "Still here.")
    async with desk.agent(model, store=store_url) as agent, desk.agent([], store=store_url) as other:
        run_id = await agent.start("Go", session_id="s")
        await until(lambda: desk.done)
        assert other.is_running(run_id)
        other.cancel(run_id)
        assert [event async for event in other.events(run_id)][-1].details["status"] == "cancelled"
        assert (await agent.run("Hello?", session_id="s")).text == "Still here."
        assert [each.text.partition(":")[0] for each in results(model)] == ["Cut off", "Not run"]
        assert desk.done == ["hang"]
        assert [action.phase for action in await ActionKernel(None, store=agent.store).pending()] == [
            "unknown"
        ]


async def test_a_cancelled_task_leaves_a_run_that_waits_for_a_person(desk):
    agent = desk.agent(model := steps(call("hang"), "Done."))
    task = asyncio.create_task(agent.run("Go", key="k"))
    await until(lambda: desk.done)
    task.cancel()
    await asyncio.wait([task])
    waiting = await agent.run("Go", key="k")
    assert [item.kind for item in waiting.pending] == ["unknown"]
    await agent.settle(waiting.pending[0].id, happened=True, by="ops")
    assert (await agent.continue_run(waiting.run_id)).text == "Done."
    assert (desk.done, results(model)[0].is_error) == (["hang"], False)


async def test_after_a_cancelled_task_the_session_goes_on_with_every_call_answered(desk):
    agent = desk.agent(model := steps(call("hang"), "Still here."))
    task = asyncio.create_task(agent.run("Go", session_id="s"))
    await until(lambda: desk.done)
    task.cancel()
    await asyncio.wait([task])
    assert (await agent.run("Hello?", session_id="s")).text == "Still here."
    assert "unknown" in results(model)[0].text


async def test_cancel_withdraws_a_pending_approval(desk):
    agent = desk.agent([call("refund", amount=500)])
    waiting = await agent.run("Go")
    agent.cancel()
    with pytest.raises(PhaseError):
        await agent.approve(waiting.pending[0].id, approver_id="ops")
    assert (await agent.continue_run(waiting.run_id)).status == "cancelled"
    assert desk.done == []


async def test_metrics_and_the_audit_trail_describe_the_run(desk):
    agent = desk.agent([[call("lookup", order="1"), call("refund", amount=5000)], "No."])
    assert (agent.get_metrics().iteration_count, agent.get_audit_trail()) == (0, [])
    await agent.run("Go")
    metrics, trail = agent.get_metrics(), agent.get_audit_trail()
    assert (metrics.iteration_count, metrics.tool_counts, metrics.cost) == (
        2,
        {"lookup": 1, "refund": 1},
        None,
    )
    assert metrics.total_tokens == metrics.input_tokens + metrics.output_tokens > 0
    assert metrics.total_duration > 0
    assert (trail[0].type, trail[-1].type) == ("run_started", "run_finished")
    assert any(entry.type.startswith("action_") and "huge" in str(entry.details) for entry in trail)


@pytest.mark.parametrize("way", ["destroy", "async with"])
async def test_every_cleanup_runs_once_even_when_one_fails(desk, way, caplog):
    agent, ran = desk.agent([]), []

    async def later():
        ran.append("async")

    agent.on_cleanup(lambda: 1 / 0)
    agent.on_cleanup(later)
    agent.on_cleanup(lambda: ran.append("plain"))
    if way == "async with":
        async with agent:
            pass
    agent.destroy()
    agent.destroy()
    assert sorted(ran) == ["async", "plain"]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(RunError, match="destroyed"):
        await agent.run("Go")


async def test_a_run_that_a_shutdown_interrupts_is_continued_by_the_next_agent(desk, tmp_path):
    model = ScriptedModel(lambda _: anyio.sleep_forever())
    async with desk.agent(model, store=tmp_path / "s.db") as agent:
        run_id = await agent.start("Go")
        await until(lambda: model.requests)
    assert (await desk.agent(["Done."], store=tmp_path / "s.db").continue_run(run_id)).text == "Done."


async def test_a_pause_does_not_count_against_the_time_limit(desk):
    agent = desk.agent(["Done."], limits=Limits(time=2, hold=2.2))
    agent.pause()
    assert (await agent.run("Go")).status == "paused"


async def test_the_time_limit_holds_again_after_a_pause(desk):
    agent = desk.agent(ScriptedModel(lambda _: anyio.sleep_forever()), limits=Limits(time=0.3, hold=60))
    agent.pause()
    task = asyncio.create_task(agent.run("Go"))
    await until(lambda: task.done() or held(agent))
    agent.resume()
    assert (await asyncio.wait_for(task, 30)).status == "limit_reached"


async def test_a_refused_message_does_not_become_the_last_run(desk):
    agent = desk.agent([call("refund", amount=500)])
    waiting = await agent.run("Go", session_id="s")
    with pytest.raises(RunError, match="waits"):
        await agent.run("Well?", session_id="s")
    assert agent.get_metrics().iteration_count == 1
    agent.cancel()
    assert (await agent.continue_run(waiting.run_id)).status == "cancelled"


@pytest.mark.parametrize("method", ["cancel", "pause", "resume", "get_metrics", "get_audit_trail"])
async def test_an_empty_or_mistaken_run_id_means_no_other_run(desk, method):
    agent = desk.agent([call("refund", amount=500)])
    waiting = await agent.run("Go")
    for wrong in ("", waiting):
        with pytest.raises(RunError, match=r"result\.run_id"):
            getattr(agent, method)(wrong)
        with pytest.raises(RunError, match=r"result\.run_id"):
            await agent.continue_run(wrong)
    assert (await agent.continue_run(waiting.run_id)).status == "waiting"


async def test_a_destroyed_agent_takes_over_no_run_that_it_waited_for(desk, tmp_path):
    first = desk.agent(ScriptedModel(lambda _: anyio.sleep_forever()), store=tmp_path / "s.db")
    second = desk.agent([call("refund", amount=1), "Done."], store=tmp_path / "s.db")
    async with first:
        task = asyncio.create_task(second.continue_run(await first.start("Go")))
        await until(second.is_running)
        second.destroy()
    with pytest.raises(RunError, match="destroyed"):
        await task
    assert desk.done == []


async def test_a_stream_that_is_left_as_it_begins_leaves_no_run_going(desk):
    agent = desk.agent(ScriptedModel(lambda _: anyio.sleep_forever()))
    task = asyncio.ensure_future(anext(agent.stream("Go")))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: not agent.is_running())
    assert task.cancelled()
