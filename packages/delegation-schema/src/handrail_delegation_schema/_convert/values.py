"""Converts the schema of one value: splits it by alternative and type, and joins the results in a union."""

from typing import Any

from .._document.alternatives import Parts, merge
from .._document.impossible import allowed_options, is_impossible
from .._document.keywords import BY_TYPE, COMBINERS, CONSTRAINTS, TYPES, allows, declared_types, type_of
from .._json import Json
from .._names import unused
from .._providers.descriptions import ANNOTATIONS, annotation, constrain, describe
from .._providers.rules import Rules
from .codecs import SAME, BoxedNull, Codec, Container, Fields, Items
from .sharing import MAX_LEVELS, Sharing
from .unions import Branch, TestFor, separate, wire_keys

_SCALARS = ("string", "integer", "number", "boolean")
_UNCONSTRAINED = ANNOTATIONS | {"type", "description"}
_BESIDE_ENUM = COMBINERS | {"const", "not", "nullable"}
_NEED_SPLITTING = _BESIDE_ENUM | {"enum"}
_ANY_TYPE = [name for name in TYPES if name != "integer"]
_NULL_SCALAR = BoxedNull("null", SAME)


class Converter(Sharing):
    """One conversion of one document."""

    def __init__(self, document: Json, rules: Rules, exact: bool, test_for: TestFor) -> None:
        super().__init__(document, rules, exact)
        self._test_for = test_for

    def value(self, schema: Any, path: str, name: str = "", or_absent: bool = False) -> tuple[Json, Codec]:
        if type(schema) is bool:
            schema = {} if schema else {"anyOf": []}
        kind = schema.get("type")
        codec: Codec = SAME
        # Nearly every real schema has one type, with or without null, and needs no splitting.
        nullable = False
        if type(kind) is list and len(kind) == 2 and kind[1] == "null":
            kind, nullable = kind[0], True
        if not _NEED_SPLITTING.isdisjoint(schema):
            if kind in ("string", None) and not nullable and _is_plain_enum(schema):
                self.usage.enums.append(schema["enum"])
                wire = constrain("string", schema, self.rules, path, self.notes)
                wire = self._join([wire], True) if or_absent else wire
            else:
                wire, codec = self._union(schema, path, or_absent)
        elif kind in _SCALARS:
            if _UNCONSTRAINED.issuperset(schema):
                wire = {"type": kind}
            else:
                wire = constrain(kind, schema, self.rules, path, self.notes)
            if nullable or or_absent:
                wire["type"] = [kind, "null"]
                if nullable and or_absent and self._tells_null_from_absent(schema):
                    wire, codec = {"anyOf": [wire, _null_box(_NULL_SCALAR.key)]}, _NULL_SCALAR
        elif (kind == "array" or (kind == "object" and _has_fields(schema))) and self.level < MAX_LEVELS:
            container = Items(schema) if kind == "array" else Fields(schema)
            self.fill(container, path)
            wire, codec = container.wire, container if container.changes else SAME
            if nullable and or_absent and self._tells_null_from_absent(schema):
                codec = BoxedNull(unused(_NULL_SCALAR.key, wire_keys(container)), codec)
                wire = {"anyOf": [wire, _null_box(codec.key), {"type": "null"}]}
            elif nullable or or_absent:
                wire = {"anyOf": [wire, {"type": "null"}]}
        else:
            wire, codec = self._union(schema, path, or_absent)
        text = schema.get("description") if ANNOTATIONS.isdisjoint(schema) else annotation(schema, name)
        if type(text) is str and "description" not in wire and "$ref" not in wire and text:
            wire["description"] = text
        elif text:
            wire = describe(wire, str(text))
        return wire, codec

    def _union(self, schema: Json, path: str, or_absent: bool) -> tuple[Json, Codec]:
        split = self._split(schema, path)
        if split is None:
            return self.anything(), SAME
        wires, branches, nullable = split
        codec = SAME
        if branches:
            self.usage.falls_short |= len(branches) > 1
            has_string = any(wire["type"] == "string" for wire in wires)
            containers, codec = separate(branches, has_string, self._test_for)
            wires = containers + wires
        if nullable and or_absent and self._tells_null_from_absent(schema):
            keys = {key for _, container in branches for key in wire_keys(container)}
            codec = BoxedNull(unused(_NULL_SCALAR.key, keys), codec)
            wires.append(_null_box(codec.key))
        if not (wires or nullable or or_absent):
            self.notes.append(f"{path}: no value fits this schema.")
        return self._join(wires, nullable or or_absent), codec

    def _tells_null_from_absent(self, schema: Json) -> bool:
        return self.exact or schema.get("default", ...) is not None

    def _split(self, schema: Json, path: str) -> tuple[list[Json], list[Branch], bool] | None:
        """The scalar and container branches, and whether null is one. None if any value can go as it is."""
        scalars: dict[str, Json] = {}
        branches: dict[Container, Json] = {}
        nullable = False
        for parts in self.alternatives.of(schema):
            plain = parts[0] if len(parts) == 1 else merge(parts)
            if self.rules.objects != "closed" and CONSTRAINTS.isdisjoint(plain):
                return None
            text = _inner_annotation(parts) if len(parts) > 1 else ""
            shapeless = []
            for kind, typed in self._kinds(plain, merged=len(parts) > 1).items():
                if is_impossible(kind, typed, self.alternatives):
                    continue
                if kind == "null":
                    nullable = True
                elif kind in _SCALARS:
                    wire = describe(constrain(kind, typed, self.rules, path, self.notes), text)
                    scalars[repr(wire) if len(wire) > 1 else kind] = wire
                    if "enum" in wire:
                        self.usage.enums.append([*map(str, wire["enum"]), "null"])
                elif self.is_shapeless(kind, typed):
                    shapeless.append((kind, typed))
                else:
                    wire, container = self.shared(kind, typed, parts, path)
                    branches.setdefault(container, describe(wire, text))
            if shapeless:
                wire, container = self.as_text([*dict(shapeless)], shapeless[0][1], path)
                branches[container] = describe(wire, text)
        return [*scalars.values()], [(wire, container) for container, wire in branches.items()], nullable

    def _kinds(self, plain: Json, merged: bool) -> dict[str, Json]:
        """Each type that ``plain`` allows, with ``plain`` as it applies to that type."""
        declared = declared_types(plain)
        if "enum" in plain or "const" in plain:
            return _kinds_of_enum(plain, declared, merged)
        if declared is None:
            implied = [name for name in _ANY_TYPE if not BY_TYPE[name].isdisjoint(plain)]
            declared = implied if implied and not self.exact else _ANY_TYPE
        return dict.fromkeys(declared, plain)

    def _join(self, wires: list[Json], with_null: bool) -> Json:
        if not wires:
            return {"type": "null"}
        first, alone = wires[0], len(wires) == 1
        if not with_null:
            return first if alone else {"anyOf": wires}
        if alone and first.get("type") in _SCALARS and (self.rules.all_required or "enum" not in first):
            first["type"] = [first["type"], "null"]
            if "enum" in first:
                first["enum"].append(None)
            return first
        return {"anyOf": [*wires, {"type": "null"}]}


