# /// script
# requires-python = ">=3.11"
# dependencies = ["handrail-agent-core"]
#
# [tool.uv.sources]
# handrail-agent-core = { path = "../../../packages/agent-core", editable = true }
# ///
"""Handrail, with a policy that has a condition, tools with effects, and a SQLite file at full sync."""

from collections.abc import Awaitable, Callable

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


if __name__ == "__main__":
    job.serve(make)
