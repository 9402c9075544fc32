"""The tool ``execute_python``."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from handrail._code.broker import Broker, Stopped
from handrail_action_kernel import CommandResult, SandboxLimitError, ToolContext, ToolError, tool

MAX_CHARACTERS = 20_000
_GUEST = Path(__file__).with_name("guest.py")


# Idempotent: the code itself can change nothing that lasts, and on a second run its requests are replayed.
@tool(
    sandbox="write-isolated",
    effects=["external_call"],
    permissions=["fs.read", "shell.exec"],
    idempotent=True,
    timeout=None,
)
async def execute_python(
    code: Annotated[str, Field(max_length=1_000_000)],
    ctx: ToolContext,
    timeout: Annotated[float, Field(gt=0, le=600, description="Seconds, not counting requests.")] = 30,
) -> dict[str, Any]:
    """Run Python in a sandbox. Returns what it prints and the value of its last expression.

    Nothing is kept between calls. The code can read the project and write in tempfile.gettempdir(). It has
    no network and cannot start programs. To reach a connected service, use these, which need no import:
    connectors() lists dicts with name, account, base_url and description.
    request(connector, method, path, query=None, json=None, form=None, account=None) returns an object with
    .status, .headers, .body (parsed JSON, text or bytes) and .next_page (a path or None). Credentials are
    added for you. It raises RequestError when the request is refused or fails.
    A request may wait for a person. The code then runs again from the top, and earlier requests return what
    they returned before, so make the same requests in the same order, from one thread.
    """
    broker = await Broker.open(ctx)
    done, error = CommandResult(0, "", ""), None
    try:
        done = await ctx.run(
            [sys.executable, "-Psu", _GUEST],
            stdin=json.dumps({"code": code, "readings": broker.readings}),
            env={"PYTHONHASHSEED": "0"},  # Sets keep their order from one run to the next.
            timeout=timeout,
            readable=[_GUEST],
            on_request=broker.answer,
        )
        if broker.ending is None:
            error = f"The interpreter ended with status {done.returncode}." if done.returncode else None
        else:
            error = broker.ending.error
    except SandboxLimitError as cut_off:
        done, error = cut_off.result, str(cut_off)
    except Stopped as stopped:
        error = str(stopped)

    unrepeated = await broker.close()
    printed = {name: _ends(text) for name, text in (("stdout", done.stdout), ("stderr", done.stderr)) if text}
    if notes := broker.notes():
        printed["notes"] = _ends("\n".join(notes))
    if problem := error or unrepeated:
        parts = [_ends(problem), broker.account(), *(f"{name}:\n{text}" for name, text in printed.items())]
        raise ToolError("\n\n".join(filter(None, parts)))
    return {"result": broker.ending and broker.ending.result, **printed}


def _ends(text: str) -> str:
    half, more = MAX_CHARACTERS // 2, len(text) - MAX_CHARACTERS
    return f"{text[:half]}\n[{more:,} characters are left out]\n{text[-half:]}" if more > 0 else text
