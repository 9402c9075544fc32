"""The errors that the kernel raises, and the signals that a tool raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class KernelError(Exception):
    """The base of the kernel's errors. The message names the cause and the fix."""


class DeclarationError(KernelError, ValueError, TypeError):
    """A tool, a schema or a contract is declared wrongly."""


class InputError(KernelError, ValueError):
    """A proposal names no known tool, or its inputs do not fit the tool's schema."""


class ActionNotFoundError(KernelError, LookupError):
    """The ledger holds no action with this id."""


class KeyConflictError(KernelError):
    """The key already names an action with another tool or other inputs."""


class ApprovalError(KernelError):
    """This person may not decide this action."""


class SandboxError(KernelError):
    """The sandbox cannot be enforced here, or refused what the tool asked for."""


class StoreError(KernelError):
    """The store cannot be opened, read or written."""


class ConflictError(KernelError):
    """Another writer came first. Read again, then decide again."""


class LeaseHeldError(KernelError):
    """A live holder has the lease."""


class LeaseLostError(KernelError):
    """The lease ran out and another holder took it, so nothing was written."""


class ToolError(KernelError):
    """Raised by a tool: a failure that it means, with text that the model may read."""


class OutcomeUnknown(KernelError):
    """Raised by a tool that cannot tell whether its effect happened. A person settles the action."""


class ToolSuspended(KernelError):
    """Raised by a tool that cannot go on yet and is safe to start again."""

    def __init__(self, reason: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.details = dict(details or {})
