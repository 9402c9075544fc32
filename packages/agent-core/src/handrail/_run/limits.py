"""What a run may spend."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

from handrail._base.errors import ConfigurationError

_MAY_BE_NONE = {"steps", "tokens", "cost", "time"}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Caps on one run together with its sub-agents. ``None`` lifts one of the first four."""

    steps: int | None = 200
    """Model calls."""
    tokens: int | None = None
    """Input and output tokens, checked before each model call."""
    cost: float | None = None
    """US dollars, checked before each model call. A model with no known price stops the run."""
    time: float | None = None
    """Seconds of work, waits left out. It cuts off a model call or a tool."""
    depth: int = 5
    """Levels of sub-agents below the agent."""
    refusals: int = 3
    """Refusals of one and the same call."""
    answer_retries: int = 2
    """Times that an invalid typed answer goes back to the model."""
    result_chars: int = 30_000
    """Characters of one tool result that the model sees. The ledger keeps all of it."""
    hold: float = 10
    """Seconds that a paused run holds in place before it returns as ``"paused"``."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if value is None and name in _MAY_BE_NONE:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
                raise ConfigurationError(f"The limit '{name}' is {value!r}. Give a number, 0 or more.")


def under(parent: Limits, own: Limits | None) -> Limits:
    """Return a sub-agent's limits. Those that add up over a tree are also kept by each run above it."""
    if own is None:
        return parent
    names = ("refusals", "answer_retries", "result_chars")
    return replace(own, **{name: min(getattr(own, name), getattr(parent, name)) for name in names})
