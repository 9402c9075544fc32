"""What a gate knows beside the action itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The world at the moment of a decision."""

    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """By the kernel's clock."""
    said: Sequence[str] = field(default=(), repr=False)
    """The user's own messages, if the caller gave them."""
