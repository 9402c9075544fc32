"""The gate as a pydantic-ai capability."""

from ._gate import HandrailGate

__all__ = ["HandrailGate"]
