"""camelCase on the wire, and the schema's own names after it."""

import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from handrail_delegation_schema import Schema, SchemaError
from support.provider_rules import broken_rules


class Part(BaseModel):
    part_name: str
    sub_parts: list["Part"]


def test_the_format_has_a_name_a_schema_and_strictness():
    schema = Schema().string("full_text", required=True).integer("max_points")
    assert schema.to_response_format("summary") == {
        "name": "summary",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {"fullText": {"type": "string"}, "maxPoints": {"type": ["integer", "null"]}},
            "required": ["fullText", "maxPoints"],
            "additionalProperties": False,
        },
    }
    loose = schema.to_response_format(name="summary", strict=False)
    assert (loose["strict"], loose["schema"]["required"]) == (False, ["fullText"])
    assert schema.parse_response('{"fullText": "x", "maxPoints": null}') == {"full_text": "x"}


@pytest.mark.parametrize("strict", [True, False])
def test_declared_names_change_at_every_depth_and_data_never(strict):
    schema = (
        Schema()
        .object("main_part", Part)
        .string("sort_by", enum=["created_at"])
        .object("by_name", additional_properties=Schema().integer("unit_price").to_dict())
    )
    priced = {"my_key": {"unitPrice": 1}, "myKey": {"unitPrice": 2}}
    reply = {
        "mainPart": {"partName": "a_b", "subParts": [{"partName": "cD", "subParts": []}]},
        "sortBy": "created_at",
        "byName": [{"key": key, "value": value} for key, value in priced.items()] if strict else priced,
    }
    Draft202012Validator(schema.to_response_format("r", strict)["schema"]).validate(reply)
    assert schema.parse_response(reply, strict) == {
        "main_part": {"part_name": "a_b", "sub_parts": [{"part_name": "cD", "sub_parts": []}]},
        "sort_by": "created_at",
        "by_name": {"my_key": {"unit_price": 1}, "myKey": {"unit_price": 2}},
    }


@pytest.mark.parametrize(
    "names", [["user_id", "userId"], ["userId", "user_id"], ["a_b", "a__b", "_a", "a_1", "a1"]]
)
def test_names_that_would_clash_all_survive(names):
    schema = Schema.from_dict({"properties": {name: {"const": name} for name in names}, "required": names})
    properties = schema.to_response_format("r")["schema"]["properties"]
    reply = {key: definition["enum"][0] for key, definition in properties.items()}
    assert schema.parse_response(reply) == {name: name for name in names}


def test_real_schemas_keep_openais_rules(shared):
    for line in (shared / "schemas/tool_schemas.jsonl").read_text(encoding="utf-8").splitlines():
        form = Schema.from_dict(json.loads(line)["schema"]).to_response_format("r")
        assert broken_rules("openai", form["schema"], form["strict"]) == [], line


@pytest.mark.parametrize("text", ['{"a": "cut', "I cannot help.", "NaN", b"\xff", "[" * 5000], ids=range(5))
def test_a_reply_that_is_not_json_is_refused(text):
    with pytest.raises(SchemaError, match="not JSON"):
        Schema().parse_response(text)


@pytest.mark.parametrize("name", ["", "two words", "x" * 65, None])
def test_a_name_that_openai_refuses_is_refused(name):
    with pytest.raises(SchemaError, match="cannot name a response format"):
        Schema().to_response_format(name)
