# /// script
# requires-python = ">=3.11"
# dependencies = ["httpx2"]
# ///
"""The floor: a loop on the HTTP client that the SDK uses."""

from collections.abc import Callable

import httpx2
import job


def make(url: str, model: str) -> Callable[[], str]:
    client = httpx2.Client()

    def run() -> str:
        body = {"model": model, "messages": job.opening(), "tools": job.WIRE_TOOLS}
        while True:
            message = client.post(f"{url}/chat/completions", json=body).json()["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            results = [job.result_of(c["id"], c["function"]["arguments"]) for c in message["tool_calls"]]
            body["messages"] += [message, *results]

    return run


if __name__ == "__main__":
    job.serve(make)
