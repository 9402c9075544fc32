"""What goes out to each provider, and what comes back."""

import json
from functools import reduce

import pytest
from jsonschema import Draft202012Validator

from handrail_delegation_schema import Schema, SchemaError
from support.provider_rules import broken_rules
from support.round_trip import PROVIDERS, assert_round_trip, forms

TEXT = {"type": "string"}


@pytest.fixture(scope="module")
def real_schemas(shared):
    lines = (shared / "schemas/tool_schemas.jsonl").read_text(encoding="utf-8").splitlines()
    return [Schema.from_dict(json.loads(line)["schema"]) for line in lines]


def nested(levels):
    return reduce(lambda inner, _: Schema().object("a", inner), range(levels - 1), Schema().string("a"))


def wide(count, definition):
    return Schema.from_dict({"properties": {f"p{n}": definition for n in range(count)}})


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_real_schemas_keep_the_rules_and_optional_stays_optional(real_schemas, provider, exact):
    strict = 0
    for schema in real_schemas:
        wire = schema.for_provider(provider, exact=exact)
        assert broken_rules(provider, wire.schema, wire.strict) == [], schema
        assert wire.strict or wire.notes[0].startswith("Not strict: "), schema
        strict += wire.strict
        if not any("must be a plain object" in note for note in wire.notes):
            # What a model that fills in nothing sends can lack only what the schema requires.
            sent, forced = wire.encode({}), wire.schema.get("required", [])
            assert len([key for key in forced if key not in sent]) <= len(schema.required_keys()), schema
            assert wire.decode(sent) == {}, schema
            assert Draft202012Validator(wire.schema | {"required": [], "minProperties": 0}).is_valid(sent), (
                schema
            )
    assert strict / len(real_schemas) >= (0.95 if provider == "anthropic" else 0.97)


@pytest.mark.parametrize(
    ("provider", "definition", "rule"),
    [
        ("openai", {"oneOf": [TEXT]}, "keyword oneOf"),
        ("openai", TEXT, "an optional property"),
        ("openai", {"type": "object"}, "an open object"),
        ("anthropic", {"type": "integer", "minimum": 1}, "keyword minimum"),
        ("anthropic", {"type": "object", "properties": {"$page": TEXT}}, "key '$page'"),
        ("gemini", {"enum": [True]}, "an enum of neither strings nor numbers"),
        ("llamacpp", {"type": "string", "pattern": "x"}, "a pattern with no anchors"),
    ],
)
def test_the_checker_sees_a_broken_rule(provider, definition, rule):
    assert rule in broken_rules(provider, Schema().property("a", definition).to_dict(), strict=True)


def test_absent_and_null_stay_apart_for_openai():
    wire = Schema().string("name").param("note", ["string", "null"]).for_provider("openai")
    assert wire.decode({"name": None, "note": None}) == {}
    assert wire.decode({"name": "x", "note": {"null": None}}) == {"name": "x", "note": None}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_what_a_provider_cannot_enforce_is_described_and_checked_here(provider):
    schema = Schema().number("n", required=True, description="Pairs", multiple_of=2)
    wire = schema.for_provider(provider)
    assert wire.schema["properties"]["n"] == {"type": "number", "description": "Pairs (multipleOf: 2)"}
    assert wire.notes == ["$.n: multipleOf moved into the description."]
    assert schema.validate(wire.decode({"n": 3})) == ["$.n: must be a multiple of 2"]


def test_what_a_provider_can_enforce_is_kept():
    rules = {"type": "integer", "minimum": 1, "maximum": 5}
    for provider in ("openai", "gemini", "llamacpp"):
        assert Schema().property("n", rules).required("n").for_provider(provider).schema["properties"] == {
            "n": rules
        }


def test_an_infinite_bound_goes_out_as_json():
    schema = Schema().number("n", maximum=float("inf"))
    for provider in PROVIDERS:
        for strict in (True, False):
            assert "maximum" not in schema.for_provider(provider, strict=strict).schema["properties"]["n"]


