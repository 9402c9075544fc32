"""What a run and its sub-agents have used of their limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from handrail._base.messages import Reply
from handrail._run.limits import Limits


@dataclass
class Spending:
    limits: Limits
    parent: Spending | None = None
    steps: int = 0
    tokens: int = 0
    cost: float = 0
    unpriced: str | None = None

    def lineage(self) -> Iterator[Spending]:
        """This run's, then that of each run above it."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def count_step(self) -> None:
        """Count a model call, before it is made, here and above."""
        for each in self.lineage():
            each.steps += 1

    def charge(self, reply: Reply) -> None:
        """Count a reply here and above."""
        for each in self.lineage():
            each._add(reply)

    def recall(self, reply: Reply) -> None:
        """Count a stored reply here alone, as each run above has read it too."""
        self.steps += 1
        self._add(reply)

    def exhausted(self) -> str | None:
        """Return why no further model call is allowed, here or above, if none is."""
        if self.unpriced:
            return f"No price is known for {self.unpriced}, so the cost limit cannot be kept. Limit tokens."
        for name in ("steps", "tokens", "cost"):
            limit = getattr(self.limits, name)
            if limit is not None and getattr(self, name) >= limit:
                return (
                    f"The run reached its limit on {name} ({limit}). Raise Limits({name}=...) to allow more."
                )
        return self.parent.exhausted() if self.parent else None

    def _add(self, reply: Reply) -> None:
        self.tokens += reply.usage.input_tokens + reply.usage.output_tokens
        if reply.cost is not None:
            self.cost += reply.cost
        elif self.limits.cost is not None:
            self.unpriced = f"{reply.vendor}/{reply.model}"
