"""Run a Python tool in a fresh, confined interpreter."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from .._base.errors import OutcomeUnknown, SandboxError, ToolError, ToolSuspended
from .._tools.commands import CommandResult, SandboxLimitError
from .._tools.failures import PartlyFailed
from .config import Sandbox
from .imports import importable, loaded_modules
from .packing import pack
from .paths import PACKAGE
from .process import Launch, run_confined, run_process

if TYPE_CHECKING:
    from .._tools.context import ToolContext
    from .._tools.tool import Tool

_BOOTSTRAP = str(PACKAGE / "_sandbox" / "bootstrap.py")
_LAST_CHARACTERS = 2_000


async def run_isolated(sandbox: Sandbox, tool: Tool, inputs: Any, ctx: ToolContext) -> Any:
    """The tool's value. Only JSON comes back from the sandbox."""
    outcome: dict[str, Any] = {}

    async def answer(message: Any) -> Any:
        if "argv" in message:
            return await _run_for(sandbox, tool, message)
        return outcome.update(message)

    def prepare() -> Launch:
        search, modules = [os.path.abspath(entry) for entry in sys.path], loaded_modules()
        call = {"inputs": inputs, "user_id": ctx.user_id, "action_id": ctx.action_id}
        header = json.dumps({"search": search, "modules": modules, "call": call})
        return Launch(
            Path(sys.executable),
            [sys.executable, "-IB", "-X", "utf8", _BOOTSTRAP],
            sandbox.root,
            stdin=header.encode() + b"\n" + pack(tool),
            importable=importable(search, modules),
            on_request=answer,
            name=tool.name,
        )

    done = CommandResult(-9, "", "")
    ending = f"ran for over {sandbox.max_seconds:g} s (max_seconds)"
    with anyio.move_on_after(sandbox.max_seconds):  # Here the time of the commands that it runs counts too.
        done = await run_confined(sandbox, tool, await anyio.to_thread.run_sync(prepare))
        ending = f"ended with status {done.returncode} and no result"
    if "value" in outcome:
        return outcome["value"]
    text = str(outcome.get("text", ""))
    match outcome.get("kind"):
        case "failed":
            raise ToolError(text)
        case "partial":
            raise PartlyFailed(text)
        case "unknown":
            raise OutcomeUnknown(text)
        case "suspended":
            raise ToolSuspended(text, outcome.get("details"))
        case "cut_off":
            raise SandboxLimitError(text, done)
    raise SandboxLimitError(f"'{tool.name}' {ending}. {done.stderr[-_LAST_CHARACTERS:]}".strip(), done)


async def _run_for(sandbox: Sandbox, tool: Tool, asked: dict[str, Any]) -> dict[str, Any]:
    """``ctx.run`` for a tool that is itself confined, and so may ask for no more than it has."""
    try:
        if tool.sandbox != "controlled-shell":
            raise SandboxError(
                f"An isolated '{tool.sandbox}' tool may start nothing. Use 'controlled-shell'."
            )
        options: dict[str, Any] = {name: asked.get(name) for name in ("cwd", "env", "timeout")}
        done = await run_process(sandbox, tool, asked["argv"], stdin=bytes.fromhex(asked["stdin"]), **options)
    except SandboxLimitError as error:
        return {"error": str(error), "result": asdict(error.result)}
    except SandboxError as error:
        return {"error": str(error)}
    return {"result": asdict(done)}
