"""Where a server is, and the transport that leads there."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ._http import OnFailure, ReportingClient
from ._replies import NotSent

_MAX_EVENT_BYTES = 64_000_000


@dataclass(frozen=True, kw_only=True, repr=False)
class Address:
    """A ``command`` to start, or a ``url``. ``sse`` picks the HTTP transport from before 2025-03-26."""

    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    sse: bool = False

    @asynccontextmanager
    async def open(self, on_failure: OnFailure) -> AsyncIterator[Any]:
        """The server's (read, write) streams."""
        if not self.url:
            async with self._started() as streams:
                yield streams
            return
        http = ReportingClient(self.url, self.headers, on_failure, sse=self.sse)
        if self.sse:
            async with sse_client(
                self.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=_MAX_EVENT_BYTES
            ) as streams:
                yield streams
            return
        transport = streamable_http_client(
            self.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_MAX_EVENT_BYTES
        )
        async with http, transport as streams:
            yield streams

    def without_url(self, text: str) -> str:
        """The text with only the host in place of the URL, whose other parts may be secret."""
        return re.sub(r"https?://[^\s']+", str(urlsplit(self.url).hostname), text) if self.url else text

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[Any]:
        program, *arguments = self.command
        if self.cwd and not os.path.isdir(self.cwd):
            raise NotSent(f"Cannot start {program!r}: there is no folder {self.cwd}")
        server = StdioServerParameters(command=program, args=arguments, env=dict(self.env), cwd=self.cwd)
        started = False
        try:
            async with stdio_client(server, errlog=sys.__stderr__ or sys.stderr) as streams:
                started = True
                yield streams
        except OSError as error:
            if started:
                raise
            raise NotSent(f"Cannot start {program!r}: {error.strerror}. Give its full path") from None


def expand_variables(text: str) -> str:
    """Fill in ``${NAME}`` and ``${NAME:-default}`` from the environment. ``KeyError`` names a missing one."""

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is None:
            return os.environ[name]
        return os.environ.get(name) or str(default)

    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", value, text)
