"""The MCP server that a command line names, for ``mcp`` and ``init mcp``."""

from __future__ import annotations

import argparse
import hashlib
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from .._base.errors import KernelError

_MAX_EVENT_BYTES = 64_000_000


def add_server(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="a server's streamable HTTP address, in place of a command")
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


@asynccontextmanager
async def connect(args: argparse.Namespace) -> AsyncIterator[Any]:
    """The server's (read, write) streams."""
    if args.url:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        # How long a tool may take is for the client to say.
        timeout = httpx2.Timeout(30, read=None)
        async with (
            httpx2.AsyncClient(headers=dict(map(_header, args.header)), timeout=timeout) as http,
            streamable_http_client(
                args.url,
                http_client=http,
                keep_open_on_network_error=True,
                max_sse_event_size=_MAX_EVENT_BYTES,
            ) as streams,
        ):
            yield streams
        return
    from mcp import StdioServerParameters, stdio_client

    # The client meant its environment for the server, all but the way to the ledger.
    environment = {name: value for name, value in os.environ.items() if name != "HANDRAIL_STORE"}
    parameters = StdioServerParameters(command=args.server[0], args=args.server[1:], env=environment)
    started = False
    try:
        async with stdio_client(parameters) as streams:
            started = True
            yield streams
    except OSError as error:
        if started:
            raise
        raise KernelError(f"Cannot start {args.server[0]!r}: {error.strerror}. Give its full path.") from None


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise KernelError("Write each --header as 'Name: value'.")
    try:
        return name.strip(), re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value).strip()
    except KeyError as missing:
        raise KernelError(f"The header {name} needs the environment variable {missing}. Set it.") from None
