"""Inputs against JSON Schemas. The sizes here would take years or hours if checking were not linear."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail_action_kernel import ActionKernel, InputError, Tool
from handrail_action_kernel.internal import redact
from support.ledger import allow


def declared(schema, **definitions):
    inputs = {"type": "object", "properties": {"x": schema}, "$defs": definitions}
    return Tool(name="t", inputs=inputs, execute=lambda inputs, ctx: inputs, sandbox="read", effects=[])


def problem(tool, value):
    try:
        ActionKernel(None).propose(tool=tool, inputs={"x": value}, proposed_by="a")
    except InputError as error:
        return str(error)


def nested(depth, leaf):
    return {"op": "not", "args": [nested(depth - 1, leaf)]} if depth else leaf


FILTER = {"$ref": "#/$defs/F"}


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_a_recursive_union_is_checked_at_any_depth(union):
    branches = [
        {"type": "object", "properties": {"args": {"items": FILTER}, "op": {"const": op}}}
        for op in ("and", "or", "not")
    ]
    tool = declared(FILTER, F={union: [*branches, {"type": "string"}]})
    assert problem(tool, nested(45, "leaf")) is None
    assert union in problem(tool, nested(45, 7))


def test_a_problem_deep_in_a_recursive_schema_is_named_once():
    node = {"type": "object", "properties": {"args": {"items": FILTER}}}
    tool = declared(FILTER, F={"allOf": [{"$ref": "#/$defs/N"}, node]}, N=node)
    assert problem(tool, nested(45, {})) is None
    assert 'args.0: the value is not of type "object"' in problem(tool, nested(45, 7))


def test_many_unique_items_are_checked():
    tool, items = declared({"uniqueItems": True}), [{"n": n} for n in range(50_000)]
    assert problem(tool, items) is None and "unique" in problem(tool, [*items, {"n": 7}])


@pytest.mark.parametrize(
    ("pattern", "fits", "misses"),
    [
        (r"^(\w+\s?)*$", "two words", "a" * 5000 + "!"),
        (r"^(?=.*\d)(\w+\s?)*$", "a1", "a" * 100 + "1!"),
        (r"^[\p{L}\p{N} ]+$", "Caf\u00e9 2", "Caf\u00e9!"),
        (r"^(?<year>\d{4})-\k<year>$", "2026-2026", "2026-2027"),
        (r"^[\w-.]+\Z", "a-b.c", "a b"),
        (r"^{[a-z]{,3}}$", "{abc}", "{abcd}"),
        (r"^a$", "a", "a\n"),
        (r"^.+$", "\ud800", ""),
    ],
    ids=lambda text: ascii(text)[:20],
)
def test_patterns_are_ecmascripts(pattern, fits, misses):
    tool = declared({"type": "string", "pattern": pattern})
    assert problem(tool, fits) is None and "x: " in problem(tool, misses)


def test_a_pattern_for_names_finds_a_secret():
    tool = declared({"patternProperties": {r"^\p{Lu}+$": {"writeOnly": True}}})
    action = ActionKernel(None).propose(tool=tool, inputs={"x": {"KEY": "s3", "id": "a"}}, proposed_by="a")
    assert action.shown_inputs == {"x": {"KEY": "[redacted]", "id": "a"}}


@pytest.mark.parametrize("reference", ["#/$defs/Gone", "other.json"])
def test_a_reference_to_nowhere_costs_only_the_values_that_reach_it(reference):
    tool = declared({"properties": {"rare": {"$ref": reference}}})
    assert problem(tool, {}) is None and "which it does not hold" in problem(tool, {"rare": 1})


def test_a_refusal_lists_every_choice():
    assert '["a", "b", "c", "d", "e"]' in problem(declared({"enum": list("abcde")}), "z")


def test_thousands_of_secrets_stay_out_of_the_ledger():
    tool = declared({"items": {"type": "string", "writeOnly": True}})
    secrets = [f"token-{n:06}" for n in range(20_000)]
    action = ActionKernel(allow, store=":memory:").call_sync(tool, {"x": secrets}, proposed_by="a")
    assert action.observation.payload == {"x": secrets} and "token-" not in json.dumps(action.to_json())


@given(st.lists(st.text("ab1 /", min_size=6, max_size=9), min_size=1, max_size=4), st.text("ab1 /"))
def test_no_secret_is_left_among_few_or_many(secrets, filler):
    for others in ([], [f"other{n}" for n in range(60)]):
        shown = redact(filler.join(secrets), [*secrets, *others])
        assert not any(secret in shown for secret in secrets)


def test_every_real_schema_that_is_valid_is_read(shared):
    from jsonschema import Draft202012Validator, validators

    for line in (shared / "schemas/tool_schemas.jsonl").read_text("utf-8").splitlines():
        schema = json.loads(line)["schema"]
        draft = validators.validator_for(schema, Draft202012Validator)
        if draft(draft.META_SCHEMA).is_valid(schema):
            tool = Tool(name="t", inputs=schema, undeclared=True)
            assert "Error" not in (problem(tool, 1) or ""), line[:100]
