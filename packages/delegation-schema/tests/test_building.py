"""Declaring a schema, and reading one from what users already have."""

import pickle
from copy import deepcopy

import pytest
from pydantic import BaseModel

from handrail_delegation_schema import Schema, SchemaError
from support.round_trip import PROVIDERS

TEXT = {"type": "string"}


def closed(required=(), /, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


class Node(BaseModel):
    label: str
    children: list["Node"] = []


class Form:
    @classmethod
    def to_json_schema(cls):
        return {"properties": {"name": TEXT}}


def test_builders_declare_json_schema():
    schema = Schema()
    built = (
        schema.string("text", required=True, description="Document")
        .integer("max_points", minimum=1)
        .number("score", maximum=None, default=None)
        .boolean("brief")
        .param("tone", enum=("dry", "warm"), max_length=4)
        .array("tags", of="string")
        .array("anything")
        .object("bag")
        .property("either", {"anyOf": [TEXT, {"type": "null"}]})
    )
    assert built is schema
    assert schema.to_dict() == schema.to_json_schema()
    assert schema.to_dict() == closed(
        ["text"],
        text={"type": "string", "description": "Document"},
        max_points={"type": "integer", "minimum": 1},
        score={"type": "number", "default": None},
        brief={"type": "boolean"},
        tone={"type": "string", "enum": ["dry", "warm"], "maxLength": 4},
        tags={"type": "array", "items": TEXT},
        anything={"type": "array"},
        bag={"type": "object"},
        either={"anyOf": [TEXT, {"type": "null"}]},
    )


@pytest.mark.parametrize(
    "block", [Schema().string("name"), lambda s: s.string("name"), Form, closed(name=TEXT)]
)
def test_a_nested_object_takes_a_schema_a_function_a_class_or_a_dict(block):
    schema = Schema().object("a", block, description="A").array("b", of=block).param("c", block=block)
    inner = closed(name=TEXT)
    assert schema.to_dict() == closed(
        a=inner | {"description": "A"}, b={"type": "array", "items": inner}, c=inner
    )


def test_an_object_from_bare_properties_is_an_object():
    assert Schema().object("a", {"properties": {"b": TEXT}}).validate({"a": 1}) == [
        "$.a: must be an object, not an integer"
    ]


def test_a_nested_model_keeps_its_references():
    schema = Schema().array("a/b", of=Node)
    [problem] = schema.validate({"a/b": [{"label": "x", "children": [{"label": 1}]}]})
    assert problem.path == ("a/b", 0, "children", 0, "label")


def test_keys_are_listed_in_order_and_once():
    schema = Schema()
    assert schema.is_empty() and schema.to_dict() == closed()
    schema.string("b").string("a").integer("b").required("a", ["b", "a"])
    assert (schema.keys(), schema.required_keys(), schema.is_empty()) == (["b", "a"], ["a", "b"], False)


def test_keys_are_found_behind_a_reference():
    schema = Schema.build(Node)
    assert (schema.keys(), schema.required_keys()) == (["label", "children"], ["label"])


def test_undeclared_keys_are_refused_until_allowed():
    schema = Schema()
    assert schema.validate({"a": 1})
    assert schema.additional_properties().validate({"a": 1}) == []
    assert schema.additional_properties(TEXT).validate({"a": 1, "b": ""}) == [
        "$.a: must be a string, not an integer"
    ]


@pytest.mark.parametrize("source", [Schema().string("name"), Form, Form(), {"properties": {"name": TEXT}}])
def test_build_takes_a_source_and_a_block(source):
    schema = Schema.build(source, lambda s: s.required("name"))
    assert schema.to_dict() == closed(["name"], name=TEXT)
    assert Schema.build(source).required_keys() == []


def test_nothing_builds_an_empty_schema():
    assert Schema.build().to_dict() == Schema.build(None).to_dict() == Schema.build({}).to_dict() == closed()


def test_from_dict_keeps_every_keyword():
    source = closed(["a"], a={"$ref": "#/$defs/A", "x-order": 1}) | {
        "$defs": {"A": TEXT},
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "description": "All of it",
        "minProperties": 1,
        "additionalProperties": TEXT,
    }
    assert Schema.from_dict(source).to_dict() == source


def test_from_dict_reads_loose_spellings():
    source = {"properties": {"a": TEXT}, "required": "a", "additional_properties": True}
    assert Schema.from_dict(source).to_dict() == closed(["a"], a=TEXT) | {"additionalProperties": True}


@pytest.mark.parametrize(
    ("payload", "missing"),
    [
        ({"user_id": None, "author": {}}, []),
        ({"userId": 1, "Author": 1}, []),
        ({"userId": 1, 2: 3}, ["author"]),
        *[(no_mapping, ["user_id", "author"]) for no_mapping in (None, "user_id", ["user_id", "author"], 7)],
    ],
)
def test_missing_keys_is_shallow_and_takes_camel_case(payload, missing):
    schema = Schema().string("user_id").object("author", Schema().string("name", required=True))
    assert schema.required("user_id", "author").missing_keys(payload) == missing


def test_one_declared_key_does_not_stand_in_for_another():
    assert Schema().string("user_id", required=True).string("userId").missing_keys({"userId": ""}) == [
        "user_id"
    ]


def empty(value):
    """Clear every dict and list in ``value``, as a careless caller might."""
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value):
            empty(item)
        value.clear()


