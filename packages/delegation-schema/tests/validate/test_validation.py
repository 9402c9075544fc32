"""What ``validate`` finds, and how it words it for a model."""

import subprocess
import sys
from functools import reduce
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from jsonschema_rs import Draft202012Validator

from handrail_delegation_schema import Schema, SchemaError
from support.round_trip import forms

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def problems(definition, value):
    return Schema().property("a", definition).validate({"a": value})


def pet(kind, **properties):
    return {"properties": {"kind": {"const": kind}, **properties}, "required": ["kind", *properties]}


PETS = {"oneOf": [pet("cat", lives=WHOLE), pet("dog", trick=TEXT)]}


def test_every_problem_is_listed_with_its_path_and_its_fix():
    schema = Schema().string("text", required=True).integer("max_points").array("a b", of="string")
    found = schema.validate({"maxPoints": 3, "a b": ["x", 1], "zzz": 0})
    assert sorted(found) == [
        '$.maxPoints: is not an allowed key. Did you mean "max_points"?',
        '$.text: is required but missing. Add it, as {"type": "string"}',
        '$.zzz: is not an allowed key. Remove it. The keys are ["text", "max_points", "a b"]',
        '$["a b"][1]: must be a string, not an integer',
    ]
    assert (max(found).path, max(found).message) == (("a b", 1), "must be a string, not an integer")


@pytest.mark.parametrize(
    ("definition", "value", "problem"),
    [
        (WHOLE, True, "$.a: must be an integer, not a boolean"),
        ({"type": "number"}, float("nan"), "$.a: must be a finite number; JSON has no NaN or Infinity"),
        ({"enum": ["x", None]}, "y", '$.a: must be one of ["x", null]'),
        ({"maxLength": 2}, "abc", "$.a: must have at most 2 characters, and has 3"),
        ({"pattern": "^x"}, "y", '$.a: must match the pattern "^x"'),
        ({"multipleOf": 0.01}, 0.005, "$.a: must be a multiple of 0.01"),
        ({"uniqueItems": True}, [1, True, [1], [1.0]], "$.a[3]: repeats item 2, and items must be unique"),
        ({"dependencies": {"b": ["c"]}}, {"b": 1}, '$.a.c: is required when "b" is given. Add it'),
        (False, 1, "$.a: is not allowed. Remove it"),
        ({"anyOf": [TEXT, {"type": "null"}]}, 1, "$.a: must be a string or null, not an integer"),
        (PETS, {"kind": "dog", "trick": 1}, "$.a.trick: must be a string, not an integer"),
        (PETS, {"kind": "cow"}, '$.a.kind: must be one of ["cat", "dog"]'),
        ({"minimum": 1, "exclusiveMinimum": True}, 1, "$.a: must be greater than 1"),
        ({"items": [TEXT], "additionalItems": False}, ["x", 1], "$.a[1]: is not allowed. Remove it"),
        (
            {"items": [TEXT, {"$ref": "#/properties/a/items/0"}]},
            ["", 1],
            "$.a[1]: must be a string, not an integer",
        ),
    ],
)
def test_a_problem_says_what_would_mend_it(definition, value, problem):
    assert problems(definition, value) == [problem]


@pytest.mark.parametrize(
    ("definition", "value"),
    [
        ({"multipleOf": 0.01}, 19.99),
        (WHOLE, 2.0),
        (TEXT | {"nullable": True}, None),
        (TEXT | {"required": True}, "x"),
        (TEXT | {"format": "date"}, "a format only advises"),
    ],
)
def test_what_real_schemas_allow_is_valid(definition, value):
    assert problems(definition, value) == []


def test_a_property_named_like_a_keyword_is_a_property():
    schema = Schema().boolean("required", required=True).integer("type").array("properties").string("$ref")
    assert schema.validate({"required": False, "type": 1, "properties": [], "$ref": ""}) == []
    assert {problem.path for problem in schema.validate({"type": ""})} == {("required",), ("type",)}


def test_a_problem_never_quotes_the_value():
    rules = [WHOLE, {"enum": [1]}, {"pattern": "^x"}, {"not": TEXT}, {"oneOf": [TEXT, {}]}, {"maxLength": 1}]
    found = problems({"allOf": rules}, "hunter2")
    assert len(found) == len(rules) and "hunter2" not in "".join(found)


def test_validation_follows_later_builders():
    schema = Schema().string("a")
    assert schema.validate({}) == []
    assert [problem.path for problem in schema.required("a").validate({})] == [("a",)]


