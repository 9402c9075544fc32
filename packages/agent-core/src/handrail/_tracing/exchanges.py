"""What a ``chat`` span says of the exchange with a provider, which only the model itself knows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from handrail._base.messages import Model

Attributes = dict[str, Any]

EXCHANGE: ContextVar[Attributes | None] = ContextVar("handrail_exchange", default=None)
"""What the open ``chat`` span gets as it ends. A span itself could not forget a model that failed."""
SECRETS: ContextVar[Collection[str]] = ContextVar("handrail_secrets", default=())
"""The secret inputs in the request that is under way. A provider's error may quote the request."""

_PROVIDERS = {"gemini": "gcp.gemini", "mistral": "mistral_ai"}
# Only these are copied: any other setting may hold a secret.
_SETTINGS: dict[str, tuple[str, type]] = {
    "max_tokens": ("max_tokens", int),
    "temperature": ("temperature", float),
    "top_p": ("top_p", float),
    "top_k": ("top_k", float),
    "frequency_penalty": ("frequency_penalty", float),
    "presence_penalty": ("presence_penalty", float),
    "seed": ("seed", int),
    "n": ("choice.count", int),
    "stream": ("stream", bool),
}


def provider_name(vendor: str) -> str:
    """Return a vendor's name in the conventions."""
    return _PROVIDERS.get(vendor, vendor)


def note_model(model: Model) -> Attributes | None:
    """Start afresh, if a span is open. Under a ``Fallback``, the last model to be asked has the last word."""
    if (attributes := EXCHANGE.get()) is not None:
        attributes.clear()
        attributes["gen_ai.provider.name"] = provider_name(model.vendor)
        attributes["gen_ai.request.model"] = model.name
    return attributes


def note_request(attributes: Attributes, model: Model, url: str, settings: Mapping[str, Any]) -> None:
    address = urlsplit(url)
    if address.hostname:
        attributes["server.address"] = address.hostname
        attributes["server.port"] = address.port or (443 if address.scheme == "https" else 80)
    for setting, (name, kind) in _SETTINGS.items():
        if isinstance(settings.get(setting), int | float):
            attributes[f"gen_ai.request.{name}"] = kind(settings[setting])
    if stops := settings.get("stop") or settings.get("stop_sequences"):
        attributes["gen_ai.request.stop_sequences"] = stops if isinstance(stops, list) else [stops]
    if model.vendor == "openai" and settings.get("service_tier") not in (None, "auto"):
        attributes["openai.request.service_tier"] = settings["service_tier"]


def note_response(attributes: Attributes, model: Model, response_id: str, service_tier: str | None) -> None:
    if response_id:
        attributes["gen_ai.response.id"] = response_id
    if service_tier and model.vendor == "openai":
        attributes["openai.response.service_tier"] = service_tier
