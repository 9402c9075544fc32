"""An undo is an ordinary action: gated, run once, recorded, and linked both ways."""

import asyncio
import json

import pytest
from pydantic import SecretStr

from handrail_action_kernel import ActionKernel, Decision, PhaseError, Policy, ToolError, tool
from support.ledger import allow, command

pytestmark = pytest.mark.anyio
BOOKS = {"sandbox": "read", "effects": ["external_call"]}


class Airline:
    def __init__(self):
        self.released, self.errors, self.verdict = [], [], Decision.allow()

        @tool(**BOOKS, undo=lambda inputs, output: ("release_seat", {"ticket": output["ticket"]}))
        async def book_seat(seat: str) -> dict:
            if seat == "lost":
                raise TimeoutError
            return {"ticket": f"T-{seat}"}

        @tool(**BOOKS)
        async def release_seat(ticket: str) -> None:
            if self.errors:
                raise self.errors.pop()
            self.released.append(ticket)

        self.tools = [book_seat, release_seat]

    def kernel(self, store=None):
        return ActionKernel(lambda a: self.verdict if a.undoes else allow(a), tools=self.tools, store=store)


async def book(kernel, seat="1A"):
    return await kernel.call("book_seat", {"seat": seat}, proposed_by="agent", user_id="ann", session_id="s")


async def test_of_several_undos_one_runs_and_is_linked_both_ways(store_url):
    airline = Airline()
    async with airline.kernel(store_url) as kernel, airline.kernel(store_url) as other:
        booked = await book(kernel)
        undos = await asyncio.gather(*(each.undo(booked.id, by="ops") for each in (kernel, other) * 2))
        undo = undos[0]
        assert (undos, airline.released) == ([undo] * 4, ["T-1A"])
        assert (undo.phase, undo.undoes, undo.proposed_by) == ("completed", booked.id, "ops")
        assert (undo.user_id, undo.session_id) == ("ann", "s")
        assert (await other.get(booked.id)).undone_by == undo.id
    assert booked.declaration.undoable and booked.contract.reversibility == "compensable"
    command("audit", "--verify", "--store", store_url)


async def test_an_undo_meets_the_gate_and_can_be_asked_for_again_after_a_no():
    airline = Airline()
    kernel, airline.verdict = airline.kernel(), Decision.ask()
    booked = await book(kernel)
    refused = await kernel.undo(booked.id, by="ops")
    assert refused == await kernel.undo(booked.id, by="ops")
    await kernel.deny(refused.id, approver_id="ada")
    asked = await kernel.undo(booked.id, by="ops")
    assert (asked.phase, airline.released) == ("pending_approval", [])
    await kernel.approve(asked.id, approver_id="ops")
    assert (await kernel.undo(booked.id, by="ops")).phase == "completed"
    assert (await kernel.get(booked.id)).undone_by == asked.id != refused.id


@pytest.mark.parametrize(
    ("error", "phases"),
    [
        (ToolError("Closed."), ["failed", "completed"]),
        (KeyError("seat"), ["failed", "failed"]),
        (TimeoutError(), ["unknown", "unknown"]),
    ],
    ids=repr,
)
async def test_an_undo_is_tried_again_only_after_a_sure_failure(error, phases):
    airline = Airline()
    kernel, airline.errors = airline.kernel(), [error]
    booked = await book(kernel)
    assert [(await kernel.undo(booked.id, by="ops")).phase for _ in range(2)] == phases


async def test_what_cannot_be_undone_says_why():
    kernel = Airline().kernel()
    lost = await book(kernel, "lost")
    with pytest.raises(PhaseError, match="Only one that is completed"):
        await kernel.undo(lost.id, by="ops")
    await kernel.settle(lost.id, happened=True, by="ops")
    with pytest.raises(PhaseError, match="result was not recorded"):
        await kernel.undo(lost.id, by="ops")
    undo = await kernel.undo((await book(kernel)).id, by="ops")
    with pytest.raises(PhaseError, match="does not say how"):
        await kernel.undo(undo.id, by="ops")


async def test_a_guarded_function_is_undone_by_another_and_its_secret_stays_hidden():
    kernel, revoked = ActionKernel(allow), []

    @kernel.guard(**BOOKS)
    def revoke(token: str) -> None:
        revoked.append(token)

    @kernel.guard(**BOOKS, undo=lambda inputs, output: ("revoke", inputs))
    def grant(token: SecretStr) -> None: ...

    grant("hunter2-secret")
    undo = kernel.undo_sync((await kernel.actions())[0].id, by="ops")
    assert revoked == ["hunter2-secret"] and "hunter2" not in json.dumps(undo.to_json())


async def test_an_undo_goes_on_though_its_tool_names_other_inputs_each_time():
    tickets, airline = iter([None, "first", "second", "third"]), Airline()

    @tool(**BOOKS, undo=lambda inputs, output: ("release_seat", {"ticket": next(tickets)}))
    async def book_seat(seat: str) -> None: ...

    airline.tools[0], airline.verdict = book_seat, Decision.ask()
    kernel = airline.kernel()
    booked = await book(kernel)
    assert (await kernel.undo(booked.id, by="ops")).phase == "rejected"
    await kernel.approve((await kernel.undo(booked.id, by="ops")).id, approver_id="ada")
    assert [(await kernel.undo(booked.id, by="ops")).phase for _ in range(2)] == ["completed"] * 2
    assert airline.released == ["first"]


async def test_an_undo_sees_the_memory_of_its_run():
    policy = Policy.from_yaml("""
    default: allow
    remember: {booked: {tools: book_seat, key: result.ticket}}
    rules: [{tools: release_seat, when: "!(inputs.ticket in memory.booked)", decision: deny}]
    """)
    kernel = ActionKernel(policy, tools=Airline().tools)
    booked = await kernel.call("book_seat", {"seat": "1A"}, proposed_by="agent", run_id="r")
    assert (await kernel.undo(booked.id, by="ops")).phase == "completed"


@pytest.mark.parametrize("inputs", [{"card": 4929123456781234}, {"card": "Card of hunter2-secret"}])
async def test_an_undo_hides_a_secret_that_is_a_number_or_part_of_a_text(inputs):
    @tool(**BOOKS)
    async def unlink(card: int | str) -> None: ...

    @tool(**BOOKS, data_sensitivity="secret", undo=lambda *_: (unlink, inputs))
    async def link(card: int, token: str) -> None: ...

    kernel = ActionKernel(allow)
    linked = await kernel.call(link, {"card": 4929123456781234, "token": "hunter2-secret"}, proposed_by="a")
    undo = await kernel.undo(linked.id, by="ops")
    assert (undo.phase, undo.shown_inputs) == ("completed", {"card": "[redacted]"})
