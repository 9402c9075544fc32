"""What a call cost, from the table that comes with genai-prices."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from handrail._base.messages import Model, Reply, Usage
from handrail._models.vendors import VENDORS

_BEDROCK_NAME = re.compile(r"(?:[a-z-]+\.)?anthropic\.(.+?)(?:-v\d+(?::\d+)?)?")
# It outlives a model call that fails, since a fallback or a compaction makes another for the same step.
_DISCARDED: ContextVar[tuple[str, float] | None] = ContextVar("handrail_discarded", default=None)


@dataclass
class Billing:
    """What a response says about its price, beyond the counts in ``Usage``."""

    stated: float | None = None
    """US dollars, where the provider names the charge itself."""
    units: dict[str, int] = field(default_factory=dict)
    """Further counts, under genai-prices' names."""
    tier: dict[str, str] = field(default_factory=dict)
    """Such as ``service_tier`` and ``speed``."""


def billing_of(response: Mapping[str, Any]) -> Billing:
    """Read a response of any format."""
    usage = response.get("usage") or {}
    stated = usage.get("cost") if isinstance(usage.get("cost"), int | float) else None
    if stated is not None and usage.get("is_byok"):  # OpenRouter's charge is then only its fee.
        stated += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    units = {
        "cache_write_1h_tokens": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        "web_searches": (usage.get("server_tool_use") or {}).get("web_search_requests"),
    }
    tier = {name: response.get(name) or usage.get(name) for name in ("service_tier", "speed")}
    return Billing(
        stated=stated,
        units={name: int(count) for name, count in units.items() if count},
        tier={name: str(value) for name, value in tier.items() if value},
    )


def cost(
    vendor: str,
    model: str,
    usage: Usage,
    *,
    at: datetime | None = None,
    url: str = "",
    billing: Billing | None = None,
) -> float | None:
    """Return US dollars, or ``None`` where the price is not known. ``at`` is now, unless given."""
    billing = billing or Billing()
    listed = _listing(VENDORS[vendor].priced_as if vendor in VENDORS else None, model, url)
    if listed is None:
        return None
    import genai_prices

    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            **billing.units,
        )
        price = genai_prices.calc_price(
            counts, listed[1], provider_id=listed[0], genai_request_timestamp=at, price_context=billing.tier
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)


def attributed(reply: Reply, model: Model) -> Reply:
    """Return a reply with its model's name, vendor and price, which a user's own model need not give."""
    if reply.vendor and reply.model:
        return reply
    vendor, name = reply.vendor or model.vendor, reply.model or model.name
    price = cost(vendor, name, reply.usage) if reply.cost is None else reply.cost
    return replace(reply, model=name, vendor=vendor, cost=price)


def note_discarded(run_id: str, price: float) -> None:
    """Keep the price of a reply that is of no use, for the run's next one that is."""
    _DISCARDED.set((run_id, price + _take_discarded(run_id)))


def with_discarded(reply: Reply, run_id: str) -> Reply:
    """Return a reply whose cost includes that of the run's tries that were thrown away before it."""
    if reply.cost is None or not (discarded := _take_discarded(run_id)):
        return reply
    return replace(reply, cost=reply.cost + discarded)


def _take_discarded(run_id: str) -> float:
    held = _DISCARDED.get()
    if held is None or held[0] != run_id:
        return 0
    _DISCARDED.set(None)
    return held[1]


def recorded_cost(reply: Mapping[str, Any], at: datetime) -> float | None:
    """Return the cost of a ``model_replied`` event. One that holds none is priced as of its own time."""
    if "cost" in reply:
        recorded: float | None = reply["cost"]
        return recorded
    return cost(reply["vendor"], reply["model"], Usage(**reply["usage"]), at=at)


@functools.lru_cache(maxsize=256)
def _listing(provider: str | None, model: str, url: str) -> tuple[str, str] | None:
    """Return the provider and the name under which the table lists a model. Who is paid comes first."""
    sellers: list[dict[str, Any]] = [{"provider_api_url": url}] if url.startswith("https://") else []
    if provider == "anthropic" and _BEDROCK_NAME.fullmatch(model.rpartition("/")[2]):
        sellers.append({"provider_id": "aws"})
    if provider is not None:
        sellers.append({"provider_id": provider})
    for seller in sellers:
        import genai_prices

        for name in _names(model):
            try:
                return genai_prices.calc_price(genai_prices.Usage(), name, **seller).provider.id, name
            except (LookupError, ValueError):
                continue
    return None


def _names(model: str) -> Iterator[str]:
    """A name, then the same without what clouds and gateways add, as in ``models/gemini-3-flash``."""
    yield model
    yield re.sub(r":(nitro|floor|exacto)$", "", model)
    yield model.partition("/")[2] or model
    yield (bare := model.rpartition("/")[2])
    if on_bedrock := _BEDROCK_NAME.fullmatch(bare):
        yield on_bedrock[1]
