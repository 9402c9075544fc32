"""An MCP server for edge cases. With a port as its argument it serves HTTP on loopback."""

import os
import sys

from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from pydantic import BaseModel

server = MCPServer("counter", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def picture() -> Image:
    """Draw."""
    return Image(data=b"\x89PNG", format="png")


rounds = []


@server.tool()
def total(ctx: Context) -> str | types.InputRequiredResult:
    """Ask for two numbers, in the same words."""
    rounds.append(ctx.request_state)
    numbers = (ctx.request_state or "").split()
    if ctx.input_responses:
        numbers.append(str(ctx.input_responses["n"].content["n"]))
    if len(numbers) == 2:
        return f"{'+'.join(numbers)} in {len(rounds)} rounds"
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    ask = types.ElicitRequest(
        params=types.ElicitRequestFormParams(message="A number?", requested_schema=schema)
    )
    return types.InputRequiredResult(input_requests={"n": ask}, request_state=" ".join(numbers) or None)


class Seat(BaseModel):
    number: int


@server.tool()
async def seat(ctx: Context) -> int:
    """Ask in mid-call, as before 2026-07-28."""
    return (await ctx.elicit("Which seat?", Seat)).data.number


@server.tool()
def die() -> str:
    """End the server in mid-call."""
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
