"""The gate for the OpenAI Agents SDK."""

from ._gate import HandrailGate

__all__ = ["HandrailGate"]
