"""``handrail-gate init``: write a starting policy."""

from __future__ import annotations

import argparse
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import anyio

from .._base.errors import KernelError
from .._base.printable import printable
from .._kernel import ActionKernel
from .._ledger.review import past_actions
from .._policy import drafts
from .mcp_server import add_server, server_address, server_name
from .options import add_store, with_kernel

_SOURCES = {
    "coding-agent": "Allow reads, stop what is destructive or secret, and leave the rest to the host.",
    "read-only": "Read the project, and deny all else.",
    "mcp": "One rule for each tool of an MCP server.",
    "observed": "One rule for each tool that observe mode recorded.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(dest="source", metavar=" | ".join(_SOURCES), required=True)
    for name, summary in _SOURCES.items():
        source = sources.add_parser(name, help=summary, description=summary, prog=f"{parser.prog} {name}")
        source.add_argument(
            "-o", "--output", default="policy.yaml", help="the file to make (default: policy.yaml), or -"
        )
    add_server(sources.choices["mcp"])
    add_store(sources.choices["observed"])


def run(args: argparse.Namespace) -> int:
    if args.output == "-":
        print(_draft(args), end="")
        return 0
    path = Path(os.path.abspath(os.path.expanduser(args.output)))
    if os.path.lexists(path):
        raise KernelError(f"{args.output} exists, and is left as it is. Name another file with --output.")
    text = _draft(args)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
    except OSError as error:
        raise KernelError(
            f"Cannot write {args.output}: {error.strerror}. Name another with --output."
        ) from None
    print(printable(f"Wrote {args.output}. Read it and edit it; `{args.prog} check` tests it."))
    return 0


def _draft(args: argparse.Namespace) -> str:
    if args.source == "observed":
        return drafts.from_usage(with_kernel(args, _observed))
    if args.source == "mcp":
        return drafts.from_tool_list(_server_tools(args))
    return drafts.shipped(args.source)


async def _observed(kernel: ActionKernel) -> dict[str, drafts.Usage]:
    tools: dict[str, drafts.Usage] = defaultdict(drafts.Usage)
    async for action in past_actions(kernel):
        if action.decision and action.decision.observed:
            tools[action.tool].add(action, action.decision.observed)
    if not tools:
        raise KernelError(
            "This store has no calls from observe mode. Put `mode: observe` in a policy, run the agent "
            "with it, and name the agent's store with --store."
        )
    return tools


def _server_tools(args: argparse.Namespace) -> list[dict[str, Any]]:
    server_name(args)  # Checks the arguments.
    tools = anyio.run(_list_tools, args)
    if not tools:
        raise KernelError("The server has no tools, so there is nothing to write rules for.")
    return tools


async def _list_tools(args: argparse.Namespace) -> list[dict[str, Any]]:
    from ..adapters.mcp import NotSent, Session

    address = server_address(args)
    async with anyio.create_task_group() as tasks:
        try:
            return list((await Session(address, tasks).tools()).values())
        except NotSent as error:
            why = str(error)
        finally:
            tasks.cancel_scope.cancel()
    raise KernelError(
        f"The server did not list its tools ({why}). Check that the command or URL is an MCP server."
    )
