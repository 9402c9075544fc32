"""The errors that carry an action."""

from __future__ import annotations

from typing import Any

from .._base.errors import KernelError
from .action import Action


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


def wrong_phase(action: Action, verb: str, *needed: str) -> PhaseError:
    """The error for a step that does not start from the action's phase."""
    why = f" ({action.reason.rstrip('.')})" if action.reason else ""
    return PhaseError(
        f"Action {action.id} ({action.tool}) is {action.phase}{why}. "
        f"Only one that is {' or '.join(needed)} can be {verb}.",
        action,
    )
