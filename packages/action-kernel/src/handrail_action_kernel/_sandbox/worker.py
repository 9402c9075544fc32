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

from .._base.errors import OutcomeUnknown, SandboxError, ToolError, ToolSuspended
from .._tools.context import ToolContext
from .._tools.tool import Tool
from .config import Sandbox, StrPath
from .result import CommandResult, SandboxLimitError


def find_code(module: str, name: str) -> Any:
    return getattr(import_module(module), name).function


def own_environment() -> Any:
    return os.environ


class _Context(ToolContext):
    _ask: Callable[[Any], Any]

    async def run(self, argv: Sequence[StrPath], **options: Any) -> CommandResult:
        stdin = options.pop("stdin", None) or b""
        if others := options.keys() - {"cwd", "env", "timeout"}:
            raise SandboxError(f"In an isolated tool, ctx.run does not take {', '.join(sorted(others))}.")
        data = stdin.encode() if isinstance(stdin, str) else stdin
        reply = self._ask({"argv": argv, "stdin": data.hex(), **options})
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
        line = to_json(message, inf_nan_mode="null") + b"\n"
        with lock:
            channel.sendall(line)
            return json.loads(replies.readline())

    try:
        tool = _declare(packed)
        ctx = _Context(
            tool=tool,
            action_id=call["action_id"],
            user_id=call["user_id"],
            extras={"_ask": ask},
            sandbox=Sandbox,
        )
        assert tool.execute
        value = tool.execute(tool._parse(call["inputs"]), ctx)
        if inspect.iscoroutine(value):
            import anyio

            value = anyio.run(lambda: value)
        ask({"value": value})
    except Exception as error:
        ask(_describe(error))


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


def _describe(error: BaseException) -> dict[str, Any]:
    from .._execute.outcome import cause_of, failure_text

    error = cause_of(error)
    if isinstance(error, ToolSuspended):
        return {"kind": "suspended", "text": error.reason, "details": error.details}
    if isinstance(error, OutcomeUnknown | SandboxLimitError):
        return {"kind": "unknown" if isinstance(error, OutcomeUnknown) else "cut_off", "text": str(error)}
    return {"kind": "failed", "text": failure_text(error).encode(errors="replace").decode()}
