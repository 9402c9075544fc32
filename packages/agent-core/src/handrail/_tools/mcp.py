"""The tools of an MCP server, as gated tools."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import importlib.util
import logging
import shlex
import sys
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from handrail._base import background as _background
from handrail._base.errors import ConfigurationError
from handrail._base.messages import Image
from handrail_action_kernel import OutcomeUnknown, Tool, ToolContext, ToolError

if TYPE_CHECKING:
    from mcp import Client

START_SECONDS = 60
MAX_TOOLS = 2000

log = logging.getLogger("handrail")


@dataclass
class _Session:
    ready: concurrent.futures.Future[list[Tool]] = field(default_factory=concurrent.futures.Future)
    ended: concurrent.futures.Future[None] | None = None
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    client: Client | None = None


class MCPServer:
    """A server to put in an agent's ``tools``: a ``command`` to start, or the ``url`` of a running one.

    It connects on first use and stays connected until the agent is destroyed. Its tools are undeclared, so
    they ask unless a policy allows them. ``only`` picks some of them, and ``prefix`` goes before each name.
    """

    def __init__(
        self,
        command: str | Sequence[str] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        only: Sequence[str] | None = None,
        timeout: float | None = 300,
    ) -> None:
        self._command = shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))
        if bool(self._command) == bool(url):
            raise ConfigurationError("An MCP server needs either a command or a url. Give one of them.")
        self._url, self._env, self._cwd, self._headers = url, dict(env or {}), cwd, dict(headers or {})
        self._prefix, self._only, self._timeout = prefix, only, timeout
        # Arguments and the rest of a URL may hold a secret, so messages name only this.
        self._label = urlsplit(url).hostname if url else self._command[0]
        self._session: _Session | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"MCPServer({self._label!r})"

    async def _tools(self) -> list[Tool]:
        return await asyncio.shield(asyncio.wrap_future(self._open().ready))

    def _open(self) -> _Session:
        if importlib.util.find_spec("mcp") is None:
            raise ConfigurationError("MCP servers need the extra 'mcp'. Install agent-core with [mcp].")
        # The session lives on the background loop, so that it serves every caller's loop.
        with self._lock:
            if self._session is None:
                self._session = _Session()
                self._session.ended = _background.submit(self._keep(self._session))
            return self._session

    async def _close(self) -> None:
        with self._lock:
            session, self._session = self._session, None

        async def stop(session: _Session) -> None:
            session.stop.set()
            if session.ended:
                await asyncio.wrap_future(session.ended)

        if session:
            await asyncio.wrap_future(_background.submit(stop(session)))

    async def _keep(self, session: _Session) -> None:
        try:
            with anyio.fail_after(START_SECONDS) as starting:
                async with self._connect() as client:
                    session.client = client
                    session.ready.set_result(await self._list(client))
                    starting.deadline = float("inf")
                    await session.stop.wait()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            said = str(cause).replace(self._url or "\0", str(self._label)) or type(cause).__name__
            if session.ready.done():
                log.warning("The connection to %r ended: %s", self, said)
            else:
                fix = "Check its url and headers." if self._url else "Check that its command runs by itself."
                session.ready.set_exception(ConfigurationError(f"{self!r} did not start: {said}. {fix}"))
        finally:
            self._forget(session)

    def _forget(self, session: _Session) -> None:
        with self._lock:
            if self._session is session:
                self._session = None

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        async with contextlib.AsyncExitStack() as stack:
            if self._url:
                http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None))
                transport = streamable_http_client(
                    self._url, http_client=await stack.enter_async_context(http)
                )
            else:
                program, *arguments = self._command
                server = StdioServerParameters(command=program, args=arguments, env=self._env, cwd=self._cwd)
                transport = stdio_client(server, errlog=sys.__stderr__ or sys.stderr)
            yield await stack.enter_async_context(Client(transport))

    async def _list(self, client: Client) -> list[Tool]:
        page = await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor and len(listed) <= MAX_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        if len(listed) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS} tools")
        names = [each.name for each in listed]
        if missing := [name for name in self._only or () if name not in names]:
            raise ValueError(f"it has no tool {missing[0]!r}, only {', '.join(names)}")
        return [self._tool(each) for each in listed if self._only is None or each.name in self._only]

    def _tool(self, listed: Any) -> Tool:
        async def execute(inputs: dict[str, Any], ctx: ToolContext) -> Any:
            return await asyncio.wrap_future(_background.submit(self._call(listed.name, inputs)))

        hints = listed.annotations.model_dump(by_alias=True, exclude_none=True) if listed.annotations else {}
        return Tool(
            name=self._prefix + listed.name,
            description=listed.description or "",
            inputs=listed.input_schema,
            execute=execute,
            undeclared=True,
            hints=hints,
            timeout=self._timeout,
        )

    async def _call(self, name: str, inputs: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND

        session = self._open()
        await asyncio.shield(asyncio.wrap_future(session.ready))
        assert session.client is not None
        try:
            result = await session.client.call_tool(name, inputs)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                raise ToolError(error.message) from None
            # The request may have arrived. The next call connects anew.
            self._forget(session)
            session.stop.set()
            raise OutcomeUnknown(f"{self!r} gave no result ({type(error).__name__}).") from None
        parts = [_part(block) for block in result.content]
        if result.is_error:
            raise ToolError("\n".join(part for part in parts if isinstance(part, str)))
        if not parts:
            return result.structured_content
        return parts[0] if len(parts) == 1 else parts


def _part(block: Any) -> Any:
    if block.type == "image":
        return Image(f"data:{block.mime_type};base64,{block.data}")
    return (
        block.text
        if block.type == "text"
        else block.model_dump(mode="json", by_alias=True, exclude_none=True)
    )
