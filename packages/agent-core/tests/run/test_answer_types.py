"""``returns=`` takes any type that pydantic validates."""

import dataclasses
import datetime
import json
import socket
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field

from handrail import Agent, ConfigurationError, Connector
from handrail.testing import ScriptedModel
from support.provider import says

pytestmark = pytest.mark.anyio


class Link(BaseModel):
    title: str


@dataclasses.dataclass
class Post:
    day: datetime.date


class Spot(TypedDict):
    lat: float


@pytest.mark.parametrize(
    ("returns", "wrong", "right", "expected"),
    [
        (list[Link], [{}], [{"title": "a"}], [Link(title="a")]),
        (list[Link], None, [], []),
        (Post, {"day": "soon"}, {"day": "2026-01-02"}, Post(datetime.date(2026, 1, 2))),
        (Spot, {}, {"lat": 1}, {"lat": 1.0}),
        (list[Spot], [{}], [{"lat": 1}], [{"lat": 1.0}]),
        (Link | None, "Nothing", None, None),
        (dict[int, set[str]], {"a": []}, {"1": ["x"]}, {1: {"x"}}),
        (Annotated[int, Field(lt=1)], 1, 0, 0),
        (Literal["yes", "no"], '"maybe"', '"no"', "no"),
        (bool, 7, False, False),
        (Any, "Not JSON", [1], [1]),
    ],
)
async def test_the_output_has_the_type_and_a_wrong_answer_goes_back(returns, wrong, right, expected):
    model = ScriptedModel([wrong, right])
    output = (await Agent.create(model=model, returns=returns).run("Go")).output
    assert (output, type(output), len(model.requests)) == (expected, type(expected), 2)


@pytest.mark.parametrize(
    ("returns", "sent", "expected"),
    [(list[Link], [{"title": "a"}], [Link(title="a")]), (Link | None, None, None), (int, 0, 0)],
)
async def test_a_provider_is_asked_for_an_object_around_any_other_value(provider, returns, sent, expected):
    provider.plays(says(json.dumps({"value": sent})))
    connector = Connector(vendor="openai-compatible", base_url=provider.url)
    result = await Agent.create(connector=connector, model="m", returns=returns).run("Go")
    assert result.output == expected
    assert provider.last["response_format"]["json_schema"]["schema"]["required"] == ["value"]


@pytest.mark.parametrize("returns", [socket.socket, "json", "a list", 5, [Link], Link(title="a")])
def test_what_is_no_type_of_json_is_refused_at_once(returns):
    with pytest.raises(ConfigurationError, match="returns="):
        Agent.create(model=ScriptedModel([]), returns=returns)
