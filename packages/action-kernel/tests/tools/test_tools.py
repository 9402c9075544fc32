"""Declaring tools."""

import functools
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from handrail_action_kernel import (
    ActionKernel,
    DeclarationError,
    Tool,
    ToolContext,
    ToolRegistry,
    register_schema,
    tool,
)
from support.ledger import allow, ask, make_pay

pytestmark = pytest.mark.anyio


class Speed(Enum):
    SLOW = "slow"


@dataclass
class Place:
    town: str


class Parcel(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    sent_on: date = Field(alias="sentOn")
    weights: dict[int, Decimal]
    tags: set[str]


def test_terms_that_are_left_out_follow_from_the_effects():
    def terms(tool):
        return tool.reversibility, tool.required_trust_level, tool.idempotent

    assert terms(make_pay([], effects=[])) == ("reversible", 0, True)
    assert terms(make_pay([])) == ("irreversible", 3, False)
    assert terms(make_pay([], reversibility="compensable", required_trust_level=2)) == (
        "compensable",
        2,
        False,
    )
    [plain] = ToolRegistry([lambda: None])
    assert plain.undeclared and plain.effects and terms(plain) == ("irreversible", 3, False)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"sandbox": None}, "sandbox= is missing"),
        ({"effects": None}, "effects= is missing"),
        ({"sandbox": "none"}, "controlled-shell"),
        ({"effects": "publication"}, "is a list"),
        ({"effects": ["write"]}, "world_state_change"),
        ({"permissions": ["network"]}, "network.egress"),
        ({"reversibility": "maybe"}, "compensable"),
        ({"required_trust_level": 6}, "0 .* to 5"),
        ({"required_trust_level": True}, "0 .* to 5"),
        ({"timeout": -1}, "above 0"),
        ({"idempotent": "no"}, "True or False"),
        ({"preconditions": [{"id": "x"}]}, "check_id"),
        ({"inputs": {"type": "thing"}}, "broken"),
        ({"name": "a\nb"}, "printable"),
    ],
)
def test_a_wrong_declaration_is_refused_with_the_choices(wrong, named):
    with pytest.raises(DeclarationError, match=named):
        make_pay([], **wrong)


def test_what_cannot_be_a_tool_is_refused():
    def streams():
        yield

    def takes_a_kernel(kernel: ActionKernel): ...

    for function, named in ((streams, "yields"), (lambda *all: 0, r"\*all"), (takes_a_kernel, "deps=")):
        with pytest.raises(DeclarationError, match=named):
            tool(sandbox="read", effects=[])(function)
    with pytest.raises(DeclarationError, match="sandbox= and effects="):
        tool(streams)


def test_a_name_is_given_once():
    with pytest.raises(DeclarationError, match="already registered"):
        ToolRegistry([make_pay([]), make_pay([])])
    register_schema("test.place@1", Place)
    with pytest.raises(DeclarationError, match="another schema"):
        register_schema("test.place@1", Parcel)


def test_a_schema_comes_from_the_annotations():
    @tool(sandbox="read", effects=[])
    def find(json: Annotated[str, Field(description="A query.")], ctx: ToolContext, _n: Literal[1, 2] = 1):
        """Find things."""

    assert (find.name, find.description, find.input_schema["required"]) == ("find", "Find things.", ["json"])
    assert find.input_schema["properties"] == {
        "json": {"type": "string", "description": "A query."},
        "_n": {"type": "integer", "enum": [1, 2], "default": 1},
    }


async def test_typed_inputs_come_back_from_the_store_as_the_gate_saw_them(store_url):
    got = []

    def ship(parcel: Parcel, to: Place, speed: Speed, label: bytes):
        got.append((parcel, to, speed, label))

    parcel = {"sentOn": date(2026, 4, 12), "weights": {1: "0.10"}, "tags": {"b", "a"}}
    inputs = {"parcel": parcel, "to": Place("Oslo"), "speed": "slow", "label": b"x"}
    async with ActionKernel(ask, tools=[ship], store=store_url) as kernel:
        action = await kernel.call("ship", inputs, proposed_by="a", key="k")
        await kernel.approve(action.id, approver_id="ops")
    async with ActionKernel(ask, tools=[ship], store=store_url) as later:
        await later.call("ship", inputs, proposed_by="a", key="k")
    assert got == [(Parcel(id=action.inputs["parcel"]["id"], **parcel), Place("Oslo"), Speed.SLOW, b"x")]


async def test_methods_partials_and_whole_models_are_tools():
    class Shop:
        async def __call__(self, town: str):
            return town

        def near(self, town: str, km: int):
            return f"{km} km from {town}"

    whole = Tool(name="whole", function=lambda place: place.town, inputs=Place, sandbox="read", effects=[])
    kernel = ActionKernel(allow, tools=[Shop(), functools.partial(Shop().near, km=2), whole])
    done = [await kernel.call(name, {"town": "Oslo"}, proposed_by="a") for name in ("Shop", "near", "whole")]
    assert [action.observation.payload for action in done] == ["Oslo", "2 km from Oslo", "Oslo"]
    assert (await kernel.call("near", {"town": "Oslo", "km": 9}, proposed_by="a")).phase == "rejected"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"proposed_by": ""}, "proposed_by"),
        ({"key": ""}, "key is empty"),
        ({"user_id": 42}, r"str\(user_id\)"),
        ({"agents": "boss"}, "list of names"),
        ({"contract": {"level": 1}}, "required_level"),
        ({"contract": {"scope": {"level": "world"}}}, "organization"),
    ],
)
def test_a_wrong_proposal_is_refused_with_the_fix(options, named):
    with pytest.raises(DeclarationError, match=named):
        ActionKernel(allow).propose(
            tool=make_pay([]), inputs={"amount": 1}, **{"proposed_by": "a", **options}
        )


def test_a_guarded_function_that_returns_an_iterator_keeps_its_items():
    assert list(ActionKernel(allow).guard(lambda: map(str.upper, "ab"))()) == ["A", "B"]


class AllOf(BaseModel):
    op: Literal["and", "all"]
    args: list["AllOf | AnyOf | NoneOf | str"]


class AnyOf(BaseModel):
    op: Literal["or"] = "or"
    args: list["AllOf | AnyOf | NoneOf | str"]


class NoneOf(BaseModel):
    op: Literal["not"]
    args: list["AllOf | AnyOf | NoneOf | str"]


@pytest.mark.parametrize(
    ("leaf", "op", "told"),
    [
        ({"op": "all", "args": []}, "not", "AllOf"),
        ({"args": ["x"]}, "not", "AnyOf"),
        ("x", "not", "str"),
        ({"op": "or", "args": 5}, "not", "valid array"),
        ("x", "xor", "op should be one of all, and, not, or"),
    ],
)
def test_a_deep_tree_of_a_plain_union_is_checked_at_once(leaf, op, told):
    @tool(sandbox="read", effects=[])
    def search(where: AllOf | AnyOf | NoneOf) -> str:
        for _ in range(40):
            (where,) = where.args
        return type(where).__name__

    for _ in range(40):
        leaf = {"op": op, "args": [leaf]}
    action = ActionKernel(allow).call_sync(search, {"where": leaf}, proposed_by="a")
    assert told in (action.reason or action.observation.payload)
