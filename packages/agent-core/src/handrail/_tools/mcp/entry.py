"""A server's entry as ``.mcp.json`` and ``AGENT.md`` write it."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic

from handrail._base.errors import ConfigurationError
from handrail._tools.mcp.link import require_extra

_OTHER_CLIENTS_KEYS = ("description", "alwaysLoad", "alwaysAllow", "autoApprove")
"""They say nothing of the server. In particular, only the policy allows a call."""
_FOLDER_VARIABLE = re.compile(r"\$\{(CLAUDE_PLUGIN_ROOT|CLAUDE_PROJECT_DIR|workspaceFolder)\}")
_LEAST_MILLISECONDS = 1000


class ServerEntry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | list[str] | None = None
    args: list[str] = []
    url: str | None = None
    env: dict[str, str | pydantic.StrictBool] = {}
    cwd: str = "."
    headers: dict[str, str] = {}
    prefix: str = ""
    only: list[str] | None = None
    timeout: float | None = 300
    disabled: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_what_says_nothing(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {
            key: value
            for key, value in given.items()
            if key not in _OTHER_CLIENTS_KEYS and (value is not None or key == "timeout")
        }

    def options(self, folder: Path) -> dict[str, Any]:
        """Return ``MCPServer``'s arguments, with the environment's variables filled in."""

        def expanded(value: str | bool) -> str:
            return _expanded(value, folder) if isinstance(value, str) else json.dumps(value)

        command, timeout = self.command or [], self.timeout
        if isinstance(command, str):
            is_one_word = self.args or os.path.isfile(folder / command)
            command = [command] if is_one_word else words_of(command)
        if self.type and timeout and timeout >= _LEAST_MILLISECONDS:
            timeout /= 1000  # The clients that write a type count in milliseconds.
        return {
            "command": [expanded(word) for word in (*command, *self.args)],
            "url": self.url and expanded(self.url),
            "env": {name: expanded(value) for name, value in self.env.items()},
            "cwd": (folder / expanded(self.cwd)).absolute(),
            "headers": {name: expanded(value).strip() for name, value in self.headers.items()},
            "sse": self.type == "sse",
            "prefix": self.prefix,
            "only": self.only,
            "timeout": timeout,
        }


def first_fault(error: pydantic.ValidationError) -> str:
    """Return a fault's place and cause, without the value, which may be a secret."""
    first = error.errors()[0]
    fault = first["msg"]
    if first["type"] == "extra_forbidden":
        fault = f"There is no such key. Use only: {', '.join(ServerEntry.model_fields)}"
    elif first["type"] == "model_type":
        fault = "Give a mapping with a command or a url"
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), f"{fault}."]))


def words_of(command: str) -> list[str]:
    """Split a command line as a shell does."""
    try:
        return shlex.split(command)
    except ValueError as error:
        raise ConfigurationError(f"An MCP server's command: {error}. Give it as a list of words.") from None


def _expanded(text: str, folder: Path) -> str:
    text = _FOLDER_VARIABLE.sub(lambda found: os.environ.get(found[1]) or str(folder.absolute()), text)
    if "${" not in text:
        return text
    if "${input:" in text:
        raise ConfigurationError("Only an editor can ask for ${input:...}. Write ${NAME}, and set NAME.")
    require_extra()
    from handrail_action_kernel.adapters.mcp import expand_variables

    try:
        return expand_variables(text)
    except KeyError as missing:
        # People paste the key itself where its variable's name belongs.
        name = missing.args[0] if missing.args[0].isupper() else "that it names"
        raise ConfigurationError(
            f"An MCP server needs the environment variable {name}. Set it and try again."
        ) from None
