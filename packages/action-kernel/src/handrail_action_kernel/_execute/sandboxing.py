"""The sandbox of one try of a tool. Its code is imported only when a tool uses it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import SandboxError
from .._base.threads import in_thread
from .._sandbox.config import Sandbox
from .._tools.commands import CommandResult
from .._tools.context import RunOptions, StrPath, ToolContext
from .._tools.tool import Tool


class ToolSandbox:
    """A ``Confinement`` that notes how much of the tool it has enforced."""

    def __init__(self, tool: Tool, settings: Callable[[], Sandbox]) -> None:
        self._tool = tool
        self.settings = settings
        self.enforcement = "enforced" if tool.isolate else "declared"

    async def run(self, argv: Sequence[StrPath], options: RunOptions) -> CommandResult:
        """Start a command under the tool's profile, and wait for its end."""
        from .._sandbox import run_process

        self.enforcement = "commands"
        return await run_process(self.settings(), self._tool, argv, **options)

    async def run_isolated(self, inputs: Any, ctx: ToolContext) -> Any:
        """Run the whole tool inside the sandbox."""
        from .._sandbox import run_isolated

        return await run_isolated(self.settings(), self._tool, inputs, ctx)

    async def obstacle(self) -> str | None:
        """Why the tool cannot be isolated here, if it cannot."""
        from .._sandbox import check

        try:
            await in_thread(lambda: check(self.settings(), self._tool))
        except SandboxError as error:
            return str(error)
        return None