def _has_fields(schema: Json) -> bool:
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return closed or bool(schema.get("properties"))


def _is_plain_enum(schema: Json) -> bool:
    return _BESIDE_ENUM.isdisjoint(schema) and {*map(type, schema["enum"])} == {str}


def _kinds_of_enum(plain: Json, declared: list[str] | None, merged: bool) -> dict[str, Json]:
    options = [plain["const"]] if "const" in plain else plain["enum"]
    options = allowed_options(options, plain)
    if not options:
        return {}
    by_type: dict[str, list[Any]] = {}
    for option in options:
        kind = type_of(option)
        if declared is None or allows(declared, kind):
            by_type.setdefault(kind if declared is None or kind in declared else "number", []).append(option)
    rest = {keyword: value for keyword, value in plain.items() if keyword not in ("enum", "const")}
    if not by_type:
        # No value has the declared type. In one schema that is its author's slip, so the model sees both.
        return {kind: {**rest, "allOf": [{"enum": options}]} for kind in declared or () if not merged}
    return {kind: {**rest, "enum": options} for kind, options in by_type.items()}


def _inner_annotation(parts: Parts) -> str:
    # An object's title is the name of a class, which tells a model little.
    texts = (annotation(part, part.get("title", "") if "properties" in part else "") for part in parts[1:])
    return "\n".join(dict.fromkeys(filter(None, texts)))


def _null_box(key: str) -> Json:
    return {
        "type": "object",
        "properties": {key: {"type": "null"}},
        "required": [key],
        "additionalProperties": False,
        "description": "An explicit null. A bare null leaves the property out.",
    }