def test_a_remote_reference_is_never_fetched(tmp_path):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    (tmp_path / "any.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for address in (f"http://127.0.0.1:{server.server_port}/s", (tmp_path / "any.json").as_uri()):
                schema = Schema().property("a", {"$ref": address})
                [problem] = schema.validate({"a": 1})
                assert address in problem and "never fetched" in problem
                assert all(address in wire.notes[-1] for wire in forms(schema))
        finally:
            server.shutdown()
    assert requests == []


def test_nesting_is_checked_up_to_the_limit_and_refused_past_it():
    branch = {"type": "array", "items": {"$ref": "#"}}
    schema = Schema.from_dict({"anyOf": [branch | {"minItems": 2}, branch, TEXT]})

    def nested(levels, leaf):
        return reduce(lambda inner, _: [inner], range(levels), leaf)

    assert schema.validate(nested(100, "x")) == []
    assert schema.validate(nested(100, 1))
    for levels in (101, 100_000):
        assert "more than 100 levels" in schema.validate(nested(levels, "x"))[0]


@pytest.mark.parametrize(
    ("pattern", "fits", "misses"),
    [
        (r"^\p{L}+$", "éa", "a1"),
        (r"^(?<digit>\d)\k<digit>$", "11", "٣٣"),
        (r"^\u{1F600}[^]$", "😀\n", "😀"),
        (r"^[\w-.]+@[+-\d]$", "a-b.c@-", "a,b@1"),
        (r"^{\w{,2}}\Z", "{ab}", "{abc}"),
        (r"^a$", "a", "a\n"),
        (r"^(?!x)(\w+\s?)*$", "some words", "a" * 5000 + "!"),
        (r"^(\w+\s?)*$", "some words", "a" * 100_000 + "!"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_patterns_are_ecmascript_for_values_and_keys_and_never_stall(pattern, fits, misses):
    keyed = {"patternProperties": {pattern: WHOLE}}
    assert problems({"pattern": pattern}, fits) == []
    assert "must match the pattern" in problems({"pattern": pattern}, misses)[0]
    for closed in (
        keyed | {"additionalProperties": False},
        {"allOf": [keyed], "unevaluatedProperties": False},
    ):
        assert [problem.path for problem in problems(closed, {fits: 1, misses: 1})] == [("a", misses)]
        assert "must be an integer" in problems(closed, {fits: ""})[0]


NEXT = {"properties": {"next": {"$ref": "#"}, "size": WHOLE}}


@pytest.mark.parametrize(
    "rules",
    [
        {"anyOf": [NEXT | {"required": ["other"]}, NEXT]},
        {"oneOf": [NEXT | {"required": ["other"]}, NEXT]},
        {"allOf": [NEXT, NEXT]},
        {"if": NEXT, "then": NEXT, "else": NEXT},
        {"anyOf": [NEXT], "unevaluatedProperties": False},
        {"not": {"not": NEXT}, "allOf": [NEXT]},
    ],
)
def test_a_schema_that_reaches_a_value_by_two_ways_checks_it_once(rules):
    def chain(size):
        return reduce(lambda inner, _: {"next": inner}, range(60), {"size": size})

    assert Schema.from_dict(rules).validate(chain(1)) == []
    assert ("next",) * 60 + ("size",) in [each.path for each in Schema.from_dict(rules).validate(chain(""))]


@pytest.mark.parametrize(
    "rules",
    [
        {"anyOf": [{"properties": {"a": WHOLE}}, {"properties": {"b": WHOLE}}]},
        {"if": {"properties": {"a": WHOLE}}, "then": {"properties": {"b": {}}}, "else": {"items": TEXT}},
        {"properties": {"a": {}}, "dependentSchemas": {"a": {"properties": {"b": {}}}}},
        {"$ref": "#/$defs/a", "$defs": {"a": {"additionalProperties": WHOLE, "prefixItems": [WHOLE]}}},
        {"allOf": [{"unevaluatedProperties": TEXT, "unevaluatedItems": TEXT}]},
        {"prefixItems": [WHOLE], "contains": TEXT},
    ],
)
@pytest.mark.parametrize("rest", [False, TEXT])
def test_unevaluated_keys_and_items_get_the_standard_verdict(rules, rest):
    document = rules | {"unevaluatedProperties": rest, "unevaluatedItems": rest}
    objects = [{}, {"a": 1}, {"b": 1}, {"a": "", "b": 1}, {"a": 1, "b": 1}, {"a": 1, "c": ""}]
    for value in (*objects, [], [1], [""], [1, ""], [1, "", 2]):
        valid = Draft202012Validator(document).is_valid(value)
        assert (Schema.from_dict(document).validate(value) == []) == valid, value


def test_what_cannot_be_checked_is_not_valid():
    assert "no ECMAScript regular expression" in problems({"pattern": "(a"}, "a")[0]
    assert "too many steps" in problems({"not": {"pattern": r"^(a|aa)+\1(?<!b)$"}}, "a" * 80 + "!")[0]
    assert "surrogate" in problems({"pattern": "a"}, "a\ud800")[0]
    assert "refers only to itself" in Schema.from_dict({"$ref": "#"}).validate({})[0]
    assert "type bytes is not JSON" in problems({}, b"")[0]


@pytest.mark.parametrize("definition", [{"type": "int"}, {"maximum": "3"}, {"multipleOf": 0}])
def test_a_fault_of_the_schema_is_not_blamed_on_the_payload(definition):
    with pytest.raises(SchemaError, match=rf"at \$.properties.a.{next(iter(definition))}"):
        problems(definition, 1)


def test_only_validation_imports_jsonschema():
    code = (
        "import sys; from handrail_delegation_schema import Schema;"
        "s = Schema().string('a'); s.for_provider('openai'); print('jsonschema' in sys.modules);"
        "s.validate({}); print('jsonschema' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
