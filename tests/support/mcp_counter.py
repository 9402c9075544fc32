"""An MCP server for edge cases. With a port as its argument it serves HTTP on loopback."""

import os
import sys

from mcp.server.mcpserver import Image, MCPServer

server = MCPServer("counter", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def picture() -> Image:
    """Draw."""
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def die() -> str:
    """End the server in mid-call."""
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