def test_a_root_union_and_a_refused_key_are_sent_and_brought_back():
    schema = Schema.from_dict({"anyOf": [Schema().integer("$page", required=True).to_dict(), TEXT]})
    wire = schema.for_provider("anthropic")
    assert wire.strict and wire.encode({"$page": 2}) == {"value": {"_page": 2}}
    for value in ({"$page": 2}, "next"):
        assert_round_trip(forms(schema), value)


def test_a_value_that_fits_two_branches_with_unevaluated_keys_comes_back():
    branches = [{"properties": {name: {"const": 1}}, "required": [name]} for name in "abc"]
    schema = Schema.from_dict({"type": "object", "anyOf": branches, "unevaluatedProperties": False})
    assert_round_trip(forms(schema), {"a": 1, "b": 1})


def test_a_union_of_very_many_objects_comes_back():
    branches = [Schema().integer("kind", const=n, required=True).string("a").to_dict() for n in range(300)]
    wire = Schema.from_dict({"oneOf": branches}).for_provider("openai")
    assert wire.strict
    assert_round_trip([wire], {"kind": 299})


def test_the_inexact_form_has_no_room_for_keys_that_nobody_declared():
    schema = Schema().property("a", {"type": "object", "properties": {"b": TEXT}}).required("a")
    exact, small = (
        schema.for_provider("openai", exact=flag).schema["properties"]["a"] for flag in (True, False)
    )
    assert (exact["required"], small["required"]) == (["b", "other_properties"], ["b"])


@pytest.mark.parametrize(
    ("provider", "make", "most", "reason"),
    [
        ("openai", nested, 10, "11 levels of nesting"),
        ("openai", lambda count: wide(count, TEXT), 5000, "5,001 properties"),
        ("openai", lambda count: wide(count, {"enum": ["a"]}), 500, "1,002 enum values"),
        ("openai", lambda count: wide(1, {"enum": [*range(count)]}), 999, "1,001 enum values"),
        ("anthropic", lambda count: wide(count, TEXT), 24, "25 optional properties"),
        ("anthropic", lambda count: wide(count, {"type": ["array", "null"], "items": TEXT}), 16, "17 unions"),
    ],
)
def test_past_a_quota_a_schema_goes_out_loose_and_says_why(provider, make, most, reason):
    assert make(most).for_provider(provider).strict
    wire = make(most + 1).for_provider(provider)
    assert not wire.strict and reason in wire.notes[0]
    assert wire.schema == make(most + 1).to_dict()


def test_recursion_is_strict_wherever_the_provider_takes_it():
    schema = Schema().array("children", of={"$ref": "#"}, required=True)
    assert [name for name in PROVIDERS if not schema.for_provider(name).strict] == ["anthropic"]
    assert "recursive" in schema.for_provider("anthropic").notes[0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_references_that_double_at_each_level_stay_small(provider):
    pairs = {
        f"d{n}": {"type": "object", "properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "lr"}}
        for n in range(40)
    }
    schema = Schema.from_dict({"$ref": "#/$defs/d0", "$defs": pairs | {"d40": TEXT}})
    assert len(json.dumps(schema.for_provider(provider).schema)) < 500_000


@pytest.mark.parametrize("sent", [None, "text", [1], {"map": 3, "bag": "{not json"}, {"map": [{"key": 1}]}])
def test_a_wrong_answer_is_decoded_as_it_is_for_validate_to_judge(sent):
    schema = Schema().object("map", additional_properties=TEXT).object("bag")
    assert schema.for_provider("openai").decode(sent) == sent
    assert schema.validate(sent)


def test_an_unknown_provider_and_a_broken_schema_are_named():
    with pytest.raises(SchemaError, match=r"'mistral'.*openai, anthropic, gemini, llamacpp"):
        Schema().for_provider("mistral")
    with pytest.raises(SchemaError, match=r"\$.properties.a.type: 'dict' is not a JSON type"):
        Schema().property("a", {"type": "dict"}).for_provider("openai")
