"""Serve a registry's three tools over MCP."""

from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from .._registry.model_tools import Mistake
from .._registry.registry import SkillRegistry

_ADVICE = "When one of these skills fits the task, call load_skill first and follow it."
_ONLY_READS = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


def serve_stdio(registry: SkillRegistry) -> None:
    """Answer one client until it closes standard input."""

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=each["name"],
                description=each["description"],
                input_schema=each["parameters"],
                annotations=_ONLY_READS,
            )
            for each in registry.tool_schemas()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        text = await anyio.to_thread.run_sync(registry.call_tool, params.name, params.arguments or {})
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=isinstance(text, Mistake))

    server = Server(
        "handrail-skills",
        instructions=f"{_ADVICE}\n\n{registry.catalog()}",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def run() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    anyio.run(run)
