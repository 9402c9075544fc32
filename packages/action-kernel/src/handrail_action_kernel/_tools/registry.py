"""Tools by name, and output schemas by key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from .._base.errors import DeclarationError
from .context import ToolContext
from .schemas import JsonShape, Shape, shape_of
from .tool import FunctionOptions, Tool


class ToolRegistry:
    """The tools that a kernel can run. A plain function is taken as an undeclared tool."""

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]] = ()) -> None:
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise DeclarationError(f"tools is a list of tools, not {type(tools).__name__}.")
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            self.register(tool)

    def register(self, tool: Tool | Callable[..., Any]) -> Tool:
        """Add a tool. A name is never given to a second one."""
        tool = tool if isinstance(tool, Tool) else Tool.from_function(tool)
        tool._check_bound()
        if self._tools.setdefault(tool.name, tool) is not tool:
            raise DeclarationError(
                f"A tool named {tool.name!r} is already registered. Give one another name=."
            )
        return tool

    def lookup(self, name: str) -> Tool | None:
        """The tool with this name, if there is one."""
        return self._tools.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)


default_registry = ToolRegistry()
_schemas: dict[str, Shape] = {}


class _Options(FunctionOptions, total=False):
    execute: Callable[[Any, ToolContext], Any] | None


def register_tool(tool: Tool | Callable[..., Any] | None = None, /, **declaration: Unpack[_Options]) -> Tool:
    """Add a tool, or ``Tool(**declaration)``, to the registry of kernels that were given no ``tools=``."""
    if tool is None:
        tool = Tool(**declaration)
    elif declaration:
        tool = Tool(function=tool, **declaration)  # type: ignore[arg-type]
    return default_registry.register(tool)


def lookup_tool(name: str) -> Tool | None:
    """The tool with this name in the default registry, if there is one."""
    return default_registry.lookup(name)


def register_schema(key: str, schema: Any) -> None:
    """Name a pydantic model or a JSON Schema, for tools' ``output_schema_key=``."""
    shape = shape_of(schema)
    if isinstance(shape, JsonShape):
        shape.check_schema()
    known = _schemas.setdefault(key, shape)
    if known is not shape and known.schema != shape.schema:
        raise DeclarationError(
            f"The key {key!r} already names another schema. Use a new version, as in 'name@2'."
        )
    _schemas[key] = shape


def output_shape(tool: Tool) -> Shape | None:
    """What the tool's output must fit."""
    if tool.output_schema_key is None:
        return tool._output
    if tool.output_schema_key not in _schemas:
        raise DeclarationError(
            f"Tool {tool.name!r} names the output schema {tool.output_schema_key!r}, which is not "
            "registered. Call register_schema(key, schema) first."
        )
    return _schemas[tool.output_schema_key]
