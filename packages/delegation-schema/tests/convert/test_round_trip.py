"""Values generated from a schema fit each wire form, and come back as they were."""

import json
from enum import Enum
from random import Random
from typing import Annotated, Any, Literal

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, RootModel

from handrail_delegation_schema import Schema
from support.round_trip import assert_round_trip, forms

TEXT, WHOLE, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def shape(required=(), extra=False, /, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": extra,
    }


def array(items):
    return {"type": "array", "items": items}


def a_map(values):
    return {"type": "object", "additionalProperties": values}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: set[str] | None = None


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    pets: list[Cat] | list[Dog] | None = None
    by_name: dict[str, Cat] = {}
    colour: Colour | None = Colour.RED
    place: tuple[int, Cat] | None = None
    anything: Any = None


class Folder(BaseModel):
    name: str
    folders: list["Folder"]
    parent: "Folder | None"


class Sum(BaseModel):
    terms: "list[Sum | Negation | int]"


class Negation(BaseModel):
    of: "Sum | Negation | int | None" = None


JSON_VALUE = {"anyOf": [TEXT, WHOLE, NULL, array(ref("value")), a_map(ref("value"))]}
SCHEMAS = {
    "absent against null": shape(
        a={"type": ["string", "null"]}, b={"anyOf": [shape(null=NULL), NULL]}, c=NULL
    ),
    "open maps": shape(a=a_map(WHOLE), b={"type": "object"}, c=shape([], TEXT, other_properties=WHOLE)),
    "a map at the root": a_map(shape(x=WHOLE)),
    "patterned keys": {"type": "object", "patternProperties": {"^x": WHOLE}, "additionalProperties": TEXT},
    "a union at the root": {"oneOf": [shape(["a"], a=TEXT), shape(["b"], b=WHOLE, value=TEXT), TEXT]},
    "an array at the root": array(shape(value=TEXT)),
    "branches that look alike": {"anyOf": [shape(a=TEXT), shape(["a"], a={"type": ["string", "null"]})]},
    "a map or a list of entries": {
        "anyOf": [a_map(TEXT), array(shape(["key", "value"], key=TEXT, value=TEXT))]
    },
    "text or any object": shape(a={"type": ["string", "object"]}, b={"anyOf": [shape(json=TEXT), {}]}),
    "refused keys": shape(["$page"], True, **{"$page": WHOLE, "_page": TEXT, "": NULL, "é" * 70: TEXT}),
    "keywords as names": shape(["required"], required=TEXT, type=WHOLE, properties=shape(items=TEXT)),
    "allOf": {"allOf": [shape(["a"], True, a={"type": "number"}), shape(["b"], True, a=WHOLE, b=TEXT)]},
    "properties beside a union": shape([], True, a=TEXT) | {"oneOf": [shape(["b"], True, b=WHOLE), shape()]},
    "one of two keys": shape(a=TEXT, b=TEXT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "a condition": shape([], True, a=WHOLE) | {"if": {"required": ["a"]}, "then": {"required": ["b"]}},
    "required but not declared": {"type": "object", "required": ["a"]},
    "boolean schemas": shape(["a"], a=True, b=False, c=array(False), d=array(True)),
    "no types": shape(a={"properties": {"x": WHOLE}}, b={"minimum": 3}, c={"items": TEXT}),
    "mixed enums": shape(a={"enum": [1, "1", True, None, 1.5, [1], {"a": None}]}, b={"const": None}),
    "$ref": shape(["a"], a=ref("x") | {"description": "A"}, b=ref("x")) | {"$defs": {"x": shape(n=WHOLE)}},
    "a pointer to a property": shape(a=shape(n=TEXT), b={"$ref": "#/properties/a"}),
    "recursion to the root": shape(["all"], all=array({"$ref": "#"}), next={"$ref": "#"}),
    "recursion with no property": ref("value") | {"$defs": {"value": JSON_VALUE}},
    "pydantic unions": Home,
    "pydantic recursion": Folder,
    "pydantic mutual recursion": Sum,
    "pydantic root model": RootModel[list[Cat | Dog]],
}


def unrolled(node, root, room):
    """The generator follows no recursion or remote reference, and reads draft 7."""
    if isinstance(node, list):
        return [unrolled(item, root, room) for item in node]
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("$ref"), str):
        if not room or not node["$ref"].startswith("#"):
            return False
        target = root
        for step in node["$ref"].split("/")[1:]:
            target = target[step]
        return unrolled(target, root, room - 1)
    node = {
        key: unrolled(value, root, room) for key, value in node.items() if key not in ("$defs", "definitions")
    }
    if isinstance(node.get("pattern"), str):
        node["pattern"] = node["pattern"].replace(r"\d", "[0-9]")  # Python's takes any script's digits.
    if "prefixItems" in node:
        node["additionalItems"], node["items"] = node.get("items", True), node.pop("prefixItems")
    return node


