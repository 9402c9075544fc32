"""How a command that a tool started has ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._base.errors import SandboxError


@dataclass(frozen=True)
class CommandResult:
    """What a command printed, and its exit status (negative: the signal that ended it)."""

    returncode: int
    stdout: str
    stderr: str


class SandboxLimitError(SandboxError):
    """The process started, and was cut off. ``result`` holds what it had printed by then."""

    def __init__(self, message: str, result: CommandResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)
