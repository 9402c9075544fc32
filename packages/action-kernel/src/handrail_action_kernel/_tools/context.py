"""What a running tool is told."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._sandbox import CommandResult, Sandbox
    from .tool import Tool


class ToolContext:
    """Given to a tool's parameter of this type. It also has each of the call's ``extras`` as an attribute."""

    def __init__(
        self,
        *,
        tool: Tool,
        action_id: str,
        user_id: str | None = None,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        sandbox: Callable[[], Sandbox],
    ) -> None:
        vars(self).update(extras or {})
        self.tool = tool
        self.action_id = action_id
        """The same on every try of one action, so it is fit for an API's idempotency key."""
        self.user_id = user_id
        self.deps = deps
        self._find_sandbox = sandbox
        self._ran_commands = False

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def _sandbox(self) -> Sandbox:
        return self._find_sandbox()

    async def run(self, argv: Sequence[str | PathLike[str]], **options: Any) -> CommandResult:
        """Start a command under the tool's sandbox profile, and wait for its end.

        Options: ``stdin``, ``cwd``, ``env``, ``timeout``, ``readable`` (more paths to read), and
        ``on_request`` (an async function that answers JSON lines from the process). Past a cap it raises
        ``SandboxLimitError``.
        """
        from .._sandbox import run_process

        self._ran_commands = True
        return await run_process(self._sandbox, self.tool, argv, **options)
