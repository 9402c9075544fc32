"""The kernel's MCP client, which is slow to import and needs an extra."""

from __future__ import annotations

import importlib.util

from handrail._base.errors import ConfigurationError


def require_extra() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise ConfigurationError("MCP servers need the extra 'mcp'. Install agent-core with [mcp].")
