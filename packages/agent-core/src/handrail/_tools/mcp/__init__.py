"""The tools of an MCP server, as gated tools."""

from handrail._tools.mcp.server import MCPServer

__all__ = ["MCPServer"]
