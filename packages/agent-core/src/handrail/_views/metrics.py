"""What a run and its sub-agents used."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from handrail._base.messages import Usage
from handrail._journal.reading import fold, read_tree
from handrail._models.prices import recorded_cost
from handrail_action_kernel import Store


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """Totals for one run with all of its sub-agents."""

    iteration_count: int = 0
    """Model calls."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of ``input_tokens`` that was read from the provider's cache."""
    total_tokens: int = 0
    total_duration: float = 0
    """Milliseconds of work. Waits and pauses are left out."""
    tool_call_count: int = 0
    tool_counts: dict[str, int] = field(default_factory=dict)
    """The calls that the model made, by tool, whatever came of them."""
    cost: float | None = None
    """US dollars, or ``None`` if the price of any model call is unknown."""


async def metrics_of(store: Store, run_id: str) -> Metrics:
    tree = await read_tree(store, run_id)
    replies = [event for events in tree.values() for event in events if event.type == "model_replied"]
    usages = [Usage(**reply.data["usage"]) for reply in replies]
    prices = [recorded_cost(reply.data, reply.at) for reply in replies]
    calls = Counter(call["name"] for reply in replies for call in reply.data["calls"])
    return Metrics(
        iteration_count=len(replies),
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(usage.cached_tokens for usage in usages),
        total_tokens=sum(usage.input_tokens + usage.output_tokens for usage in usages),
        total_duration=fold(run_id, tree[run_id]).seconds * 1000,
        tool_call_count=calls.total(),
        tool_counts=dict(calls),
        cost=None if None in prices else sum(price or 0 for price in prices),
    )
