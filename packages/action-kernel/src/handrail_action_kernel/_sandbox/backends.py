"""Choose the back end that can enforce a profile on this machine."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

from .._base.errors import SandboxError
from . import bubblewrap, landlock, seatbelt, seccomp
from .config import Sandbox
from .layout import Layout
from .paths import project_root

if TYPE_CHECKING:
    from .._tools.tool import Tool


class Backend(Protocol):
    def problem(self) -> str | None:
        """Why it does not work on this machine, or None."""

    def gaps(self) -> list[str]:
        """Where it falls short of the profiles on this machine."""

    def confine(self, layout: Layout, plan: dict[str, Any]) -> list[str]:
        """Add its part to the supervisor's plan, and return the command to start the supervisor under."""


BACKENDS: dict[str, Backend] = {"bubblewrap": bubblewrap, "landlock": landlock, "sandbox-exec": seatbelt}


def problem(name: str, profile: str = "read") -> str | None:
    """Why the back end ``name`` cannot enforce ``profile`` here, or None."""
    system, called = ("darwin", "macOS") if name == "sandbox-exec" else ("linux", "Linux")
    if sys.platform != system:
        return f"it needs {called}"
    if system == "linux" and (os.uname().machine not in seccomp.MACHINES or sys.maxsize < 2**32):
        return f"it needs a 64-bit Python on {' or '.join(seccomp.MACHINES)}"
    if name == "bubblewrap" and profile == "controlled-shell" and landlock.version() < 2:
        return "a list of commands needs Landlock (Linux 5.19 or later)"
    return BACKENDS[name].problem()


def check(sandbox: Sandbox, tool: Tool) -> str:
    """The name of the back end that enforces the tool's profile. With none, the tool is refused."""
    project_root(sandbox)
    problems = []
    for name in [sandbox.backend] if sandbox.backend else BACKENDS:
        if (found := problem(name, tool.sandbox)) is None:
            return name
        problems.append(f"{name}: {found}")
    raise SandboxError(
        f"'{tool.name}' is refused, because this machine cannot enforce its sandbox ({'; '.join(problems)}). "
        "Run `handrail-gate doctor`."
    )
