"""A run's events go in with its calls' commits, and signals are heard through those alone."""

import asyncio
import itertools

import anyio
import pytest

from handrail import Limits, tool
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import run_command
from support.desk import Desk, steps

pytestmark = pytest.mark.anyio


async def test_a_step_is_two_commits(monkeypatch):
    async def commits(count):
        agent = Desk().agent([*(call("refund", amount=n) for n in range(count)), "Done."])
        made, transact = [], agent.store.transact
        monkeypatch.setattr(agent.store, "transact", lambda *a, **k: made.append(1) or transact(*a, **k))
        assert (await agent.run("Go")).text == "Done."
        return len(made)

    assert await commits(11) - await commits(1) == 20


@pytest.mark.parametrize("status", ["paused", "cancelled"])
@pytest.mark.parametrize(
    "during", ["the model's call", "the last model call", "a tool", "a sub-agent's tool"]
)
async def test_nothing_starts_after_a_signal_from_elsewhere(store_url, monkeypatch, during, status):
    monkeypatch.setattr("handrail._journal.signals.POLL_SECONDS", 60)  # Only a write can find the signal.
    desk = Desk()

    async def signal():
        send = elsewhere.apause if status == "paused" else elsewhere.acancel
        await send(model.requests[0].run_id)

    @tool(sandbox="read", effects=["external_call"])
    async def first() -> str:
        """Come first."""
        await signal()
        return "Done."

    async def script(request):
        if "model" in during:
            await signal()
        return {
            "the model's call": call("refund", amount=1),
            "the last model call": "Done.",
            "a tool": [call("first"), call("refund", amount=1)],
        }.get(during, call("clerk", task="Go"))

    clerk = desk.agent(
        steps(call("first"), call("refund", amount=1)), name="clerk", tools=[first, desk.refund]
    )
    model, tools = ScriptedModel(script), [first, desk.refund, clerk.as_tool(description="Pays.")]
    async with (
        desk.agent([], store=store_url) as elsewhere,
        desk.agent(model, tools=tools, store=store_url, limits=Limits(hold=0)) as agent,
    ):
        assert (await agent.run("Go")).status == status
        replies = [entry for entry in await agent.aget_audit_trail() if entry.type == "model_replied"]
    assert (desk.done, len(model.requests)) == ([], 1)
    assert len(replies) == 1 + ("sub-agent" in during), "a reply that was paid for is kept"


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
async def test_a_run_that_is_stopped_at_any_moment_leaves_a_true_record(store_url, how):
    for turns in itertools.count():
        desk = Desk()
        script = steps(call("refund", amount=1), [call("lookup", order="A")] * 2, "Done.")
        async with desk.agent(script, store=store_url, user_id=f"user-{turns}") as agent:
            task = asyncio.create_task(agent.run("Go", key="k"))
            while not script.requests:
                await anyio.sleep(0.001)
            await anyio.sleep(turns * turns * 0.0002)
            if task.done():
                break
            if how == "cancel":
                await agent.acancel()
            else:
                task.cancel()
            await asyncio.wait([task])
            assert how == "interrupt" or task.result().status in ("cancelled", "completed")
            result = await agent.run("Go", key="k")
            trail = await agent.aget_audit_trail()
        ran = [e for e in trail if e.type == "action_completed" and e.details["tool"] == "refund"]
        assert desk.done.count("refund 1") == len(ran) <= 1
        assert result.status == "completed" or how == "cancel"
    assert run_command(["audit", "--verify", "--store", store_url]) == 0
