"""Converts the schema of one value: splits it by alternative and type, and joins the results in a union."""

from typing import Any

from .._alternatives import Alternatives, Parts, merge
from .._json import Json
from .._keywords import BY_TYPE, COMBINERS, CONSTRAINTS, TYPES, allows, declared_types, type_of
from .._names import unused
from .codecs import SAME, BoxedNull, Codec, Container, closed_object
from .containers import Containers
from .descriptions import annotation, constrain, describe
from .providers import Rules
from .unions import Branch, Fits, separate, wire_keys

_SCALARS = ("string", "integer", "number", "boolean")
_NEED_SPLITTING = COMBINERS | {"enum", "const", "nullable"}
_ANY_TYPE = [name for name in TYPES if name != "integer"]


class Converter:
    """One conversion of one document."""

    def __init__(self, document: Json, rules: Rules, exact: bool, fits: Fits) -> None:
        self.rules = rules
        self.exact = exact
        self.notes: list[str] = []
        self.alternatives = Alternatives(document)
        self.containers = Containers(self)
        self._fits = fits

    def value(self, schema: Any, path: str, name: str = "", or_absent: bool = False) -> tuple[Json, Codec]:
        """The wire schema and the codec. With ``or_absent`` the wire also takes null, for a missing key."""
        if isinstance(schema, bool):
            schema = {} if schema else {"anyOf": []}
        kind = schema.get("type")
        if kind in _SCALARS and _NEED_SPLITTING.isdisjoint(schema):
            wire = constrain(kind, schema, self.rules, path, self.notes)
            if or_absent:
                wire["type"] = [kind, "null"]
            return describe(wire, annotation(schema, name)), SAME

        scalars, branches, nullable = self._split(schema, path)
        if scalars is None:
            return self.anything(annotation(schema, name)), SAME
        wires, codec = scalars, SAME
        if branches:
            if self.rules.objects == "closed" or self.rules.spell:
                has_string = any(wire["type"] == "string" for wire in scalars)
                containers, codec = separate(branches, has_string, self._fits)
            else:
                containers = [wire for wire, _ in branches]
            wires = containers + scalars
        if nullable and or_absent and (self.exact or schema.get("default", ...) is not None):
            codec = BoxedNull(unused("null", {key for _, box in branches for key in wire_keys(box)}), codec)
            box = closed_object({codec.key: {"type": "null"}})
            box["description"] = "An explicit null. A bare null leaves the property out."
            wires.append(box)
        if not (wires or nullable or or_absent):
            self.notes.append(f"{path}: no value fits this schema.")
        return describe(self._join(wires, nullable or or_absent), annotation(schema, name)), codec

    def anything(self, text: str) -> Json:
        """A wire schema that every value fits, for providers whose objects can be open."""
        if self.rules.objects == "closed_unless_said":  # To llama.cpp an empty schema is an object.
            others = [{"type": name} for name in _ANY_TYPE if name != "object"]
            return describe({"anyOf": [{"type": "object", "additionalProperties": True}, *others]}, text)
        return describe({}, text)

    def _split(self, schema: Json, path: str) -> tuple[list[Json] | None, list[Branch], bool]:
        """The scalar and container branches, and whether null is one. No scalars at all means any value."""
        scalars: list[Json] = []
        branches: dict[Container, Json] = {}
        nullable = False
        for parts in self.alternatives.of(schema):
            plain = parts[0] if len(parts) == 1 else merge(parts)
            if self.rules.objects != "closed" and CONSTRAINTS.isdisjoint(plain):
                return None, [], True
            text = self._inner_annotation(parts) if len(parts) > 1 else ""
            kinds = self._kinds(plain)
            shapeless = self.containers.shapeless(kinds, plain)
            for kind, typed in kinds.items():
                if kind == "null":
                    nullable = True
                elif kind in _SCALARS:
                    scalars.append(describe(constrain(kind, typed, self.rules, path, self.notes), text))
                elif kind not in shapeless:
                    wire, container = self.containers.convert(kind, typed, parts, path)
                    branches.setdefault(container, describe(wire, text))
            if shapeless:
                wire, container = self.containers.as_text(shapeless, plain, path)
                branches[container] = describe(wire, text)
        return scalars, [(wire, container) for container, wire in branches.items()], nullable

    def _kinds(self, plain: Json) -> dict[str, Json]:
        """Each type that ``plain`` allows, with ``plain`` as it applies to that type."""
        declared = declared_types(plain)
        if "enum" in plain or "const" in plain:
            by_type: dict[str, list[Any]] = {}
            for option in [plain["const"]] if "const" in plain else plain["enum"]:
                kind = type_of(option)
                if declared is None or allows(declared, kind):
                    by_type.setdefault(kind if declared is None or kind in declared else "number", []).append(
                        option
                    )
            if by_type:
                rest = {keyword: value for keyword, value in plain.items() if keyword != "const"}
                return {kind: {**rest, "enum": options} for kind, options in by_type.items()}
            # An enum with no value of the declared type is its author's slip: show both, and let validation refuse.
            slip = {keyword: plain[keyword] for keyword in ("enum", "const") if keyword in plain}
            plain = {**{key: value for key, value in plain.items() if key not in slip}, "allOf": [slip]}
            return dict.fromkeys(declared or (), plain)
        if declared is None:
            implied = [name for name in _ANY_TYPE if not BY_TYPE[name].isdisjoint(plain)]
            declared = implied if implied and not self.exact else _ANY_TYPE
        return dict.fromkeys(declared, plain)

    def _inner_annotation(self, parts: Parts) -> str:
        # An object's title is the name of a class, which tells a model little.
        texts = (
            annotation(part, part.get("title", "") if "properties" in part else "") for part in parts[1:]
        )
        return " ".join(dict.fromkeys(filter(None, texts)))

    def _join(self, wires: list[Json], with_null: bool) -> Json:
        if not wires:
            return {"type": "null"}
        first = wires[0]
        if not with_null:
            return first if len(wires) == 1 else {"anyOf": wires}
        if (
            len(wires) == 1
            and first.get("type") in _SCALARS
            and (self.rules.all_required or "enum" not in first)
        ):
            first["type"] = [first["type"], "null"]
            if "enum" in first:
                first["enum"].append(None)
            return first
        return {"anyOf": [*wires, {"type": "null"}]}
