"""Where an agent keeps its runs, and where it gets its dependencies."""

import os

import pytest

from handrail import Agent, Policy, ToolContext, tool
from handrail.testing import call
from handrail_action_kernel import Store, default_store
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio


def test_an_agent_uses_the_commands_store_unless_it_is_a_test_or_opts_out(tmp_path, monkeypatch):
    real = {"connector": "openai", "model": "gpt-4.1"}
    assert Agent.create(**real).store.url == Store(default_store()).url
    assert Agent.create(**real, store=":memory:").store.url is None
    assert Agent.create(model=steps()).store.url is None
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == [], "nothing is opened before a run"

    monkeypatch.setenv("HANDRAIL_STORE", str(tmp_path / "s.db"))
    desk = Desk()
    for _ in range(2):
        desk.agent([call("refund", amount=5), "Done."]).run_sync("Refund 5", key="job-1")
    assert desk.done == ["refund 5"]


@tool(sandbox="read", effects=[])
def whose(ctx: ToolContext) -> str:
    """Say whose dependencies these are."""
    return ctx.deps


async def test_a_deps_function_serves_a_run_that_someone_else_continues(tmp_path):
    def make_deps(run):
        return f"{run.user_id} {run.session_id} {run.context['plan']}"

    def make():
        clerk = Agent.create(model=clerks_model, name="clerk", description="Works.", tools=[whose])
        return Agent.create(
            model=steps(call("clerk", task="Go"), "Done."),
            tools=[clerk.as_tool()],
            policy=Policy.from_yaml("{default: allow, rules: [{id: a, tools: [whose], decision: ask}]}"),
            deps=make_deps,
            store=tmp_path / "s.db",
        )

    clerks_model = steps(call("whose"), "Done.")
    result = await make().run("Go", user_id="ann", session_id="s", context={"plan": "gold"})
    await make().approve(result.pending[0].id, approver_id="ops")
    await make().continue_run(result.run_id)
    assert results(clerks_model)[0].text == "ann s gold"


async def test_a_runs_own_deps_replace_the_agents():
    async def make_deps(run):
        return "made"

    model = steps(call("whose"), "Done.")
    for deps, given, expected in [
        (make_deps, None, "made"),
        (make_deps, "given", "given"),
        ("fixed", None, "fixed"),
    ]:
        await Agent.create(model=model, tools=[whose], deps=deps).run("Go", deps=given)
        assert results(model)[0].text == expected
