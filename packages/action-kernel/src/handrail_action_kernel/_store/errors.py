"""The store's errors that carry more than a message."""

from __future__ import annotations

from typing import Any

from .._base.errors import ConflictError, KernelError, StoreError
from .rows import Record


class DamagedError(StoreError):
    """One stream, record or text cannot be read. The rest of the store can."""


def damaged(what: str) -> DamagedError:
    """The error for a row that is not what was written."""
    return DamagedError(
        f"{what} is damaged. Run `handrail-gate audit --verify`, and restore it from a backup."
    )


class RecordExistsError(ConflictError):
    """The record that an append's ``unless`` names is there, so nothing was written."""

    def __init__(self, record: Record) -> None:
        super().__init__(f"The record {record.key!r} in {record.space!r} exists, so nothing was written.")
        self.record = record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.record,)


class PrunedError(KernelError):
    """The key was used before, and its history has been pruned or deleted. Nothing is repeated under it."""

    def __init__(self, stream: str, phase: str | None, same_inputs: bool | None) -> None:
        ended = f" It ended as {phase}." if phase else ""
        other = " It had other inputs." if same_inputs is False else ""
        super().__init__(
            f"This key already named {stream.replace('/', ' ', 1)}, whose history has been pruned or deleted."
            f"{ended}{other} Nothing ran now. Use a new key to do it again."
        )
        self.stream = stream
        self.phase = phase
        """The last phase of the action, or the last status of the run."""
        self.same_inputs = same_inputs
        """Whether the inputs were the same as now, if that is known."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stream, self.phase, self.same_inputs)
