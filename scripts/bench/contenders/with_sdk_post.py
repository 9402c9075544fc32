# /// script
# requires-python = ">=3.11"
# dependencies = ["openai"]
# ///
"""A loop on the SDK's raw request path."""

from collections.abc import Callable

import job
from openai import OpenAI


def make(url: str, model: str) -> Callable[[], str]:
    client = OpenAI(base_url=url, api_key="none")

    def run() -> str:
        body = {"model": model, "messages": job.opening(), "tools": job.WIRE_TOOLS}
        while True:
            message = client.post("/chat/completions", cast_to=object, body=body)["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            results = [job.result_of(c["id"], c["function"]["arguments"]) for c in message["tool_calls"]]
            body["messages"] += [message, *results]

    return run


if __name__ == "__main__":
    job.serve(make)
