# /// script
# requires-python = ">=3.11"
# dependencies = ["openai-agents"]
# ///
"""The OpenAI Agents SDK, with no session."""

from collections.abc import Awaitable, Callable

import job
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


def make(url: str, model: str) -> Callable[[], Awaitable[str]]:
    set_tracing_disabled(True)
    agent = Agent(
        name="desk",
        model=OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url, api_key="none")),
        instructions=job.INSTRUCTIONS,
        tools=[function_tool(each) for each in job.functions(awaited=True)],
    )

    async def run() -> str:
        return (await Runner.run(agent, job.MESSAGE, max_turns=10_000)).final_output

    return run


if __name__ == "__main__":
    job.serve(make)
