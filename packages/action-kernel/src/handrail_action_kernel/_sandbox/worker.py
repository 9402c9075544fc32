"""Inside the sandbox: declare the tool again, call it, and send the host what came of it."""

from __future__ import annotations

import inspect
import json
import os
import pickle
import socket
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from pydantic_core import to_json

from .._actions.values import plain_value
from .._base.errors import OutcomeUnknown, SandboxError, ToolError, ToolSuspended
from .._tools.commands import CommandResult, SandboxLimitError
from .._tools.context import RunOptions, ToolContext
from .._tools.failures import cause_of, failure_text, what_happened
from .._tools.tool import Tool
from .config import Sandbox, StrPath


def find_code(module: str, name: str) -> Any:
    return getattr(import_module(module), name).function


def own_environment() -> Any:
    return os.environ


class _ThroughHost:
    """The sandbox as seen from inside, where only the host can start a command."""

    settings = Sandbox

    def __init__(self, ask: Callable[[Any], Any]) -> None:
        self._ask = ask

    async def run(self, argv: Sequence[StrPath], options: RunOptions) -> CommandResult:
        if others := options.keys() - {"stdin", "cwd", "env", "timeout"}:
            raise SandboxError(f"In an isolated tool, ctx.run does not take {', '.join(sorted(others))}.")
        stdin = options.get("stdin") or b""
        data = stdin.encode() if isinstance(stdin, str) else stdin
        reply = self._ask({**options, "argv": argv, "stdin": data.hex()})
        if "result" not in reply:
            raise SandboxError(reply["error"])
        if "error" in reply:
            raise SandboxLimitError(reply["error"], CommandResult(**reply["result"]))
        return CommandResult(**reply["result"])


def serve(call: dict[str, Any], packed: bytes) -> None:
    channel = socket.socket(fileno=int(os.environ.pop("HANDRAIL_CHANNEL")))
    channel.set_inheritable(False)
    replies, lock = channel.makefile("rb"), threading.Lock()

    def ask(message: Any) -> Any:
        line = to_json(message, inf_nan_mode="null", fallback=plain_value) + b"\n"
        with lock:
            channel.sendall(line)
            return json.loads(replies.readline())

    try:
        tool = _declare(packed)
    except Exception as error:
        ask({"kind": "failed", "text": failure_text(error)})
        return
    try:
        ctx: ToolContext = ToolContext(
            tool=tool, action_id=call["action_id"], user_id=call["user_id"], sandbox=_ThroughHost(ask)
        )
        assert tool.execute
        value = tool.execute(tool._parse(call["inputs"]), ctx)
        if inspect.iscoroutine(value):
            import anyio

            value = anyio.run(lambda: value)
    except Exception as error:
        ask(_describe(error, tool))
        return
    try:
        ask({"value": value})
    except ValueError as error:
        ask({"value": f"{tool.name} ran, but its output cannot be kept ({failure_text(error)})."})


def _declare(packed: bytes) -> Tool:
    try:
        declaration, names = pickle.loads(packed)
    except Exception as error:
        raise ToolError(
            f"The tool's module cannot be imported in the sandbox ({type(error).__name__}: {error}). "
            "Its top level must run without the host's environment and files."
        ) from error
    for name, value in names.items():
        inspect.unwrap(declaration["function"]).__globals__.setdefault(name, value)
    return Tool(**declaration, undeclared=True)  # The host checks the output.


def _describe(raised: BaseException, tool: Tool) -> dict[str, Any]:
    error = cause_of(raised, tool)
    if isinstance(error, ToolSuspended):
        return {"kind": "suspended", "text": error.reason, "details": error.details}
    if isinstance(error, OutcomeUnknown | SandboxLimitError):
        return {"kind": "unknown" if isinstance(error, OutcomeUnknown) else "cut_off", "text": str(error)}
    kinds = {"nothing": "failed", "partial": "partial", "unknown": "cut_off"}
    text = failure_text(error).encode(errors="replace").decode()
    return {"kind": kinds[what_happened(raised, tool)], "text": text}
