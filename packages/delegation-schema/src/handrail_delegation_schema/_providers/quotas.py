"""The sizes past which a provider refuses a strict schema."""

from collections.abc import Iterable
from typing import Any

from .._json import Json


class Usage:
    """Rough sizes that a conversion notes as it goes, which spare most schemas an exact count."""

    __slots__ = ("enums", "falls_short", "levels", "names", "size")

    def __init__(self) -> None:
        self.size = 0
        """Properties and containers. Each is at most three properties and one union."""
        self.levels = 0
        """Containers within containers. Each is at most two levels."""
        self.names: list[str] = []
        self.enums: list[list[str]] = []
        self.falls_short = False
        """Whether a choice of containers, a map or a repeated shape adds more than is noted here."""

    def is_small(self, most: int) -> bool:
        if self.falls_short or self.size > most or self.levels > 4:
            return False
        words = self.names.copy()
        for enum in self.enums:
            words += enum
        return len(words) <= 1_000 and len("".join(words)) <= 15_000


def exceeded(wire: Json, provider: str, usage: Usage) -> str | None:
    """Which quota ``wire`` is over, in words, if any."""
    quotas: Iterable[tuple[int, int, str]] = ()
    if provider == "OpenAI" and not usage.is_small(1_000):
        quotas = _Tally(wire).for_openai()
    elif provider == "Anthropic" and not usage.is_small(16):
        quotas = _Tally(wire).for_anthropic()
    for used, most, what in quotas:
        if used > most:
            return f"it needs {used:,} {what}, and {provider} takes {most:,}"
    return None


class _Tally:
    """Names and enums count once as written. Levels, optionals and unions count with references followed."""

    def __init__(self, wire: Json) -> None:
        self._definitions = wire.get("$defs", {})
        self._measured: dict[str, tuple[int, int, int]] = {}
        self._names: list[str] = []
        self._enums: list[list[Any]] = []
        self._levels, self._optional, self._unions = self._measure((wire,))

    def for_openai(self) -> Iterable[tuple[int, int, str]]:
        values = longest = 0
        characters = len("".join([*self._names, *self._definitions]))
        for enum in self._enums:
            size = len("".join(map(str, enum)))
            values += len(enum)
            characters += size
            longest = max(longest, size) if len(enum) > 250 else longest
        return (
            (len(self._names), 5_000, "properties"),
            (self._levels, 10, "levels of nesting"),
            (values, 1_000, "enum values"),
            (characters, 120_000, "characters in names and enum values"),
            (longest, 15_000, "characters in one enum of over 250 values"),
        )

    def for_anthropic(self) -> Iterable[tuple[int, int, str]]:
        return (self._optional, 24, "optional properties"), (self._unions, 16, "unions")

    def _measure(self, wires: Iterable[Json]) -> tuple[int, int, int]:
        """The most levels in any of ``wires``, and their optional properties and unions."""
        levels = optional = unions = 0
        for wire in wires:
            kind = wire.get("type")
            if kind == "object":
                properties = wire["properties"]
                self._names += properties
                optional += len(properties) - len(wire["required"])
                inner = self._measure(properties.values())
            elif kind == "array":
                inner = self._measure((wire["items"],))
            elif kind is not None:
                if "enum" in wire:
                    self._enums.append(wire["enum"])
                if type(kind) is list:
                    unions += 1
                continue
            elif "anyOf" in wire:
                unions += 1
                inner = self._measure(wire["anyOf"])
            else:
                inner = self._follow(wire["$ref"].rpartition("/")[2])
            if (below := inner[0] + (kind is not None)) > levels:
                levels = below
            optional += inner[1]
            unions += inner[2]
        return levels, optional, unions

    def _follow(self, name: str) -> tuple[int, int, int]:
        if name not in self._measured:
            self._measured[name] = 0, 0, 0
            self._measured[name] = self._measure((self._definitions[name],))
        return self._measured[name]
