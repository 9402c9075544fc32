# /// script
# requires-python = ">=3.11"
# dependencies = ["openai"]
# ///
"""The loop that people write by hand on the SDK. Its plain client costs less than its async one."""

from collections.abc import Callable

import job
from openai import OpenAI


def make(url: str, model: str) -> Callable[[], str]:
    client = OpenAI(base_url=url, api_key="none")

    def run() -> str:
        messages = job.opening()
        while True:
            reply = client.chat.completions.create(model=model, messages=messages, tools=job.WIRE_TOOLS)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message.model_dump(exclude_none=True))
            messages += [job.result_of(call.id, call.function.arguments) for call in message.tool_calls]

    return run


if __name__ == "__main__":
    job.serve(make)