def check(schema, examples, room):
    document, wires = schema.to_json_schema(), forms(schema)

    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(from_schema(unrolled(document, document, room)))
    def each(value):
        assert schema.validate(value) == []
        assert_round_trip(wires, value)

    each()


@pytest.mark.parametrize("name", SCHEMAS)
def test_generated_values_come_back(name):
    check(Schema.build(SCHEMAS[name]), examples=20, room=2)


NO_VALUES = {
    "extract_parameters_v1",  # It requires an array that is one of ten strings.
    "com.snowplowanalytics.sauna.commands/command/1-0-0",  # It requires a remote schema.
}


@pytest.mark.parametrize("part", range(4))
def test_values_of_real_schemas_come_back(shared, part):
    lines = (shared / "schemas/tool_schemas.jsonl").read_text(encoding="utf-8").splitlines()
    for row in map(json.loads, lines[part::4]):
        if row["name"] not in NO_VALUES:
            check(Schema.from_dict(row["schema"]), examples=2, room=6)


NAMES = ["a", "b", "$a", "_a", "_a~", "value", "key", "json", "null", "option", "other_properties"]
KEYS = st.sampled_from(NAMES)
LEAVES = st.sampled_from(
    [True, False, TEXT, WHOLE, NULL, {"type": "object"}, {"type": ["string", "null"]}, {"enum": ["x", None]}]
)


def compounds(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    held = inner | st.just({"$ref": "#"})
    objects = st.fixed_dictionaries(
        {"properties": st.dictionaries(KEYS, held, max_size=3)},
        optional={
            "type": st.sampled_from(["object", ["object", "null"]]),
            "required": st.lists(KEYS, max_size=1),
            "additionalProperties": held,
            "patternProperties": st.dictionaries(st.sampled_from(["a", ".*"]), inner, max_size=1),
            "anyOf": several,
        },
    )
    arrays = st.fixed_dictionaries(
        {"type": st.just("array")}, optional={"items": held, "prefixItems": several}
    )
    return (
        objects | arrays | st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), several, min_size=1)
    )


def random_value(random, keys, room):
    kind = random.randrange(5 if room else 1)
    if kind == 0:
        return random.choice([None, None, "x", "{}", 1, True])
    items = [random_value(random, keys, room - 1) for _ in range(random.randrange(3))]
    return items if kind == 1 else {random.choice(keys): item for item in items}


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(compounds(st.recursive(LEAVES, compounds, max_leaves=5)), st.integers())
def test_values_of_generated_schemas_come_back(document, seed):
    """Names and values are drawn from the wire's own words, to provoke a mix-up."""
    schema, random = Schema.from_dict(document), Random(seed)
    standard, wires = Draft202012Validator(schema.to_json_schema()), forms(schema)
    for _ in range(12):
        value = random_value(random, NAMES, 3)
        assert (schema.validate(value) == []) == standard.is_valid(value)
        if standard.is_valid(value):
            assert_round_trip(wires, value)
        for wire in wires:
            wire.decode(value)
