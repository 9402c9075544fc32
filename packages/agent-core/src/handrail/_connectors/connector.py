"""A named service and how to sign in to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from handrail._connectors.auth import ApiKey, BearerToken, OAuth


@dataclass(frozen=True, kw_only=True)
class Connector:
    """A model provider or another HTTP service."""

    vendor: str = "openai-compatible"
    name: str = ""
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api: Literal["chat", "responses", "messages"] | None = None
    """The wire format, where it is not the vendor's usual one."""
    client: Any = field(default=None, repr=False)
    """Your own async ``openai`` or ``anthropic`` client, for Azure, Bedrock, Vertex or a proxy."""
    tool_calling: Literal["native", "constrained"] | None = None
    """``"constrained"`` holds each reply to a JSON Schema, for a model that has no tool template."""
    auth: ApiKey | BearerToken | OAuth | None = None
    """How a service takes its credential. Left out, ``api_key`` goes as a bearer token."""
    description: str = ""
    """What the model is told about a service, such as its main paths."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """Sent with every request to a service, such as an API version. Not for credentials."""
    timeout: float = 30.0
    """The seconds that one request to a service may take."""
