"""What a gate knows beside the action itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .._actions.decision import Balance


class Recalled(NamedTuple):
    """The entries of one memory that a decision asked for. One without keys has its value under None."""

    entries: Mapping[Any, Any]
    doubts: Mapping[Any, str] = {}
    """For each key whose entry could not be computed, why."""
    problem: str | None = None
    """Why ``entries`` may lack some that should be there."""
    secrets: Sequence[str] = ()
    asked: Sequence[Any] | None = None
    """The keys that were looked up, or None for all."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The world at the moment of a decision."""

    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """By the kernel's clock."""
    said: Sequence[str] = field(default=(), repr=False)
    """The user's own messages, if the caller gave them."""
    memory: Mapping[str, Recalled] = field(default_factory=dict, repr=False)
    """What the gate's policies asked for, each memory and each budget under its definition's digest."""
    budgets: Mapping[str, Balance] = field(default_factory=dict, repr=False)
