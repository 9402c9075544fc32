"""``handrail-gate mcp``: the proxy on standard input and output."""

from __future__ import annotations

import argparse
import logging
from typing import Any

import anyio
import anyio.to_thread

from .._errors import KernelError
from .._policy import Policy
from .mcp_server import add_server, connect, server_name
from .options import add_store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", required=True, help="the policy file")
    parser.add_argument("--root", help="where relative paths in conditions start (default: this folder)")
    add_store(parser)
    add_server(parser)


def run(args: argparse.Namespace) -> int:
    name, policy = server_name(args), Policy.from_file(args.policy, root=args.root)
    logging.basicConfig(format="handrail-gate: %(message)s")
    if not anyio.run(_serve, args, policy, name):
        raise KernelError("The MCP server has stopped. Run its command alone to see why.")
    return 0


async def _serve(args: argparse.Namespace, policy: Policy, name: str) -> bool:
    from mcp import stdio_server

    from ..adapters.mcp import relay

    stdin = _Input(open(0, encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    async with connect(args) as server, stdio_server(stdin) as client, client[0], client[1]:
        client_left = await relay(client, server, policy, name=name, store=args.store)
        stdin.stop()
    return client_left


class _Input(anyio.AsyncFile[str]):
    """Standard input that can be given up, so that the proxy ends with its server while the client stays."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._reading = anyio.CancelScope()
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True
        self._reading.cancel()

    async def readline(self) -> str:
        with anyio.CancelScope() as self._reading:
            if not self._stopped:
                return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)
        return ""
