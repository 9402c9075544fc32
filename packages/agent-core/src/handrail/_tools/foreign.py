"""Plain functions and other frameworks' tools, as kernel tools that are marked undeclared."""

from __future__ import annotations

from typing import Any, Protocol

from handrail._base.errors import ConfigurationError
from handrail_action_kernel import Tool
from handrail_action_kernel.internal import from_langchain, from_openai_agents, from_pydantic_ai


class _LangChainTool(Protocol):
    @property
    def tool_call_schema(self) -> Any: ...


class _OpenAIAgentsTool(Protocol):
    @property
    def on_invoke_tool(self) -> Any: ...


class _PydanticAITool(Protocol):
    @property
    def function_schema(self) -> Any: ...


ForeignTool = _LangChainTool | _OpenAIAgentsTool | _PydanticAITool


def as_kernel_tool(thing: Any) -> Tool:
    if isinstance(thing, Tool):
        return thing
    if hasattr(thing, "ainvoke") and hasattr(thing, "tool_call_schema"):
        return from_langchain(thing)
    if hasattr(thing, "on_invoke_tool"):
        return from_openai_agents(thing)
    if hasattr(thing, "function_schema") and not getattr(thing, "takes_ctx", True):
        return from_pydantic_ai(thing)
    if hasattr(thing, "as_tool"):
        raise ConfigurationError("An agent is no tool by itself. Pass agent.as_tool(description=...).")
    if callable(thing) and not isinstance(thing, type):
        return Tool.from_function(thing)
    raise ConfigurationError(
        f"{getattr(thing, 'name', thing)!r} cannot be called as a tool. Pass a function, a @tool, "
        "an MCPServer, or a tool of LangChain, the OpenAI Agents SDK or pydantic-ai that needs no "
        "context from its framework."
    )
