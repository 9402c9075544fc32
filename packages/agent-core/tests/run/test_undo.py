"""Undoing a run."""

import json
import re
import subprocess
import sys

import anyio
import pytest

from handrail import Agent, ConfigurationError, OutcomeUnknown, Policy, RunError, ToolContext, ToolError, tool
from handrail.testing import ScriptedModel, call
from support.folders import command, write

pytestmark = pytest.mark.anyio
acts = {"sandbox": "read", "effects": ["external_call"]}


class Airline:
    def __init__(self):
        self.released, self.trouble = [], {}

        @tool(**acts)
        async def release(ticket: str, ctx: ToolContext) -> str:
            if error := self.trouble.pop(ticket, None):
                raise error
            await ctx.storage.put(ticket, "released")
            self.released.append(ticket if ctx.deps is None else (ticket, ctx.deps))
            return "Released."

        @tool(**acts, undo=lambda inputs, output: output and (release, {"ticket": output["ticket"]}))
        def book(seat: str) -> dict | None:
            if seat == "lost":
                raise OutcomeUnknown("The line dropped.")
            return None if seat == "standing" else {"ticket": f"T{seat}"}

        @tool(**acts)
        def mail() -> str:
            return "Sent."

        @tool(sandbox="read", effects=[])
        def look() -> str:
            return "Free."

        self.tools = [book, mail, look]

    def agent(self, *script, rules="[]", tools=(), **options):
        policy = Policy.from_yaml(f"{{default: allow, rules: {rules}}}")
        model = ScriptedModel([*script, "Done."])
        return Agent.create(model=model, tools=[*self.tools, *tools], policy=policy, **options)


@pytest.fixture
def airline():
    return Airline()


def book(*seats):
    return [call("book", seat=seat) for seat in seats]


def states(result):
    return [step.state for step in result.steps]


async def test_a_run_is_undone_newest_first_through_sub_agents_and_only_once(airline):
    child = airline.agent(*book("2", "3"), name="child", description="Books.", deps=lambda run: run.agents)
    script = [*book("1"), call("child", task="Book"), call("look"), call("mail"), *book("standing", "4")]
    agent = airline.agent(*script, tools=[child.as_tool()])
    run = await agent.run("Book", user_id="u", session_id="s")

    for result in [await agent.undo(run.run_id, by="ops") for _ in range(2)]:
        assert result.status == "completed"
        assert states(result) == ["undone", "cannot", "cannot", "undone", "undone", "undone"]
        assert [step.action.tool for step in result.cannot_undo] == ["book", "mail"]
    below = ("agent", "child")
    assert airline.released == ["T4", ("T3", below), ("T2", below), "T1"]
    action, undo = result.steps[3].action, result.steps[3].undo
    assert (action.undone_by, undo.undoes) == (undo.id, action.id)
    assert (undo.proposed_by, undo.user_id, undo.session_id, undo.agents) == ("ops", "u", "s", below)
    trail = await agent.aget_audit_trail(run.run_id)
    assert sum(each.type == "action_completed" and each.details["tool"] == "release" for each in trail) == 4


async def test_two_callers_at_once_undo_each_call_once(airline):
    agent = airline.agent(*book("1", "2", "3"))
    run = await agent.run("Book")
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(lambda: agent.undo(run.run_id, by="ops"))
    assert airline.released == ["T3", "T2", "T1"]


async def test_a_sub_agents_own_policy_stops_the_undoing_until_a_person_approves(airline):
    asks = "[{tools: [release], decision: ask}]"
    child = airline.agent(*book("2"), name="child", description="Books.", rules=asks)
    agent = airline.agent(call("mail"), *book("1"), call("child", task="Book"), tools=[child.as_tool()])
    run = await agent.run("Book")

    first = await agent.undo(run.run_id, by="ops")
    assert (first.status, states(first), airline.released) == ("waiting", ["waiting", "to_do", "cannot"], [])
    await agent.deny(first.pending[0].id, approver_id="ada")
    second = await agent.undo(run.run_id, by="ops")
    assert second.pending[0].id != first.pending[0].id and airline.released == []
    await agent.approve(second.pending[0].id, approver_id="ada", inputs={"ticket": "T2b"})
    assert (await agent.undo(run.run_id, by="ops")).status == "completed"
    assert airline.released == ["T2b", "T1"]


async def test_it_stops_at_a_failure_and_goes_on_from_there(airline):
    agent = airline.agent(*book("1", "2", "3"))
    run = await agent.run("Book")
    airline.trouble["T2"] = ToolError("The desk is closed.")
    result = await agent.undo(run.run_id, by="ops")
    assert (result.status, states(result)) == ("failed", ["undone", "failed", "to_do"])
    assert "closed" in result.steps[1].reason
    assert (await agent.undo(run.run_id, by="ops")).status == "completed"
    assert airline.released == ["T3", "T2", "T1"]


