"""Finding one's way in a JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

NOWHERE = object()
HOLD_VALUES = frozenset({"const", "default", "enum", "examples", "dependentRequired"})
"""The keywords under which nothing is a schema."""
NAME_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
"""The keywords that map names, which may look like keywords, to schemas."""


def resolve(reference: str, root: Mapping[str, Any]) -> Any:
    """What a JSON pointer names within ``root``, or ``NOWHERE``."""
    start, *steps = unquote(reference).split("/")
    target: Any = root
    try:
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target[int(name) if isinstance(target, list) else name]
    except (LookupError, TypeError, ValueError):
        return NOWHERE
    return target if start == "#" else NOWHERE


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema, and every schema inside it."""
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            yield part
            for word, value in part.items():
                if word in NAME_SCHEMAS and isinstance(value, dict):
                    waiting += value.values()
                elif word not in HOLD_VALUES:
                    waiting.append(value)
