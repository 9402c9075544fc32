"""The sizes past which a provider refuses a strict schema."""

from .._json import Json

_QUOTAS = {
    "OpenAI": {
        "properties": 5_000,
        "levels of nesting": 10,
        "enum values": 1_000,
        "characters in names and enum values": 120_000,
        "characters in one enum of over 250 values": 15_000,
    },
    "Anthropic": {"optional properties": 24, "unions": 16},
}


def exceeded(wire: Json, provider: str) -> str | None:
    """Which quota ``wire`` is over, in words, if any."""
    if provider not in _QUOTAS:
        return None
    tally = _Tally(wire.get("$defs", {}))
    levels, optional, unions = tally.measure(wire)
    used = {
        "properties": tally.properties,
        "levels of nesting": levels,
        "enum values": tally.enum_values,
        "characters in names and enum values": tally.characters,
        "characters in one enum of over 250 values": tally.long_enum,
        "optional properties": optional,
        "unions": unions,
    }
    for what, most in _QUOTAS[provider].items():
        if used[what] > most:
            return f"it needs {used[what]:,} {what}, and {provider} takes {most:,}"
    return None


class _Tally:
    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions
        self._measured: dict[str, tuple[int, int, int]] = {}
        self.properties = self.enum_values = self.long_enum = 0
        self.characters = sum(map(len, definitions))

    def measure(self, wire: Json) -> tuple[int, int, int]:
        """Levels, optional properties and unions, with references followed. Adds to the other counts."""
        levels = optional = unions = own_level = 0
        if "properties" in wire:
            inner = wire["properties"].values()
            self.properties += len(inner)
            self.characters += sum(map(len, wire["properties"]))
            own_level, optional = 1, len(inner) - len(wire["required"])
        elif "anyOf" in wire:
            inner, unions = wire["anyOf"], 1
        elif "items" in wire:
            inner, own_level = [wire["items"]], 1
        elif "$ref" in wire:
            name = wire["$ref"].rpartition("/")[2]
            if name not in self._measured:
                self._measured[name] = 0, 0, 0
                self._measured[name] = self.measure(self._definitions[name])
            return self._measured[name]
        else:
            if "enum" in wire:
                characters = sum(map(len, map(str, wire["enum"])))
                self.enum_values += len(wire["enum"])
                self.characters += characters
                if len(wire["enum"]) > 250:
                    self.long_enum = max(self.long_enum, characters)
            return 0, 0, type(wire["type"]) is list
        for schema in inner:
            below, more_optional, more_unions = self.measure(schema)
            if below > levels:
                levels = below
            optional += more_optional
            unions += more_unions
        return levels + own_level, optional, unions
