"""A request's tools and typed answer, under names and schemas that the provider takes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import ToolSpec
from handrail_delegation_schema import Schema, SchemaError

_USABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# What Anthropic takes in one request: strict tools, and the optional parameters and unions in them.
_STRICT_ALLOWANCE = {"anthropic": (20, 24, 16)}


def digest(text: str) -> str:
    """Return nine letters and digits, which every provider takes as a call's id."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def wire_name(name: str) -> str:
    if _USABLE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return f"{plain[:54]}_{digest(name)}"


@dataclass(frozen=True)
class WireTool:
    spec: ToolSpec
    name: str
    schema: dict[str, Any]
    strict: bool
    cost: tuple[int, int]
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _convert(spec: ToolSpec, provider: str, strict: bool) -> WireTool:
    tool: WireTool | None = spec._encoded.get((provider, strict))
    if tool is None:
        try:
            wire = Schema.build(spec.schema).for_provider(provider, strict=strict, exact=False)
        except SchemaError as error:
            raise ConfigurationError(f"The schema of {spec.name!r} cannot be sent: {error}") from None
        cost = _cost(wire.schema) if wire.strict and provider in _STRICT_ALLOWANCE else (0, 0)
        tool = WireTool(spec, wire_name(spec.name), wire.schema, wire.strict, cost, wire.encode, wire.decode)
        spec._encoded[provider, strict] = tool
    return tool


def _cost(root: dict[str, Any]) -> tuple[int, int]:
    """Count optional parameters and unions. A definition counts wherever it is used."""
    counted: dict[str, tuple[int, int]] = {}

    def count(node: Any) -> tuple[int, int]:
        if not isinstance(node, dict):
            return 0, 0
        if reference := node.get("$ref"):
            if reference not in counted:
                counted[reference] = 0, 0
                counted[reference] = count(root.get("$defs", {}).get(reference.rpartition("/")[2]))
            return counted[reference]
        properties = node.get("properties", {})
        inner = [count(child) for child in (*properties.values(), *node.get("anyOf", ()), node.get("items"))]
        optional = len(properties.keys() - set(node.get("required", ())))
        union = "anyOf" in node or isinstance(node.get("type"), list)
        return optional + sum(cost[0] for cost in inner), union + sum(cost[1] for cost in inner)

    return count(root)


class WireTools:
    """The typed answer has first claim on the provider's allowance for strictness, then each tool."""

    def __init__(
        self, specs: Sequence[ToolSpec], output: ToolSpec | None, provider: str, strict: bool
    ) -> None:
        self.source = tuple(specs), output, strict
        self.encoded: dict[bool, bytes] = {}
        """The format's encoding of all this, before and after a run's first call."""
        self._provider = provider
        self._left = _STRICT_ALLOWANCE.get(provider)
        self.output = None if output is None else self._admit(output, strict, tools=0)
        self.tools = [self._admit(spec, strict, tools=1) for spec in specs]
        self.by_name = {tool.spec.name: tool for tool in self.tools}
        self.by_wire_name = self.by_name | {tool.name: tool for tool in self.tools}

    def find(self, name: str) -> WireTool | None:
        """Return the tool that a model names. Some servers leave their template's markup on the name."""
        bare = name.partition("<|")[0].strip().removeprefix("functions.").removeprefix("default_api.")
        return self.by_wire_name.get(name) or self.by_wire_name.get(bare)

    def _admit(self, spec: ToolSpec, strict: bool, *, tools: int) -> WireTool:
        tool = _convert(spec, self._provider, strict)
        if self._left is None or not tool.strict:
            return tool
        left = self._left[0] - tools, self._left[1] - tool.cost[0], self._left[2] - tool.cost[1]
        if min(left) < 0:
            return _convert(spec, self._provider, False)
        self._left = left
        return tool
