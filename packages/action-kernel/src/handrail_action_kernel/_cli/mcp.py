"""``handrail-gate mcp``: the proxy on standard input and output."""

from __future__ import annotations

import argparse
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import anyio.from_thread
import anyio.lowlevel

from .._base.errors import KernelError
from .._policy import Policy
from .mcp_server import add_server, server_address, server_name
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

    server = server_address(args)
    with _input_lines() as (lines, end_input):
        async with stdio_server(lines) as client, client[0], client[1]:
            try:
                return await relay(client, server, policy, name=name, store=args.store)
            except KernelError as error:
                failure = error  # Raised in here, it would come out inside an exception group.
            finally:
                end_input()
    raise failure


@contextmanager
def _input_lines() -> Iterator[tuple[Any, Any]]:
    """Standard input and a way to end it, so that the proxy stops with its server while the client stays."""
    send, receive = anyio.create_memory_object_stream[str]()
    token = anyio.lowlevel.current_token()

    def read() -> None:
        with (
            suppress(anyio.ClosedResourceError, anyio.BrokenResourceError, CancelledError, RuntimeError),
            open(0, encoding="utf-8", errors="replace", closefd=False) as stdin,
        ):
            for line in stdin:
                anyio.from_thread.run(send.send, line, token=token)
            anyio.from_thread.run_sync(send.close, token=token)

    threading.Thread(target=read, daemon=True).start()  # Python would wait for one of anyio's threads.
    with send, receive:
        yield receive, send.close
