"""Plain functions and other frameworks' tools, as kernel tools that are marked undeclared."""

from __future__ import annotations

import json
from typing import Any, Protocol

from handrail._base.errors import ConfigurationError
from handrail_action_kernel import Tool, ToolContext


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
        return _from_langchain(thing)
    if hasattr(thing, "on_invoke_tool"):
        return _from_openai_agents(thing)
    if hasattr(thing, "function_schema") and not getattr(thing, "takes_ctx", True):
        return _from_pydantic_ai(thing)
    if hasattr(thing, "as_tool"):
        raise ConfigurationError("An agent is no tool by itself. Pass agent.as_tool(description=...).")
    if callable(thing) and not isinstance(thing, type):
        return Tool.from_function(thing)
    raise ConfigurationError(
        f"{getattr(thing, 'name', thing)!r} cannot be called as a tool. Pass a function, a @tool, "
        "an MCPServer, or a tool of LangChain, the OpenAI Agents SDK or pydantic-ai that needs no "
        "context from its framework."
    )


def _undeclared(thing: Any, inputs: Any, execute: Any) -> Tool:
    return Tool(
        name=thing.name, description=thing.description or "", inputs=inputs, execute=execute, undeclared=True
    )


def _from_langchain(thing: Any) -> Tool:
    async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
        return await thing.ainvoke(inputs)

    schema = thing.tool_call_schema
    return _undeclared(thing, schema if isinstance(schema, dict) else schema.model_json_schema(), execute)


def _from_openai_agents(thing: Any) -> Tool:
    async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
        from agents.tool_context import ToolContext as TheirContext

        arguments = json.dumps(inputs)
        context = TheirContext(
            ctx.deps, tool_name=thing.name, tool_call_id=ctx.action_id, tool_arguments=arguments
        )
        return await thing.on_invoke_tool(context, arguments)

    return _undeclared(thing, thing.params_json_schema, execute)


def _from_pydantic_ai(thing: Any) -> Tool:
    schema = thing.function_schema

    async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
        return await schema.call(schema.validator.validate_python(inputs), None)

    return _undeclared(thing, schema.json_schema, execute)
