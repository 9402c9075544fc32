"""Tools as people declare them: on methods, with TypedDict, with text in Annotated."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NotRequired, Optional, TypedDict, Unpack

import pytest
from pydantic import Field

from handrail_action_kernel import ActionKernel, DeclarationError, Tool, ToolContext, tool
from support.ledger import allow

reads = tool(sandbox="read", effects=[])


def call(declared, **inputs):
    action = ActionKernel(allow, store=":memory:").call_sync(declared, inputs, proposed_by="a", deps="deps")
    return action.observation.payload if action.observation else action.reason


class Till:
    currency = "EUR"

    def __init__(self, rate):
        self.rate = rate

    @reads
    def price(self, count: int, ctx: ToolContext[str]) -> str:
        return f"{count * self.rate} with {ctx.deps}"

    @reads
    async def half(self: "Till", /, count: int) -> float:
        return count * self.rate / 2

    @reads
    @classmethod
    def money(cls) -> str:
        return cls.currency

    @reads
    @staticmethod
    def double(count: int) -> int:
        return count * 2


def test_a_tool_on_a_method_is_bound_to_its_own_object():
    cheap, dear = Till(2), Till(10)
    assert list(cheap.price.input_schema["properties"]) == ["count"]
    assert [call(cheap.price, count=3), call(dear.price, count=3)] == ["6 with deps", "30 with deps"]
    assert [call(dear.half, count=3), call(Till.money), call(cheap.double, count=3)] == [15, "EUR", 6]


def test_a_method_without_its_object_is_refused_with_the_fix():
    with pytest.raises(DeclarationError, match=r"is a method.*\(\)\.price"):
        ActionKernel(allow, tools=[Till.price])
    with pytest.raises(DeclarationError, match="is a method"):
        call(Till.price, count=1)


class Spot(TypedDict):
    """A place on the map."""

    lat: Annotated[float, "Degrees north"]
    name: NotRequired[str]


class Route(TypedDict, total=False):
    stops: list[Spot]
    back: Optional["Route"]


def test_a_typed_dict_is_an_input_wherever_it_stands():
    @reads
    def travel(start: Spot, routes: dict[str, Route] | None = None) -> Spot:
        return routes["a"]["back"]["stops"][0] if routes else start

    spot = travel.input_schema["$defs"]["Spot"]
    assert (spot["required"], spot["description"]) == (["lat"], "A place on the map.")
    assert spot["properties"]["lat"]["description"] == "Degrees north"
    assert call(travel, start={"lat": 1}, routes={"a": {"back": {"stops": [{"lat": 2}]}}}) == {"lat": 2}
    assert "start.lat: Field required" in call(travel, start={})
    whole = Tool(name="whole", inputs=Spot, execute=lambda inputs, ctx: inputs, sandbox="read", effects=[])
    assert call(whole, lat=3) == {"lat": 3}


def test_an_unpacked_typed_dict_names_the_fix():
    def locate(**spot: Unpack[Spot]) -> float:
        return spot["lat"]

    with pytest.raises(DeclarationError, match="Give that TypedDict as inputs="):
        reads(locate)
    assert call(tool(sandbox="read", effects=[], inputs=Spot)(locate), lat=3) == 3


def test_a_typed_dict_inside_a_class_works_or_names_the_fix():
    @dataclass
    class Trip:
        start: Spot

    def go(trip: Trip) -> float:
        return trip.start["lat"]

    try:
        assert call(reads(go), trip={"start": {"lat": 1}}) == 1
    except DeclarationError as error:
        assert "typing_extensions" in str(error)


def test_text_in_annotated_describes_the_input():
    @reads
    def find(
        town: Annotated[str, "Where to look"],
        most: Annotated[int, "How many", Field(gt=0)] = 1,
        near: Annotated[str, "Ignored", Field(description="A street")] = "",
        tags: Annotated[list[Annotated[str, "A tag"]] | None, "To filter by"] = None,
    ): ...

    described = {name: each["description"] for name, each in find.input_schema["properties"].items()}
    assert described == {
        "town": "Where to look",
        "most": "How many",
        "near": "A street",
        "tags": "To filter by",
    }
    assert "greater than 0" in call(find, town="Oslo", most=0)


def test_a_parameters_pattern_may_look_ahead():
    @reads
    def rename(name: Annotated[str, Field(pattern=r"^(?!admin)\w+$")]) -> str:
        return name

    assert call(rename, name="ada") == "ada" and "pattern" in call(rename, name="admin")


def test_an_iterable_still_has_its_items_after_the_gate_has_read_them():
    @reads
    def total(amounts: Iterable[int]) -> int:
        return sum(amounts)

    assert call(total, amounts=[1, 2]) == 3
