"""Real processes, killed with SIGKILL at every point of a run."""

import itertools
import signal
from datetime import UTC, datetime

import pytest

from handrail_action_kernel import ActionKernel, run_command
from support.crashing_run import (
    EFFECTS,
    carry_through,
    continue_with_others,
    make_agent,
    notes,
    processes,
    run_and_die,
)

pytestmark = pytest.mark.anyio
EVERY_STEP = ["boss 1", "clerk 1", "clerk 2", "boss 2", "boss 3"]


def dies(store, folder, point):
    folder.mkdir()
    process = processes.Process(target=run_and_die, args=(store, folder, point))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


async def recover(store, folder):
    """Check what the crash left, continue, check the end, and return the effects that were unknown."""
    async with make_agent(store, folder) as agent:
        ledger = ActionKernel(None, store=agent.store)
        claimed = await ledger.actions(tool="act", user_id=folder.name, phase=("unknown", "completed"))
        assert set(notes(folder / "effects")) <= {action.inputs["name"] for action in claimed}
        asked_before = len(notes(folder / "asked"))
        crashed_at = datetime.now(UTC)

        result, unknown = await carry_through(agent, folder)

        assert (result.status, result.text) == ("completed", "all done")
        trail = agent.get_audit_trail(result.run_id)
        replies = {f"{e.agents[-1]} {e.details['step']}": e for e in trail if e.type == "model_replied"}
        assert list(replies) == EVERY_STEP
        unrecorded = [step for step, entry in replies.items() if entry.timestamp > crashed_at]
        assert notes(folder / "asked")[asked_before:] == unrecorded

        actions = await ledger.actions(tool="act", user_id=folder.name)
        assert sorted(action.inputs["name"] for action in actions) == EFFECTS
        recorded = [action.inputs["name"] for action in actions[::-1] if action.phase == "completed"]
        assert notes(folder / "effects") == recorded
        assert set(EFFECTS) - set(recorded) <= set(unknown)
        assert [a.approver_id for a in actions if a.inputs["name"] == "second"] == ["ops"]
    return unknown


@pytest.mark.timeout(900)
async def test_a_run_survives_a_kill_after_each_write(store_url, tmp_path):
    unknown = []
    for point in itertools.count(1):
        if not dies(store_url, tmp_path / f"write-{point}", point):
            break
        unknown += await recover(store_url, tmp_path / f"write-{point}")
    assert point > 25
    assert unknown == EFFECTS, "only a kill between a claim and its outcome leaves a doubt"
    assert run_command(["audit", "--verify", "--store", store_url]) == 0


@pytest.mark.parametrize("name", EFFECTS)
async def test_a_kill_inside_a_tool_is_an_honest_unknown(store_url, tmp_path, name):
    for moment in ("before", "after"):
        folder = tmp_path / moment
        assert dies(store_url, folder, f"{moment} {name}")
        assert await recover(store_url, folder) == [name]
        assert notes(folder / "effects").count(name) == (moment == "after")


async def test_processes_that_continue_one_run_at_once_give_one_run(store_url, tmp_path):
    async with make_agent(store_url, tmp_path) as agent:
        waiting = await agent.run("Go")
    args = (store_url, tmp_path, waiting.run_id, waiting.pending[0].id, processes.Barrier(3))
    racers = [processes.Process(target=continue_with_others, args=args) for _ in range(3)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()

    assert notes(tmp_path / "results") == ["completed: all done"] * 3
    assert len(notes(tmp_path / "approvals")) == 1
    assert notes(tmp_path / "effects") == EFFECTS
    assert notes(tmp_path / "asked") == EVERY_STEP
