"""The MCP server that a command line names, for ``mcp`` and ``init mcp``."""

from __future__ import annotations

import argparse
import hashlib
import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .._base.errors import KernelError

if TYPE_CHECKING:
    from ..adapters.mcp import Address


def add_server(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="a server's streamable HTTP address, in place of a command")
    parser.add_argument("--sse", action="store_true", help="for --url: the server speaks the older HTTP+SSE")
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="for --url; ${VAR} is filled in",
    )
    parser.add_argument("server", nargs="*", metavar="-- COMMAND", help="the command that starts the server")


def server_name(args: argparse.Namespace) -> str:
    """A name that is the same at each start, and shows none of the secrets that a command or URL may hold."""
    if len(args.server) == 1 and not args.url and re.match("https?://", args.server[0]):
        args.url, args.server = args.server[0], []
    if bool(args.url) == bool(args.server):
        raise KernelError("Name one server: either `-- COMMAND ARGUMENTS` or `--url URL`.")
    if args.url and not re.match("https?://", args.url):
        raise KernelError("--url must start with http:// or https://.")
    try:
        label = urlsplit(args.url).hostname if args.url else os.path.basename(args.server[0])
    except ValueError:
        raise KernelError("--url cannot be read. Write it as https://host/path.") from None
    if find_spec("mcp") is None:
        raise KernelError("This command needs the mcp package. Install handrail-action-kernel's `mcp` extra.")
    # A relative argument, such as `--repository .`, names something else in each folder.
    words = [os.path.abspath(word) if os.path.exists(word) else word for word in args.server]
    return f"{label}-{hashlib.sha256(repr([args.url, *words]).encode()).hexdigest()[:12]}"


def server_address(args: argparse.Namespace) -> Address:
    """Where the server is, from arguments that ``server_name`` has checked."""
    from ..adapters.mcp import Address

    if args.url:
        return Address(url=args.url, headers=dict(map(_header, args.header)), sse=args.sse)
    # The client meant its environment for the server, all but the way to the ledger and its keys.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HANDRAIL_STORE")}
    return Address(command=args.server, env=environment, cwd=os.getcwd())


def _header(text: str) -> tuple[str, str]:
    from ..adapters.mcp import expand_variables

    name, colon, value = text.partition(":")
    if not colon:
        raise KernelError("Write each --header as 'Name: value'.")
    try:
        return name.strip(), expand_variables(value).strip()
    except KeyError as missing:
        raise KernelError(f"The header {name} needs the environment variable {missing}. Set it.") from None
