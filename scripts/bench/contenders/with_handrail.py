# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-agent-core"]
#
# [tool.uv.sources]
# handrail-agent-core = { path = "../../../packages/agent-core", editable = true }
# ///
"""Handrail, with a policy that has a condition, tools with effects, and a SQLite file at full sync."""

import os
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any

import job

from handrail import Agent, Connector, Limits, Policy, tool

POLICY = """
default: deny
rules:
  - {id: lookups, tools: [lookup_order], when: "inputs.order_id != '0'", decision: allow}
  - {id: others, tools: ["other_tool_*"], decision: ask}
"""


def agent_for(url: str, model: str, policy: str = POLICY) -> Agent:
    declare = tool(sandbox="read", effects=["external_call"])
    return Agent.create(
        connector=Connector(base_url=url, api_key="none"),
        model=model,
        instructions=job.INSTRUCTIONS,
        tools=[declare(each) for each in job.functions(awaited=True)],
        policy=Policy.from_yaml(policy),
        limits=Limits(steps=None),
        store=f"sqlite:///{model}.db",
    )


def make(url: str, model: str) -> Callable[[], Awaitable[str]]:
    agent = agent_for(url, model)

    async def run() -> str:
        return (await agent.run(job.MESSAGE)).text

    return run


def sql_a_step(url: str, folder: str) -> dict[str, float]:
    """Count what SQLite itself says that it ran, BEGIN and COMMIT too, for each step beyond a run's tenth."""
    statements: list[str] = []
    connect = sqlite3.connect

    def traced(*args: Any, **options: Any) -> sqlite3.Connection:
        connection = connect(*args, **options)
        connection.set_trace_callback(statements.append)
        return connection

    def of_a_run(steps: int) -> list[str]:
        agent = agent_for(url, f"steps-{steps}")
        for _ in range(2):  # The first opens the store.
            statements.clear()
            assert agent.run_sync(job.MESSAGE).text == "done"
        # The look for cancelled runs comes five times a second, however many steps and runs there are.
        return [each for each in statements if "tag = 'cancel'" not in each]

    os.chdir(folder)
    sqlite3.connect = traced
    short, long = of_a_run(10), of_a_run(100)
    return {
        "transactions": (long.count("COMMIT") - short.count("COMMIT")) / 90,
        "statements": (len(long) - len(short)) / 90,
    }


if __name__ == "__main__":
    job.serve(make)
