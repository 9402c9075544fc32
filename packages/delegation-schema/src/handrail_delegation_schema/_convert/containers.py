"""Converts object and array schemas."""

from abc import ABC, abstractmethod
from typing import Any

from .._document.alternatives import Alternatives
from .._document.keywords import (
    BY_TYPE,
    CONDITIONS,
    CONSTRAINTS,
    array_items,
    required_names,
    undeclared_values,
)
from .._json import Json
from .._names import camel_case, respell, unused
from .._providers.descriptions import constrain, describe
from .._providers.quotas import Usage
from .._providers.rules import Rules
from .codecs import SAME, Codec, Container, Entries, Fields, Items, Text, closed_object
from .unions import Branch

_REST = "Properties other than the named ones, only if they are needed."
_OBJECT_TEXT = Text({})
_MAY_DECLARE = CONDITIONS | {"dependencies", "dependentSchemas", "minProperties", "propertyNames"}


class Containers(ABC):
    """The part of a conversion that builds objects and arrays. It leaves what they hold to ``value``."""

    def __init__(self, document: Json, rules: Rules, exact: bool) -> None:
        self.rules = rules
        self.exact = exact
        self.notes: list[str] = []
        self.usage = Usage()
        self.alternatives = Alternatives(document)
        self.level = 0
        self.loops: list[bool] = []
        """For each property above the place being converted, whether it closes a cycle."""

    @abstractmethod
    def value(self, schema: Any, path: str, name: str = "", or_absent: bool = False) -> tuple[Json, Codec]:
        """The wire schema and the codec. With ``or_absent`` the wire also takes null, for a missing key."""

    def is_shapeless(self, kind: str, plain: Json) -> bool:
        """Whether a provider with closed objects can be told nothing of this object's or array's contents."""
        if self.rules.objects != "closed":
            return False
        if kind == "array":
            return "type" not in plain and BY_TYPE["array"].isdisjoint(plain)
        return not plain.get("properties") and not self._declared(plain) and self._is_any(self._rest(plain))

    def as_text(self, kinds: list[str], plain: Json, path: str) -> Branch:
        """A branch that sends values of these types as JSON text."""
        text = Text(plain)
        text.takes = tuple(dict if kind == "object" else list for kind in kinds)
        wire = constrain(kinds[0], plain, self.rules, path, self.notes) | {"type": "string"}
        self.notes.append(f"{path}: an {' or '.join(kinds)} of no fixed shape is sent as JSON text.")
        return describe(wire, f"A JSON {' or '.join(kinds)}, written as text."), text

    def start(self, kind: str, plain: Json) -> Container:
        """An empty codec for ``plain``, which its own contents can refer to while ``fill`` completes it."""
        if kind == "array":
            return Items(plain)
        if plain.get("properties") or self.rules.objects != "closed" or self._declared(plain):
            return Fields(plain)
        return Fields(plain) if self._rest(plain) is False else Entries(plain)

    def fill(self, container: Container, path: str) -> None:
        """Convert what ``container`` holds, and give it its wire schema."""
        usage = self.usage
        usage.size += 1
        self.level += 1
        if self.level > usage.levels:
            usage.levels = self.level
        if isinstance(container, Fields):
            self._fill_object(container, path)
        elif isinstance(container, Items):
            self._fill_array(container, path)
        elif isinstance(container, Entries):
            self._fill_map(container, path)
        self.level -= 1

    def _declared(self, plain: Json) -> Json:
        declared: Json = plain.get("properties", {})
        required = required_names(plain)
        unlisted = [name for name in required if name not in declared]
        every = declared | dict.fromkeys(unlisted, undeclared_values(plain))
        return {name: schema for name, schema in every.items() if schema is not False or name in required}

    def _rest(self, plain: Json) -> Any:
        if self.exact or not self.rules.strict or not _MAY_DECLARE.isdisjoint(plain):
            return undeclared_values(plain)
        return undeclared_values(
            plain, unsaid=not (plain.get("properties") or plain.get("patternProperties"))
        )

    def _is_any(self, schema: Any) -> bool:
        if isinstance(schema, bool):
            return schema
        return any(all(map(CONSTRAINTS.isdisjoint, parts)) for parts in self.alternatives.of(schema))

    def _fill_array(self, array: Items, path: str) -> None:
        plain = array.source
        first, item = array_items(plain)
        if item is False:
            plain = {**plain, "maxItems": min(len(first), plain.get("maxItems", len(first)))}
        if first:
            plain = {**plain, "prefixItems": first}
            item = {"anyOf": [*first, item if plain.get("maxItems", len(first) + 1) > len(first) else False]}
        array.wire = constrain("array", plain, self.rules, path, self.notes)
        array.wire["items"], array.item = self.value(item, path + "[*]")
        array.changes = array.item is not SAME

    def _fill_map(self, entries: Entries, path: str) -> None:
        wire = constrain("object", entries.source, self.rules, path, self.notes)
        self.usage.falls_short = True
        value, entries.item = self.value(self._rest(entries.source), path + ".*")
        wire |= {"type": "array", "items": closed_object({"key": {"type": "string"}, "value": value})}
        entries.wire = describe(wire, "A map, as one entry for each key.")
        self.notes.append(f"{path}: a map is sent as a list of keys and values.")

    def _fill_object(self, fields: Fields, path: str) -> None:
        source = fields.source
        declared, required = source.get("properties", {}), set(required_names(source))
        if False in declared.values() or not required <= declared.keys():
            declared = self._declared(source)
        rest = source.get("additionalProperties")
        if rest is not False or "patternProperties" in source:
            rest = self._rest(source)
        self.usage.names += declared
        self.usage.size += len(declared)
        rules, convert, loops = self.rules, self.value, self.loops
        # A union further down may meet this object again, and must then know its keys.
        fields.names = declared
        fields.required = required
        renamed = fields.renamed = respell(declared, rules.spell) if rules.spell else {}
        if rest is not False and rules.objects == "closed":
            fields.rest_key = unused(
                "otherProperties" if rules.spell is camel_case else "other_properties",
                {*declared, *renamed.values()},
            )
        fields.is_open = rest is not False and fields.rest_key is None
        if rules.all_required:
            fields.required = declared.keys() if fields.rest_key is None else {*declared, fields.rest_key}
            fields.null_if_absent = fields.required - required

        wire = fields.wire = constrain("object", source, rules, path, self.notes)
        properties = wire["properties"] = {}
        absent = fields.null_if_absent
        loops.append(False)
        for name, schema in declared.items():
            # The commonest property by far, spared a call.
            if type(schema) is not bool and len(schema) == 2 and schema.get("type") == "string":
                text = schema.get("description")
                if type(text) is str:
                    kind = ["string", "null"] if name in absent else "string"
                    properties[name] = {"type": kind, "description": text}
                    continue
            properties[name], codec = convert(schema, f"{path}.{name}", name, name in absent)
            if codec is not SAME:
                fields.codecs[name] = codec
            if loops[-1]:
                loops[-1] = False
                if name in required:
                    required = required - {name}
                    properties[name] = describe(properties[name], "Required.")
                    self.notes.append(
                        f"{path}.{name}: optional on the wire, as {rules.name} asks of a cycle."
                    )
        loops.pop()
        wire["required"] = [*declared] if rules.all_required else [*filter(required.__contains__, declared)]
        if renamed:
            self._rename(wire, renamed, path)
        if rest is False:
            wire["additionalProperties"] = False
        else:
            self._place_rest(fields, rest, path)
        fields.changes = bool(renamed or fields.codecs or fields.null_if_absent or fields.rest is not SAME)

    def _rename(self, wire: Json, renamed: dict[str, str], path: str) -> None:
        properties = wire["properties"]
        for name, key in renamed.items() if self.rules.spell is not camel_case else ():
            properties[name] = describe(properties[name], f"Stands for {name!r}.")
            self.notes.append(f"{path}.{name}: sent as {key!r}, a key that {self.rules.name} takes.")
        wire["properties"] = {renamed.get(name, name): schema for name, schema in properties.items()}
        wire["required"] = [renamed.get(name, name) for name in wire["required"]]

    def _place_rest(self, fields: Fields, rest: Any, path: str) -> None:
        wire = fields.wire
        if fields.rest_key is not None:
            or_absent = self.rules.all_required
            if self._is_any(rest):
                text = f"{_REST} A JSON object, written as text."
                inner: Json = {"type": ["string", "null"] if or_absent else "string", "description": text}
                fields.rest = _OBJECT_TEXT
            else:
                holder = {"type": "object", "additionalProperties": rest, "description": _REST}
                inner, fields.rest = self.value(holder, path, "", or_absent)
            wire["properties"][fields.rest_key] = inner
            if or_absent:
                wire["required"].append(fields.rest_key)
            self.notes.append(f"{path}: undeclared keys are sent under {fields.rest_key!r}.")
        if not fields.is_open:
            wire["additionalProperties"] = False
        elif not self._is_any(rest):
            wire["additionalProperties"], fields.rest = self.value(rest, path + ".*")
        elif "additionalProperties" in fields.source or self.rules.recursion == "no_refs":
            wire["additionalProperties"] = True
