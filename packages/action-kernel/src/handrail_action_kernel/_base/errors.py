"""The errors that the kernel raises, and the signals that a tool raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._actions.action import Action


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


class _ActionError(KernelError):
    action: Action
    """The action as the ledger has it."""

    def __init__(self, message: str, action: Action) -> None:
        super().__init__(message)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.action)


class PhaseError(_ActionError):
    """The action is not in the phase that this step starts from."""


class OutputSchemaError(_ActionError):
    """The tool ran, but what it returned breaks its output schema."""


class ActionNotRunError(_ActionError):
    """A guarded function has no value to return: its action was refused, waits or failed."""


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
