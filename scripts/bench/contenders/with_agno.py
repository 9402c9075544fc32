# /// script
# requires-python = ">=3.11"
# dependencies = ["agno", "openai"]
# ///
"""Agno, with no database."""

from collections.abc import Callable

import job
from agno.agent import Agent
from agno.models.openai import OpenAIChat


def make(url: str, model: str) -> Callable[[], str]:
    agent = Agent(
        model=OpenAIChat(id=model, base_url=url, api_key="none"),
        instructions=job.INSTRUCTIONS,
        tools=job.functions(awaited=False),
        telemetry=False,
    )
    return lambda: agent.run(job.MESSAGE).content


if __name__ == "__main__":
    job.serve(make)
