"""From a connector and a model's name to a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import Model
from handrail._connectors.connector import Connector
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS

PRESET_NAMES = tuple(sorted({*VENDORS, "openai-responses"} - {"openai-compatible"}))


def preset(name: str) -> Connector | None:
    """Return the built-in connector of that name."""
    if name == "openai-responses":
        return Connector(vendor="openai", name=name, api="responses")
    return Connector(vendor=name, name=name) if name in PRESET_NAMES else None


def open_model(connector: Connector, model: str | None, settings: Mapping[str, Any]) -> Model:
    """Return the model, with no I/O. Its SDK is imported and its key is read on the first call."""
    if connector.vendor not in VENDORS:
        raise ConfigurationError(
            f"There is no model vendor {connector.vendor!r}. Use one of: {', '.join(sorted(VENDORS))}."
        )
    if connector.tool_calling not in (None, "native", "constrained"):
        raise ConfigurationError(
            f"tool_calling must be 'native' or 'constrained', not {connector.tool_calling!r}."
        )
    if connector.vendor == "local":
        from handrail._models.local.model import LocalModel

        return LocalModel(connector, model, Settings.parse(settings))
    if not model:
        raise ConfigurationError(
            f"The connector {connector.name or connector.vendor!r} has no default model. "
            "Name one with model= or --model."
        )
    from handrail._models.served import ServedModel

    return ServedModel(connector, model, Settings.parse(settings))
