"""The tools on offer at one step of a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import ToolCall, ToolSpec
from handrail_action_kernel import Tool, ToolRegistry


class Delegation(Tool):
    """The tool that hands work to a sub-agent. It has no effects of its own, but those that it leads to."""

    agent: Any
    """The sub-agent's blueprint."""


def has_effects(tool: Tool) -> bool:
    return bool(tool.effects or tool.undeclared or tool.sandbox != "read")


class Toolbox:
    def __init__(self, tools: Iterable[Tool], base: Toolbox | None = None) -> None:
        self.tools: dict[str, Tool] = dict(base.tools) if base else {}
        specs = list(base.specs) if base else []
        self.versions: dict[str, str] = dict(base.versions) if base else {}
        """For each tool, what an approval is bound to, then a colon and its whole declaration's digest."""
        for tool in tools:
            if tool.name in self.tools:
                raise ConfigurationError(
                    f"Two tools are named {tool.name!r}. Rename one, or give its MCP server a prefix."
                )
            self.tools[tool.name] = tool
            specs.append(ToolSpec(tool.name, tool.description, tool.input_schema))
            self.versions[tool.name] = f"{tool.fingerprint}:{tool.digest}"
        self.specs: tuple[ToolSpec, ...] = tuple(specs)
        self.registry = ToolRegistry(self.tools.values())

    def plus(self, tools: list[Tool]) -> Toolbox:
        return Toolbox(tools, self) if tools else self

    def keeps_order(self, name: str) -> bool:
        """Say whether calls of this tool may change something, and so run one at a time."""
        tool = self.tools.get(name)
        return tool is not None and (has_effects(tool) or isinstance(tool, Delegation))

    def unlike(self, versions: Mapping[str, str]) -> list[str]:
        """Return the tools that have come or gone since ``versions``, or for which no approval holds."""
        differ = versions.keys() ^ self.tools.keys()
        for name in versions.keys() & self.tools.keys():
            fingerprint, colon, _ = versions[name].partition(":")
            # Format 1 kept only the digest. The kernel still checks each approval.
            if colon and fingerprint != self.tools[name].fingerprint:
                differ.add(name)
        return sorted(differ)

    def secrets_in(self, calls: Iterable[ToolCall]) -> list[str]:
        """Return the text of each secret input of these calls. A misspelt name may stand for any tool."""
        found: list[str] = []
        for call in calls:
            for tool in [self.tools[call.name]] if call.name in self.tools else self.tools.values():
                found += tool.secrets_in(call.arguments)
        return found
