"""A run with a sub-agent, an approval and three effects, which can kill its own process at a chosen point."""

import asyncio
import itertools
import multiprocessing
import os
import signal

from handrail import Agent, Policy, Reply, tool
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import PhaseError

POLICY = """
default: allow
rules: [{id: second, tools: [act], when: "inputs.name == 'second'", decision: ask}]
"""
SCRIPTS = {
    "boss": [[call("act", name="first"), call("clerk", task="Do it")], call("act", name="third"), "all done"],
    "clerk": [call("act", name="second"), "done"],
}
EFFECTS = ["first", "second", "third"]

# Each process is a fork of one that has done the imports, which keeps a matrix of them quick.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "pytest",
        "handrail._agent.agent",
        "cel_expr_python.cel",
        "jsonschema",
        "psycopg_pool",
        "opentelemetry.trace",
    ]
)


def note(path, line):
    with path.open("a") as file:
        file.write(line + "\n")


def notes(path):
    return path.read_text().splitlines() if path.exists() else []


def make_agent(store, folder, die_at=None):
    def reach(point):
        if point == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    @tool(sandbox="read", effects=["external_call"])
    async def act(name: str) -> str:
        """Have an effect."""
        reach(f"before {name}")
        note(folder / "effects", name)
        reach(f"after {name}")
        return "ok"

    def model(name):
        def script(request):
            step = sum(isinstance(message, Reply) for message in request.messages)
            note(folder / "asked", f"{name} {step + 1}")
            return SCRIPTS[name][step]

        return ScriptedModel(script)

    clerk = Agent.create(model=model("clerk"), name="clerk", tools=[act])
    tools = [act, clerk.as_tool(description="Does it.")]
    policy = Policy.from_yaml(POLICY)
    # Each folder is a user of its own, so that many trials can share one store.
    boss = Agent.create(
        model=model("boss"), name="boss", tools=tools, policy=policy, store=store, user_id=folder.name
    )

    # Every event is recorded by one of these transactions.
    database, count = boss.store._database, itertools.count(1)
    write = database.write

    async def write_then_reach(*args, **options):
        result = await write(*args, **options)
        reach(next(count))
        return result

    database.write = write_then_reach
    return boss


async def carry_through(agent, folder):
    """Run, as a retried request would, and decide all that waits. Return the result and what was unknown."""
    unknown = []
    result = await agent.run("Go", key="the-run")
    while result.status == "waiting":
        for item in result.pending:
            if item.kind == "unknown":
                unknown.append(item.inputs["name"])
                await agent.settle(item.id, happened=unknown[-1] in notes(folder / "effects"), by="ops")
            else:
                await agent.approve(item.id, approver_id="ops")
        result = await agent.continue_run(result.run_id)
    return result, unknown


def run_and_die(store, folder, die_at):
    asyncio.run(carry_through(make_agent(store, folder, die_at), folder))


def continue_with_others(store, folder, run_id, action_id, barrier):
    async def main():
        async with make_agent(store, folder) as agent:
            barrier.wait()
            try:
                await agent.approve(action_id, approver_id=f"ops-{os.getpid()}")
                note(folder / "approvals", action_id)
            except PhaseError:
                pass
            result = await agent.continue_run(run_id)
            note(folder / "results", f"{result.status}: {result.text}")

    asyncio.run(main())
