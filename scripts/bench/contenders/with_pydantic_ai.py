# /// script
# requires-python = ">=3.11"
# dependencies = ["pydantic-ai-slim[openai]"]
# ///
"""Pydantic AI, with nothing stored."""

from collections.abc import Awaitable, Callable

import job
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def make(url: str, model: str) -> Callable[[], Awaitable[str]]:
    agent = Agent(
        OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="none")),
        instructions=job.INSTRUCTIONS,
        tools=job.functions(awaited=True),
    )

    async def run() -> str:
        return (await agent.run(job.MESSAGE, usage_limits=UsageLimits(request_limit=None))).output

    return run


if __name__ == "__main__":
    job.serve(make)
