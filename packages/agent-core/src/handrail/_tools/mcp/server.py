"""``MCPServer``: a server's present tools and instructions, for an agent."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import pydantic

from handrail._base.errors import ConfigurationError
from handrail._tools.mcp.content import Json, output_of
from handrail._tools.mcp.entry import ServerEntry, first_fault, words_of
from handrail._tools.mcp.link import Link, require_extra
from handrail._tools.mcp.rounds import final_result
from handrail_action_kernel import DeclarationError, KernelError, Tool, ToolContext
from handrail_action_kernel.internal import printable
from handrail_delegation_schema import Schema, SchemaError

if TYPE_CHECKING:
    from handrail_action_kernel.adapters.mcp import Reply, Session

MAX_TOOLS = 2000
MAX_INSTRUCTION_CHARACTERS = 20_000

log = logging.getLogger("handrail")


class MCPServer:
    """A server to put in an agent's ``tools``: a ``command`` to start, or the ``url`` of a running one.

    It connects on first use and stays connected until the agent is destroyed. Its tools are undeclared, so
    they ask unless a policy allows them. ``only`` picks some of them, and ``prefix`` goes before each name.
    ``sse`` is for a ``url`` that speaks the older HTTP+SSE transport.
    """

    def __init__(
        self,
        command: str | Sequence[str] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        prefix: str = "",
        only: Sequence[str] | None = None,
        timeout: float | None = 300,
    ) -> None:
        words = words_of(command) if isinstance(command, str) else list(map(str, command or ()))
        if bool(words) == bool(url):
            raise ConfigurationError("An MCP server needs either a command or a url. Give one of them.")
        if url and not re.match(r"(?i)https?://[^/]", url):
            raise ConfigurationError("An MCP server's url must start with http:// or https://.")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise ConfigurationError(f"An MCP server's timeout is seconds above 0, or None, not {timeout!r}.")
        self._address: dict[str, Any] = {
            "command": words,
            "env": dict(env or {}),
            "cwd": cwd and str(cwd),
            "url": url,
            "headers": dict(headers or {}),
            "sse": sse,
        }
        self._prefix, self._timeout = prefix, timeout
        self._only = [only] if isinstance(only, str) else only
        # Arguments and the rest of a URL may hold a secret, so messages name only this.
        self._label = urlsplit(url).hostname if url else words[0]
        # By process id. A forked child must neither use its parent's link nor let it be collected.
        self._links: dict[int, Link] = {}
        self._listed: dict[str, Json] | None = None
        self._declared: list[Tool] = []
        self._first_names: set[str] | None = None
        self._instructions = ""
        """What the server tells the model about its tools, as of the last ``_tools``."""

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], folder: str | Path = ".") -> MCPServer:
        """Return the server of one entry under ``mcpServers`` in ``.mcp.json``. It starts in ``folder``."""
        try:
            checked = ServerEntry.model_validate(entry)
        except pydantic.ValidationError as error:
            raise ConfigurationError(f"An MCP server's entry: {first_fault(error)}") from None
        if checked.disabled:
            raise ConfigurationError("This MCP server's entry is disabled. Leave it out, or enable it.")
        return cls(**checked.options(Path(folder)))

    def __repr__(self) -> str:
        return f"MCPServer({self._label!r})"

    async def _tools(self) -> list[Tool]:
        """Return the tools as they are now. It is the same list for as long as they are the same."""

        async def look(session: Session) -> tuple[dict[str, Json], str]:
            return await session.tools(), session.instructions

        try:
            listed, instructions = await self._link().use(look)
        except KernelError as error:
            if self._listed is None:
                fix = "its url and headers" if self._address["url"] else "that its command runs by itself"
                raise ConfigurationError(f"{self!r} did not start: {error}. Check {fix}.") from None
            # A server that is down costs only the calls to it.
            log.warning("%r did not list its tools: %s", self, printable(str(error)))
            return self._declared
        if listed is not self._listed and listed != self._listed:
            self._declared, self._listed = self._declare_all(listed), listed
        if self._first_names is None:
            self._first_names = {tool.name for tool in self._declared}
        self._instructions = self._introduced(instructions)
        return self._declared

    def _first_tools(self) -> list[Tool]:
        """Return those of the present tools that the server has had from the start."""
        return [tool for tool in self._declared if tool.name in (self._first_names or ())]

    async def _close(self) -> None:
        if link := self._links.pop(os.getpid(), None):
            await link.close()

    def _link(self) -> Link:
        if link := self._links.get(os.getpid()):
            return link
        require_extra()
        from handrail_action_kernel.adapters.mcp import Address

        return self._links.setdefault(os.getpid(), Link(Address(**self._address), self._timeout))

    def _introduced(self, instructions: str) -> str:
        if not instructions.strip():
            return ""
        prefixed = f" (their names here start with {self._prefix!r})" if self._prefix else ""
        return f"An MCP server says this of its tools{prefixed}:\n{instructions[:MAX_INSTRUCTION_CHARACTERS]}"

    def _declare_all(self, listed: dict[str, Json]) -> list[Tool]:
        missing = [name for name in self._only or () if name not in listed]
        if missing and self._listed is None:
            raise ConfigurationError(f"{self!r} has no tool {missing[0]!r}, only {', '.join(listed)}.")
        chosen = [each for name, each in listed.items() if self._only is None or name in self._only]
        if len(chosen) > MAX_TOOLS:
            raise ConfigurationError(f"{self!r} lists more than {MAX_TOOLS} tools. Pick some with only=.")
        tools = []
        for definition in chosen:
            try:
                tools.append(self._declare(definition))
            except (DeclarationError, SchemaError) as error:
                log.warning("%r of %r is left out. %s", definition["name"], self, printable(str(error)))
        return tools

    def _declare(self, definition: Json) -> Tool:
        name, hints = definition["name"], definition.get("annotations")
        schema = definition.get("inputSchema") or {"type": "object"}
        # One schema that cannot be sent would stop every request to the model.
        Schema.build(schema).for_provider("openai", exact=False)

        async def execute(inputs: Json, ctx: ToolContext) -> Any:
            async def send(more: Json) -> Reply:
                return await self._link().use(lambda session: session.call(name, inputs, more))

            return await output_of(await final_result(send, ctx), ctx.storage)

        return Tool(
            name=self._prefix + name,
            description=str(definition.get("description") or ""),
            inputs=schema,
            execute=execute,
            undeclared=True,
            hints={k: v for k, v in hints.items() if v is not None} if isinstance(hints, dict) else {},
            timeout=self._timeout,
        )
