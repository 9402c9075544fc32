"""A server's entry as ``.mcp.json`` and ``AGENT.md`` write it."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any, Literal

import pydantic

from handrail._base.errors import ConfigurationError
from handrail._tools.mcp.extra import require_extra

_OTHER_CLIENTS_KEYS = ("description", "alwaysLoad", "alwaysAllow", "autoApprove")
"""They say nothing of the server. In particular, only the policy allows a call."""
_LEAST_MILLISECONDS = 1000


class ServerEntry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | list[str] | None = None
    args: list[str] = []
    url: str | None = None
    env: dict[str, str] = {}
    cwd: str = "."
    headers: dict[str, str] = {}
    prefix: str = ""
    only: list[str] | None = None
    timeout: float | None = 300
    disabled: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_other_clients_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key not in _OTHER_CLIENTS_KEYS}

    def options(self, folder: Path) -> dict[str, Any]:
        """Return ``MCPServer``'s arguments, with the environment's variables filled in."""
        command, timeout = self.command or [], self.timeout
        if isinstance(command, str):
            is_one_word = self.args or os.path.isfile(folder / command)
            command = [command] if is_one_word else shlex.split(command)
        if self.type and timeout and timeout >= _LEAST_MILLISECONDS:
            timeout /= 1000  # The clients that write a type count in milliseconds.
        return {
            "command": [_expanded(word) for word in (*command, *self.args)],
            "url": self.url and _expanded(self.url),
            "env": {name: _expanded(value) for name, value in self.env.items()},
            "cwd": (folder / _expanded(self.cwd)).absolute(),
            "headers": {name: _expanded(value).strip() for name, value in self.headers.items()},
            "sse": self.type == "sse",
            "prefix": self.prefix,
            "only": self.only,
            "timeout": timeout,
        }


def _expanded(text: str) -> str:
    if "${" not in text:
        return text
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