async def test_the_order_is_that_of_the_effects_though_an_edit_was_proposed_later(airline):
    agent = airline.agent(
        book("1", "2"), rules="""[{when: "inputs.?seat.orValue('') == '1'", decision: ask}]"""
    )
    run = await agent.run("Book")
    await agent.approve(run.pending[0].id, approver_id="ada", inputs={"seat": "9"})
    await agent.continue_run(run.run_id)
    await agent.undo(run.run_id, by="ops")
    assert airline.released == ["T2", "T9"]


async def test_a_run_must_be_over_and_a_call_in_doubt_settled(airline):
    agent = airline.agent(*book("1", "lost"))
    run = await agent.run("Book")
    with pytest.raises(RunError, match="Cancel it first"):
        await agent.undo(run.run_id, by="ops")
    await agent.acancel(run.run_id)

    result = await agent.undo(run.run_id, by="ops")
    assert (states(result), result.pending[0].kind, airline.released) == (["waiting", "to_do"], "unknown", [])
    await agent.settle(result.pending[0].id, happened=False, by="ops")
    assert states(await agent.undo(run.run_id, by="ops")) == ["undone"]


async def test_only_the_runs_own_agent_and_user_undo_it_and_they_give_a_name(airline):
    agent = airline.agent(*book("1"))
    run = await agent.run("Book", user_id="u")
    for other in ({"name": "other"}, {"user_id": "v"}):
        with pytest.raises(RunError, match="belongs to"):
            await airline.agent(store=agent.store, **other).undo(run.run_id, by="ops")
    with pytest.raises(ConfigurationError):
        await agent.undo(run.run_id, by="")
    with pytest.raises(RunError, match="no run"):
        await agent.undo("run_0", by="ops")
    without = await Agent.create(model=ScriptedModel([]), store=agent.store).undo(run.run_id, by="ops")
    assert "no longer has book" in without.cannot_undo[0].reason and airline.released == []


TOOLS = """
import os
from handrail import tool

@tool(sandbox="read", effects=["external_call"])
def release(seat: str) -> str:
    with open("released", "a") as log:
        log.write(seat)
    if seat == "2":
        os._exit(9)
    return "Released."

@tool(sandbox="read", effects=["external_call"], undo=lambda inputs, output: ("release", inputs))
def book(seat: str) -> str:
    return "Booked."
"""


async def test_the_command_survives_a_crash_and_repeats_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDRAIL_STORE", str(tmp_path / "store.db"))
    for name, text in {"AGENT.md": "Book.", "tools.py": TOOLS, "policy.yaml": "default: allow"}.items():
        (tmp_path / name).write_text(text)
    async with Agent.load(".", model=ScriptedModel([*book("0", "1", "2", "3"), "Done."])) as agent:
        run = await agent.run("Book")

        def undo(id, *flags, status):
            command = [sys.executable, "-c", "from handrail._cli import main; raise SystemExit(main())"]
            words = ["undo", id, "--agent", ".", "--json", *flags]
            done = subprocess.run([*command, *words], capture_output=True, text=True)
            assert done.returncode == status, done.stderr
            return json.loads(done.stdout or "null")

        plan = undo(run.run_id, "--dry-run", status=0)
        assert not (tmp_path / "released").exists()
        undo(plan["steps"][-1]["action"]["id"], status=0)
        undo(run.run_id, status=9)
        [in_doubt] = undo(run.run_id, status=3)["pending"]
        await agent.settle(in_doubt["id"], happened=True, by="ops")
        assert states(await agent.undo(run.run_id, by="ops")) == ["undone"] * 4
    assert (tmp_path / "released").read_text() == "0321"


def test_at_a_terminal_the_person_is_asked_until_they_say_no(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    policy = "{default: allow, rules: [{tools: [release], decision: ask}]}"
    skill = {
        "skills/seats/SKILL.md": "---\nname: seats\ndescription: Seats.\n---\n",
        "skills/seats/tools.py": TOOLS,
    }
    write(".", {"AGENT.md": "---\nskills: on-demand\n---\nBook.", "policy.yaml": policy, **skill})
    script = [call("load_skill", name="seats"), "Ready.", *book("0", "1", "3"), "Done."]
    agent = Agent.load(".", model=ScriptedModel(script), store="store.db")
    agent.run_sync("Get ready", session_id="s")
    run = agent.run_sync("Book", session_id="s")
    agent.destroy()

    answers = iter(["y", "n"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    printed = command(capsys)("undo", run.run_id, "--agent", ".", "--store", "store.db", status=4)
    assert re.findall(r"(?m)^(undone|failed|to undo) ", printed) == ["undone", "failed", "to undo"]
    assert (tmp_path / "released").read_text() == "3"
