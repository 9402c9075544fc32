"""What a call cost, from the table that comes with genai-prices."""

from __future__ import annotations

from handrail._base.messages import Usage
from handrail._models.vendors import VENDORS


def cost(vendor: str, model: str, usage: Usage) -> float | None:
    """Return US dollars, or ``None`` where the price is not known."""
    provider = VENDORS[vendor].priced_as if vendor in VENDORS else None
    if provider is None:
        return None
    import genai_prices

    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
