"""A branch that no value fits is dropped, so the model is never invited to send one."""

import pytest

from handrail_delegation_schema import Schema
from support.round_trip import PROVIDERS, assert_round_trip, forms

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}


def choice(*branches):
    definitions = {"any": {"description": "Anything"}, "never": {"not": {}}}
    return Schema.from_dict(
        {"properties": {"a": {"anyOf": list(branches)}}, "required": ["a"], "$defs": definitions}
    )


@pytest.mark.parametrize(
    "branch",
    [
        False,
        {"not": {}},
        {"not": True, "description": "Never"},
        {"not": {"$ref": "#/$defs/any"}},
        {"not": {"anyOf": [TEXT, {}]}},
        {"not": {"allOf": [True, {"$ref": "#/$defs/any"}]}},
        {"$ref": "#/$defs/never"},
        {"allOf": [TEXT, {"not": {}}]},
        {"anyOf": [{"not": {}}]},
        TEXT | {"not": TEXT},
        TEXT | {"enum": []},
        TEXT | {"minLength": 3, "maxLength": 2},
        {"allOf": [TEXT, {"type": "integer"}]},
        {"allOf": [{"const": "a"}, {"const": "b"}]},
        {"const": "a", "enum": ["b"]},
        {"type": "number", "exclusiveMinimum": 2, "maximum": 2},
        {"type": "object", "properties": {"b": {"not": {}}}, "required": ["b"]},
        {"type": "object", "additionalProperties": False, "required": ["b"]},
        {"type": "array", "items": False, "minItems": 1},
        {"type": "array", "prefixItems": [TEXT, {"not": {}}], "minItems": 2},
        {"type": "array", "prefixItems": [TEXT], "items": False, "minItems": 2},
        {"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2},
        {"type": "integer", "minimum": 1.2, "maximum": 1.8},
    ],
)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_impossible_branch_leaves_no_trace(provider, branch):
    for exact in (True, False):
        wire = choice(branch, FLAG).for_provider(provider, exact=exact)
        assert wire.schema == choice(FLAG).for_provider(provider, exact=exact).schema


@pytest.mark.parametrize(
    ("branch", "value"),
    [
        ({"not": False}, "x"),
        ({"not": TEXT}, 1),
        ({"not": {"allOf": [TEXT, {}]}}, 1),
        ({"not": {"$ref": "#/$defs/never"}}, "x"),
        ({"type": "number", "not": {"type": "integer"}}, 1.5),
        (TEXT | {"not": TEXT | {"maxLength": 1}}, "xy"),
        ({"type": "number", "minimum": 2, "maximum": 2}, 2),
        ({"type": "number", "exclusiveMinimum": 1, "exclusiveMaximum": 2}, 1.5),
        ({"type": "integer", "exclusiveMinimum": 1, "maximum": 2.5}, 2),
        ({"type": "array", "prefixItems": [TEXT, False], "minItems": 1}, ["a"]),
        ({"type": "object", "properties": {"b": {"not": {}}}}, {}),
    ],
)
def test_a_branch_that_some_value_fits_is_kept(branch, value):
    assert_round_trip(forms(choice(branch, FLAG)), {"a": value})


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("source", [{"properties": {"a": False}}, {"additionalProperties": False}])
def test_a_required_property_that_takes_nothing_is_not_widened(provider, source):
    schema = Schema.from_dict(source | {"required": ["a"]})
    assert schema.for_provider(provider).schema["properties"] == {"a": {"type": "null"}}
