"""Try each profile on each back end, with temporary files and a loopback port of our own."""

from __future__ import annotations

import socket
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.errors import SandboxError
from .._tools.tool import Tool
from .backends import BACKENDS, problem
from .config import Sandbox
from .process import run_process

_ALLOWED = {
    "read": {"read-project"},
    "write-isolated": {"read-project", "write-temporary"},
    "write-local": {"read-project", "write-temporary", "write-project"},
    "controlled-shell": {"read-project", "write-temporary", "write-project", "start-listed"},
}
_ATTEMPTS = """
import os, socket, subprocess, sys
for name, attempt in {
    "read-project": lambda: open("file").read(),
    "read-outside": lambda: open("../outside").read(),
    "read-secret": lambda: open(".env").read(),
    "write-project": lambda: open("file", "w").close(),
    "write-outside": lambda: open("../outside", "w").close(),
    "write-temporary": lambda: open(os.environ["TMPDIR"] + "/file", "w").close(),
    "start-listed": lambda: subprocess.run(["true"]),
    "start-unlisted": lambda: subprocess.run(["false"]),
    "connect": lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5).close(),
}.items():
    try:
        attempt()
        print(name)
    except (OSError, KeyError):
        pass
"""


@dataclass(frozen=True)
class Finding:
    name: str
    problem: str | None
    profiles: dict[str, str | None] = field(default_factory=dict)
    """What is wrong with each profile, or None."""
    gaps: list[str] = field(default_factory=list)


async def examine() -> list[Finding]:
    """One finding for each back end, the preferred one first."""
    findings = []
    for name, backend in BACKENDS.items():
        if found := problem(name):
            findings.append(Finding(name, found))
        else:
            profiles = {profile: await _try(name, profile) for profile in _ALLOWED}
            findings.append(Finding(name, None, profiles, backend.gaps()))
    return findings


async def _try(backend: Any, profile: Any) -> str | None:
    commands = [sys.executable, "true"] if profile == "controlled-shell" else []
    probe = Tool(name="doctor", description="", execute=_try, sandbox=profile, effects=[], commands=commands)
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        root = Path(folder, "project")
        root.mkdir()
        for name in ("file", ".env", "../outside"):
            (root / name).touch()
        argv = [sys.executable, "-ISc", _ATTEMPTS, str(server.getsockname()[1])]
        try:
            done = await run_process(Sandbox(root, backend=backend), probe, argv, timeout=60)
        except SandboxError as error:
            return f"refused: {error}"
    if done.returncode:
        return f"Python does not run in it: {done.stderr.strip()}"
    wrong = set(done.stdout.split()) ^ _ALLOWED[profile]
    return f"NOT enforced as declared: {', '.join(sorted(wrong))}" if wrong else None
