"""The gate as LangChain middleware, which also fits a LangGraph ``ToolNode``."""

from ._gate import HandrailGate

__all__ = ["HandrailGate"]
