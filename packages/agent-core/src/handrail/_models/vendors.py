"""What differs between providers, as rows of data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Vendor:
    base_url: str | None = None
    url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    api: Api = "chat"
    priced_as: str | None = None
    """Its id in genai-prices."""
    schemas: str = "openai"
    """Whose schema rules it follows."""
    strict: bool = False
    call_ids: str = r"(?s).+"
    """The call ids that it takes."""
    limit_field: str = "max_tokens"
    asks_for_usage: bool = True
    """Whether it takes ``stream_options``."""
    output_format: Literal["always", "without_tools", "never"] = "without_tools"
    """When ``response_format`` works. At other times the answer's schema goes into the instructions.

    vLLM and its kind hold the whole reply to the schema, which leaves the model no way to call a tool.
    """
    shows_output_schema: bool = True
    """Whether the schema in ``response_format`` reaches the model's prompt."""
    user_after_tool: bool = True
    """Whether a user's message may follow a tool's result directly."""
    pdf_part: Literal["file", "image_url", "document_url"] | None = "file"
    """The part of a Chat Completions message that carries a PDF, if it takes any."""
    turn_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Fields that it demands on a turn with calls, even one that another model wrote."""
    call_defaults: Mapping[str, Any] = field(default_factory=dict)
    """The same for each call."""


VENDORS = {
    "openai": Vendor(
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        priced_as="openai",
        strict=True,
        call_ids=r".{1,40}",
        limit_field="max_completion_tokens",
        output_format="always",
    ),
    "anthropic": Vendor(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        api="messages",
        priced_as="anthropic",
        strict=True,
    ),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        priced_as="google",
        schemas="gemini",
        pdf_part="image_url",
        call_defaults={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1", key_variables=("OPENROUTER_API_KEY",), priced_as="openrouter"
    ),
    "groq": Vendor(
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        priced_as="groq",
        pdf_part=None,
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        priced_as="deepseek",
        output_format="never",
        pdf_part=None,
        turn_defaults={"reasoning_content": ""},
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        priced_as="mistral",
        call_ids=r"[A-Za-z0-9]{9}",
        asks_for_usage=False,
        pdf_part="document_url",
        user_after_tool=False,
    ),
    "ollama": Vendor(
        "http://localhost:11434/v1",
        key_variables=("OLLAMA_API_KEY",),
        needs_key=False,
        pdf_part=None,
    ),
    "local": Vendor(needs_key=False, schemas="llamacpp", pdf_part=None, shows_output_schema=False),
    "openai-compatible": Vendor(needs_key=False),
}
