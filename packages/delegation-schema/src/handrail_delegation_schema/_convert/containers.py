"""Converts object and array schemas, each once however often it is referred to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._alternatives import Parts
from .._errors import SchemaError
from .._json import Json
from .._keywords import BY_TYPE, CONDITIONS, CONSTRAINTS, array_items, required_names, undeclared_values
from .._names import camel_case, plain_key, respell, unused
from .codecs import SAME, Container, Entries, Fields, Items, Text, closed_object
from .descriptions import constrain, describe
from .unions import Branch

if TYPE_CHECKING:
    from .values import Converter

MAX_LEVELS = 50
MAX_CONTAINERS = 20_000
_REPEAT_UP_TO = 30
_INLINE_UP_TO = 5_000
_MAY_DECLARE = CONDITIONS | {"dependencies", "dependentSchemas", "minProperties", "propertyNames"}


class NotStrict(Exception):
    """The schema cannot be put in the provider's strict form, for the reason given."""


class Containers:
    """The objects and arrays of one conversion, and the definitions that recursion and reuse need."""

    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._rules = converter.rules
        self._notes = converter.notes
        self._seen: dict[object, Container] = {}
        self._kept: list[Parts] = []
        """Holds what the keys of ``_seen`` name, so that no id is used twice."""
        self._sizes: dict[Container, int] = {}
        self._size = 0
        self._unfinished: dict[Container, int] = {}
        self._loops: list[bool] = []
        """For each property above the place being converted, whether it closes a cycle."""
        self.defined: dict[Container, str] = {}
        self.repeats = False

    def shapeless(self, kinds: dict[str, Json], plain: Json) -> list[str]:
        """The container types among ``kinds`` that have nothing a provider with closed objects could be told."""
        found = []
        if self._rules.objects == "closed":
            if "object" in kinds and not self._declared(plain) and self._is_any(self._rest(plain)):
                found.append("object")
            if "array" in kinds and "type" not in plain and BY_TYPE["array"].isdisjoint(plain):
                found.append("array")
        return found

    def as_text(self, kinds: list[str], plain: Json, path: str) -> Branch:
        """A branch that sends values of these types as JSON text."""
        text = Text(plain)
        text.takes = tuple(dict if kind == "object" else list for kind in kinds)
        wire = constrain(kinds[0], plain, self._rules, path, self._notes) | {"type": "string"}
        self._notes.append(f"{path}: an {' or '.join(kinds)} of no fixed shape is sent as JSON text.")
        return describe(wire, f"A JSON {' or '.join(kinds)}, written as text."), text

    def convert(self, kind: str, plain: Json, parts: Parts, path: str) -> Branch:
        """The branch for values of ``plain`` that are objects, or arrays."""
        key = kind, frozenset([id(part) for part in parts if not CONSTRAINTS.isdisjoint(part)])
        if key in self._seen:
            return self._again(self._seen[key], kind, path)
        if len(self._seen) >= MAX_CONTAINERS:
            raise SchemaError(f"The schema has over {MAX_CONTAINERS:,} objects and arrays. Split it up.")
        if len(self._unfinished) >= MAX_LEVELS:
            if self._rules.objects == "closed":
                raise NotStrict(f"it is nested more than {MAX_LEVELS} levels deep")
            return self._cut(kind, plain, path)
        declared = self._declared(plain) if kind == "object" else {}
        rest = self._rest(plain) if kind == "object" else False
        is_map = not declared and rest is not False and self._rules.objects == "closed"
        container = Items(plain) if kind == "array" else Entries(plain) if is_map else Fields(plain)
        self._seen[key] = container
        self._unfinished[container] = len(self._loops)
        self._kept.append(parts)
        before = self._size
        self._size += 1 + len(declared)
        if isinstance(container, Items):
            self._fill_array(container, path)
        elif isinstance(container, Entries):
            self._fill_map(container, rest, path)
        else:
            self._fill_object(container, declared, rest, path)
        del self._unfinished[container]
        self._sizes[container] = self._size - before
        return self._refer(container) if container in self.defined else (container.wire.copy(), container)

    def _again(self, container: Container, kind: str, path: str) -> Branch:
        recursion = self._rules.recursion
        if container in self._unfinished:
            if recursion == "refused":
                raise NotStrict(f"{path} is recursive, and {self._rules.name} takes no recursion")
            if recursion == "through_optional" and len(self._loops) > self._unfinished[container]:
                self._loops[-1] = True
            elif recursion != "any":
                return self._cut(kind, container.source, path)
            return self._refer(container)
        size = self._sizes[container]
        if recursion != "no_refs" and (container in self.defined or size > _REPEAT_UP_TO):
            return self._refer(container)
        if recursion == "no_refs" and self._size + size > _INLINE_UP_TO:
            return self._cut(kind, container.source, path)
        self._size += size
        self.repeats = True
        return container.wire.copy(), container

    def _refer(self, container: Container) -> Branch:
        if container not in self.defined:
            title = plain_key(str(container.source.get("title", "Shape")))
            self.defined[container] = unused(title, {*self.defined.values()})
        return {"$ref": f"#/$defs/{self.defined[container]}"}, container

    def _cut(self, kind: str, plain: Json, path: str) -> Branch:
        """A branch that takes any object, or any array, where the provider can follow the schema no further."""
        self._notes.append(f"{path}: {self._rules.name} is told only the type; validate() checks the rest.")
        if kind == "array":
            items = Items(plain)
            items.changes = False
            return {"type": kind, "items": self._converter.anything("")}, items
        fields = Fields(plain)
        fields.changes, fields.is_open, fields.source = False, True, {**plain, "required": []}
        names = ", ".join(plain.get("properties", ()))
        wire = {"type": kind, "additionalProperties": True}
        return describe(wire, names and f"An object with the properties {names}."), fields

    def _declared(self, plain: Json) -> Json:
        declared: Json = plain.get("properties", {})
        if False in declared.values():
            declared = {name: schema for name, schema in declared.items() if schema is not False}
        if unlisted := [name for name in required_names(plain) if name not in declared]:
            declared = declared | dict.fromkeys(unlisted, undeclared_values(plain))
        return declared

    def _rest(self, plain: Json) -> Any:
        closes = not self._converter.exact and self._rules.strict and _MAY_DECLARE.isdisjoint(plain)
        names_some = bool(plain.get("properties") or plain.get("patternProperties"))
        return undeclared_values(plain, unsaid=not (closes and names_some))

    def _is_any(self, schema: Any) -> bool:
        if isinstance(schema, bool):
            return schema
        return any(
            all(map(CONSTRAINTS.isdisjoint, parts)) for parts in self._converter.alternatives.of(schema)
        )

    def _fill_array(self, array: Items, path: str) -> None:
        plain = array.source
        first, item = array_items(plain)
        if item is False:
            plain = {**plain, "maxItems": min(len(first), plain.get("maxItems", len(first)))}
        if first:
            plain = {**plain, "prefixItems": first}
            item = {"anyOf": [*first, item if plain.get("maxItems", len(first) + 1) > len(first) else False]}
        array.wire = constrain("array", plain, self._rules, path, self._notes)
        array.wire["items"], array.item = self._converter.value(item, path + "[*]")
        array.changes = array.item is not SAME

    def _fill_map(self, entries: Entries, values: Any, path: str) -> None:
        wire = constrain("object", entries.source, self._rules, path, self._notes)
        value, entries.item = self._converter.value(values, path + ".*")
        wire |= {"type": "array", "items": closed_object({"key": {"type": "string"}, "value": value})}
        entries.wire = describe(wire, "A map, as one entry for each key.")
        self._notes.append(f"{path}: a map is sent as a list of keys and values.")

    def _fill_object(self, fields: Fields, declared: Json, rest: Any, path: str) -> None:
        rules, convert, loops = self._rules, self._converter.value, self._loops
        required = set(required_names(fields.source))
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

        wire = fields.wire = constrain("object", fields.source, rules, path, self._notes)
        properties = wire["properties"] = {}
        needed = wire["required"] = []
        for name, schema in declared.items():
            key = renamed.get(name, name)
            loops.append(False)
            inner, codec = convert(schema, f"{path}.{name}", name, name in fields.null_if_absent)
            if loops.pop() and name in required:
                inner = describe(inner, "Required.")
                self._notes.append(f"{path}.{name}: optional on the wire, as {rules.name} asks of a cycle.")
            elif name in fields.required:
                needed.append(key)
            if key != name and rules.spell is not camel_case:
                inner = describe(inner, f"Stands for {name!r}.")
                self._notes.append(f"{path}.{name}: sent as {key!r}, a key that {rules.name} takes.")
            if codec is not SAME:
                fields.codecs[name] = codec
            properties[key] = inner
        self._place_rest(fields, rest, path)
        fields.changes = bool(renamed or fields.codecs or fields.null_if_absent or fields.rest is not SAME)

    def _place_rest(self, fields: Fields, rest: Any, path: str) -> None:
        wire = fields.wire
        if fields.rest_key is not None:
            holder = {"type": "object", "additionalProperties": rest}
            holder["description"] = "Properties other than the named ones, only if they are needed."
            or_absent = fields.rest_key in fields.null_if_absent
            inner, fields.rest = self._converter.value(holder, f"{path}.{fields.rest_key}", "", or_absent)
            wire["properties"][fields.rest_key] = inner
            if or_absent:
                wire["required"].append(fields.rest_key)
        if not fields.is_open:
            wire["additionalProperties"] = False
        elif not self._is_any(rest):
            wire["additionalProperties"], fields.rest = self._converter.value(rest, path + ".*")
        elif "additionalProperties" in fields.source or self._rules.recursion == "no_refs":
            wire["additionalProperties"] = True
