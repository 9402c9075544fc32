"""The ready tool that runs a listed command."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from .._actions.contract import Permission
from .._base.errors import DeclarationError
from .._tools.context import ToolContext
from .._tools.tool import Tool, tool

MAX_CHARACTERS = 50_000
_LOCAL: tuple[Permission, ...] = ("fs.read", "fs.write", "shell.exec")


def command_tool(
    commands: Iterable[str], *, name: str = "run_command", network: bool = False, timeout: float = 120
) -> Tool:
    """A tool that runs any of ``commands`` in the project, under the ``controlled-shell`` profile."""
    listed = [commands] if isinstance(commands, str) else list(commands)
    if not listed:
        raise DeclarationError("command_tool needs the commands that it may run, such as ['git', 'ls'].")

    @tool(
        name=name,
        description=(
            f"Run a command in the project. Allowed programs: {', '.join(listed)}. "
            "There is no shell, so pipes, redirects, globs and variables are plain text."
        ),
        sandbox="controlled-shell",
        commands=listed,
        effects=["world_state_change", "external_call"] if network else ["world_state_change"],
        permissions=[*_LOCAL, "network.egress"] if network else _LOCAL,
        timeout=timeout,
    )
    async def run_command(
        argv: Annotated[list[str], Field(min_length=1, description="The program, then each argument.")],
        ctx: ToolContext,
        cwd: Annotated[str, Field(description="Relative to the project root.")] = ".",
    ) -> dict[str, Any]:
        done = await ctx.run(argv, cwd=cwd)
        return {"returncode": done.returncode, "stdout": _ends(done.stdout), "stderr": _ends(done.stderr)}

    return run_command


def _ends(text: str) -> str:
    if len(text) <= MAX_CHARACTERS:
        return text
    half = MAX_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - MAX_CHARACTERS:,} characters are left out]\n{text[-half:]}"
