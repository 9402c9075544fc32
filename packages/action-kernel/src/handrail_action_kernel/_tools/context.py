"""What a running tool is told."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, Unpack, overload

from .commands import CommandResult

if TYPE_CHECKING:  # Only a type checker reads the default, and typing_extensions is slow to import.
    from typing_extensions import TypeVar

    Deps = TypeVar("Deps", default=Any, covariant=True)
    _Answer = TypeVar("_Answer")
else:
    from typing import TypeVar

    Deps = TypeVar("Deps", covariant=True)

StrPath = str | PathLike[str]


class RunOptions(TypedDict, total=False):
    """The options of ``ToolContext.run``."""

    stdin: str | bytes | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    timeout: float | None
    readable: Iterable[StrPath]
    on_request: Callable[[Any], Awaitable[Any]] | None


class Confinement(Protocol):
    """The sandbox, as one try of a tool meets it."""

    def settings(self) -> Any:
        """The ``Sandbox`` that holds for the tool."""

    async def run(self, argv: Sequence[StrPath], options: RunOptions) -> CommandResult:
        """Start a command under the tool's profile, and wait for its end."""


class ToolContext(Generic[Deps]):
    """Given to a tool's parameter of this type. It also has each of the call's ``extras`` as an attribute.

    ``ToolContext[Deps]`` gives ``deps`` its type.
    """

    max_chars: int | None = None
    """How much of a result the caller will pass on, if it has a limit."""
    _thread: Future[Any] | None = None
    """A plain tool's work, until its result is in."""

    def __init__(
        self,
        *,
        tool: Any,
        action_id: str,
        user_id: str | None = None,
        deps: Any = None,
        extras: Mapping[str, Any] | None = None,
        sandbox: Confinement,
    ) -> None:
        vars(self).update(extras or {})
        self.tool = tool
        """The ``Tool`` that is running."""
        self.action_id = action_id
        """The same on every try of one action, so it is fit for an API's idempotency key."""
        self.user_id = user_id
        self.deps: Deps = deps
        self._confinement = sandbox

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        # An extra of hosts that can put a question to their user.
        @overload
        async def ask(self, question: str) -> str: ...
        @overload
        async def ask(self, question: str, *, returns: type[_Answer]) -> _Answer: ...
        @overload
        async def ask(self, question: str, *, returns: object) -> Any: ...
        async def ask(self, question: str, *, returns: object = str) -> Any: ...

    @property
    def _sandbox(self) -> Any:
        return self._confinement.settings()

    async def run(self, argv: Sequence[StrPath], **options: Unpack[RunOptions]) -> CommandResult:
        """Start a command under the tool's sandbox profile, and wait for its end.

        Options: ``stdin``, ``cwd``, ``env``, ``timeout``, ``readable`` (more paths to read), and
        ``on_request`` (an async function that answers JSON lines from the process). Past a cap it raises
        ``SandboxLimitError``.
        """
        return await self._confinement.run(argv, options)
