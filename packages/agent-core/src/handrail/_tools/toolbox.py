"""The tools on offer at one step of a run."""

from __future__ import annotations

from collections.abc import Iterable

from handrail._base.errors import ConfigurationError
from handrail._base.messages import ToolSpec
from handrail_action_kernel import Tool, ToolRegistry


class Toolbox:
    def __init__(self, tools: Iterable[Tool], base: Toolbox | None = None) -> None:
        self.tools: dict[str, Tool] = dict(base.tools) if base else {}
        specs = list(base.specs) if base else []
        for tool in tools:
            if tool.name in self.tools:
                raise ConfigurationError(
                    f"Two tools are named {tool.name!r}. Rename one, or give its MCP server a prefix."
                )
            self.tools[tool.name] = tool
            specs.append(ToolSpec(tool.name, tool.description, tool.input_schema))
        self.specs: tuple[ToolSpec, ...] = tuple(specs)
        self.registry = ToolRegistry(self.tools.values())
        self.fingerprints = {name: tool.fingerprint for name, tool in self.tools.items()}

    def plus(self, tools: list[Tool]) -> Toolbox:
        return Toolbox(tools, self) if tools else self

    def has_effects(self, name: str) -> bool:
        tool = self.tools.get(name)
        return tool is not None and bool(tool.effects or tool.undeclared or tool.sandbox != "read")
