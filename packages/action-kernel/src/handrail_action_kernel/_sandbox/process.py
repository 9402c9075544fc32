"""Run one program under a tool's profile."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from .._base.errors import SandboxError
from .._tools.commands import CommandResult
from . import programs
from .backends import BACKENDS, check
from .config import Sandbox, StrPath, absolute
from .imports import source_files
from .layout import Layout, lay_out, undo_planted
from .paths import real
from .session import Handler, Session

if TYPE_CHECKING:
    from .._tools.tool import Tool


@dataclass(frozen=True)
class Launch:
    """A program that may start, and what it starts with."""

    program: Path
    argv: Sequence[str]
    cwd: Path
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    readable: Sequence[Path] = ()
    importable: Sequence[Path] = ()
    on_request: Handler | None = None
    name: str | None = None
    """What errors call it, if not the program's name."""


async def run_process(
    sandbox: Sandbox,
    tool: Tool,
    argv: Sequence[StrPath],
    *,
    stdin: str | bytes | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    readable: StrPath | Iterable[StrPath] = (),
    on_request: Handler | None = None,
) -> CommandResult:
    """What ``ctx.run`` does."""
    if isinstance(argv, str | bytes) or not argv:
        raise SandboxError(
            f"ctx.run takes the program and its arguments as a list, such as ['ls', '-l'], not {argv!r}. "
            "No shell reads them."
        )
    words = [os.fspath(word) for word in argv]
    if any("\0" in word for word in words):
        raise SandboxError("A command's arguments cannot hold a NUL character.")
    folder = sandbox.root / (cwd or ".")
    restricted = tool.sandbox == "controlled-shell" or tool.commands
    program = programs.choose(
        words[0], folder, programs.listed(tool.commands, sandbox.root) if restricted else None
    )
    if program is None:
        raise SandboxError(
            f"'{tool.name}' may not start {words[0]!r}. It lists: {', '.join(tool.commands) or 'nothing'} "
            "(commands=[...] in its declaration)."
        )
    launch = Launch(
        program,
        [str(program), *words[1:]],
        folder,
        stdin=stdin.encode() if isinstance(stdin, str) else stdin or b"",
        env=env or {},
        timeout=timeout,
        readable=absolute(sandbox.root, readable),
        on_request=on_request,
    )
    return await run_confined(sandbox, tool, launch)


async def run_confined(sandbox: Sandbox, tool: Tool, launch: Launch) -> CommandResult:
    seconds = sandbox.max_seconds if launch.timeout is None else min(launch.timeout, sandbox.max_seconds)
    temporary = tempfile.TemporaryDirectory(prefix="handrail-", ignore_cleanup_errors=True)
    try:
        folder = real(temporary.name)
        layout, wrapper, plan = await anyio.to_thread.run_sync(_prepare, sandbox, tool, launch, folder)
        session = Session(sandbox, launch.name or launch.program.name, seconds, launch.on_request)
        try:
            result = await session.run(wrapper, plan, launch.stdin)
        finally:
            planted = undo_planted(layout)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(temporary.cleanup)
    if planted:
        raise SandboxError(
            f"A protected path was made or replaced while '{tool.name}' ran. That is undone, and what was "
            f"put there is kept as: {', '.join(map(str, planted))}"
        )
    return result


def _prepare(
    sandbox: Sandbox, tool: Tool, launch: Launch, temporary: Path
) -> tuple[Layout, list[str], dict[str, Any]]:
    backend = BACKENDS[check(sandbox, tool)]
    listed = programs.listed(tool.commands, sandbox.root) if tool.sandbox == "controlled-shell" else []
    startable = programs.with_interpreters([*listed, launch.program], sandbox.root)
    layout = lay_out(
        sandbox,
        tool.sandbox,
        network="network.egress" in tool.permissions,
        temporary=temporary,
        programs=startable,
        readable=launch.readable,
        importable=launch.importable,
        sources=source_files(tool),
    )
    scratch, cwd = layout.scratch, real(launch.cwd)
    if not layout.access(cwd) or not cwd.is_dir():
        raise SandboxError(f"The working folder {launch.cwd} is not a folder that the sandbox can read.")
    env = {
        "PATH": programs.search_path(startable),
        "HOME": str(scratch or "/nonexistent"),
        "USER": "sandbox",  # There is no /etc/passwd to look a name up in.
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        **({"TMPDIR": str(scratch)} if scratch else {}),
        **launch.env,
    }
    plan = {
        "program": str(launch.program),
        "argv": [str(word) for word in launch.argv],
        "cwd": str(cwd),
        "env": {str(name): str(value) for name, value in env.items()},
        "memory": int(sandbox.max_memory),
        "processes": int(sandbox.max_processes),
    }
    return layout, backend.confine(layout, plan), plan
