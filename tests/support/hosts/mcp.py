import uuid
from contextlib import asynccontextmanager

import anyio
from mcp import Client, types
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer
from mcp.shared.memory import create_client_server_memory_streams

from handrail_action_kernel.adapters.mcp import relay

from . import Run


@asynccontextmanager
async def proxied(shop, server):
    """A transport to ``server`` that leads through the proxy."""
    async with (
        InMemoryTransport(server) as far,
        create_client_server_memory_streams() as (client, near),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(lambda: relay(near, far, shop.gate, name="shop", **shop.options()))
        yield client
        await client[1].aclose()


def answering(action, asked=None):
    """A person who gives the same answer to every question."""

    async def answer(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    return answer


async def _call(shop, arguments, sub_agent, call_id, answer=None):
    server = MCPServer("shop", log_level="CRITICAL")
    server.add_tool(shop.refund)
    person = None if answer is None else answering("accept" if answer else "decline")
    # MCP has no sub-agents. A host's sub-agent is another client.
    info = types.Implementation(name="clerk" if sub_agent else "boss", version="1")
    async with Client(proxied(shop, server), elicitation_callback=person, client_info=info) as client:
        result = await client.call_tool("refund", arguments, meta={"handrail/callId": call_id})
    return Run("\n".join(block.text for block in result.content), (arguments, sub_agent, call_id))


async def start(shop, arguments, sub_agent=False):
    return await _call(shop, arguments, sub_agent, uuid.uuid4().hex)


async def resume(shop, run, answer=None, arguments=None):
    first, *rest = run.saved
    return await _call(shop, arguments or first, *rest, answer)