def test_nothing_given_is_changed_or_kept():
    source = closed(a={"type": ["string", "null"], "enum": ["x", None]})
    options, inner = ["x"], Schema().string("b")
    before = deepcopy(source)
    schema = Schema.build(source).property("c", source).string("d", enum=options).object("e", inner)
    document = schema.to_dict()
    payload = {"a": None, "c": {}, "e": {"b": "x"}}
    for provider in PROVIDERS:
        wire = schema.for_provider(provider)
        empty(wire.encode(payload))
        empty(wire.decode(payload))
    assert schema.validate(payload) == []
    assert (source, payload) == (before, {"a": None, "c": {}, "e": {"b": "x"}})
    empty([source, options])
    inner.string("later")
    assert schema.to_dict() == document


def test_nothing_returned_is_shared():
    schema = Schema().string("a", enum=["x"]).param("b", ["integer", "null"], enum=[1]).array("c", of=Node)

    def results():
        wires = [schema.for_provider(name, strict=strict) for name in PROVIDERS for strict in (True, False)]
        own = [schema.to_dict(), schema.keys(), schema.required_keys(), schema.missing_keys(None)]
        return [own, schema.to_response_format("r"), [[wire.schema, wire.notes] for wire in wires]]

    schema.required("a")
    before = deepcopy(results())
    empty(results())
    assert results() == before


def test_a_used_schema_and_its_problems_can_be_pickled():
    schema = Schema().string("a")
    problems = schema.validate({"a": 1})
    copied, [problem] = pickle.loads(pickle.dumps((schema, problems)))
    assert copied.validate({"a": 1}) == [problem] and problem.path == ("a",)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Schema.build(42), "from 42 .of type int"),
        (lambda: Schema.build('{"type": "object"}'), "of type str"),
        (lambda: Schema.build(Schema), r"to_json_schema\(\) failed"),
        (lambda: Schema.build(None, "block"), "must be a function"),
        (lambda: Schema.build({"city": "string"}), "'city' is no JSON Schema keyword"),
        (lambda: Schema.build({"city": TEXT}), "'city' is no JSON Schema keyword"),
        (lambda: Schema.build({"properties": {"city": "string"}}), "property 'city'"),
        (lambda: Schema.build({"properties": {1: TEXT}}), "key 1 is not a string"),
        (lambda: Schema.build({"required": {"a": True}}), "list of names"),
        (lambda: Schema.build({"anyOf": 3}).keys(), r"at \$.anyOf"),
        (lambda: Schema().param("a", "str"), "'str' is not a JSON type"),
        (lambda: Schema().string(1), "must be a string"),
        (lambda: Schema().string("a", enum={"x"}), "type set is not JSON"),
        (lambda: Schema().object("a", Form, required=["name"]), "True or False"),
        (lambda: Schema().object("a", True), "block of 'a'"),
        (lambda: Schema().property("a", None), "None is no schema for 'a'"),
    ],
)
def test_what_cannot_be_interpreted_is_named(misuse, message):
    with pytest.raises(SchemaError, match=message):
        misuse()


def test_a_schema_that_holds_itself_is_refused():
    source = {"properties": {}}
    source["properties"]["again"] = source
    with pytest.raises(SchemaError, match="more than 100 levels"):
        Schema.build(source)
