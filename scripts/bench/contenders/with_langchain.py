# /// script
# requires-python = ">=3.11"
# dependencies = ["langchain", "langchain-openai", "langgraph-checkpoint-sqlite"]
# ///
"""LangChain's agent, with its SQLite checkpointer on a file."""

import sqlite3
import uuid
from collections.abc import Callable

import job
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver


def make(url: str, model: str) -> Callable[[], str]:
    agent = create_agent(
        ChatOpenAI(model=model, base_url=url, api_key="none"),
        job.functions(awaited=False),
        system_prompt=job.INSTRUCTIONS,
        checkpointer=SqliteSaver(sqlite3.connect(f"{model}.db", check_same_thread=False)),
    )

    def run() -> str:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
        return agent.invoke({"messages": [("user", job.MESSAGE)]}, config)["messages"][-1].content

    return run


if __name__ == "__main__":
    job.serve(make)
