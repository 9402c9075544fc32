"""``handrail rerun``."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from handrail import Agent, File
from handrail.testing import ScriptedModel, call
from handrail_action_kernel.internal import block_on
from support.folders import command, edit, write
from support.provider import calls, response, says

TOOLS = """
import os
from pydantic import Field, SecretStr
from handrail import Precondition, ToolContext, ToolError, tool

def touch(what):
    with open("touched", "a") as log:
        print(what, file=log)

def check(precondition):
    touch("check")
    return {"holds": precondition.parameters["order"] != 13, "reason": "Order 13 is closed."}

@tool(sandbox="read", effects=[])
def look(order: int, verbose: bool = False) -> dict:
    touch("look")
    if order == 0:
        raise ToolError("There is no order 0.")
    return {"id": order, "total": 10 * order}

@tool(sandbox="read", effects=["external_call"], precondition_checker=check,
      preconditions=lambda inputs: [Precondition("open", {"order": inputs["order"]})])
def refund(order: int) -> str:
    touch("refund")
    return f"Refunded {order}."

@tool(sandbox="read", effects=[])
async def which(ctx: ToolContext) -> int:
    return await ctx.ask("Which?", returns=int)

@tool(sandbox="read", effects=[])
def log_in(password: SecretStr) -> str:
    return "In."

@tool(sandbox="read", effects=["external_call"])
def book(seat: str, ticket: str = Field(default_factory=lambda: os.urandom(8).hex())) -> str:
    return ticket

@tool(sandbox="read", effects=["external_call"])
def wire(error: str) -> str:
    raise {"lost": TimeoutError, "halfway": KeyError}[error]
"""
POLICY = """
default: allow
remember: {seen: {tools: [look], key: result.id}}
budgets: [{id: refunds, tools: [refund], max: 9}]
rules:
  - {id: large, tools: [refund], when: inputs.order > 50, decision: ask, expires_in: 1h}
"""
REFUND = [call("look", order=7), call("refund", order=7), "Refunded."]


def reply_with(made):
    """A provider's reply with one call, or with a list of them."""
    made = made if isinstance(made, list) else [made]
    first, *others = (json.loads(calls(each.name, each.arguments)["body"]) for each in made)
    listed = first["choices"][0]["message"]["tool_calls"]
    for number, other in enumerate(others):
        listed.append(other["choices"][0]["message"]["tool_calls"][0] | {"id": f"other-{number}"})
    return response(first)


class Desk:
    def __init__(self, handrail, provider):
        self.handrail, self.provider = handrail, provider

    def record(self, script, *, message="Refund 7", then=None, **options):
        """Record a run. ``then`` decides what it waits for."""

        async def run():
            model = ScriptedModel(script)
            model.replays_sub_agents = True
            async with Agent.load("desk", model=model, store="store.db") as agent:
                result = await agent.run(message, **options)
                if then:
                    await then(agent, result)
                    await agent.continue_run(result.run_id)
                return result.run_id, model.requests

        return block_on(run())

    def rerun(self, script, *flags, status=0):
        """Rerun on a provider that plays the script, and see that no tool ran and nothing was written."""
        played = [says(each) if isinstance(each, str) else reply_with(each) for each in script]
        usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 0}}
        self.provider.plays(*(response(json.loads(each["body"]) | usage) for each in played))
        self.provider.sent.clear()
        Path("touched").unlink(missing_ok=True)
        before = self.dump()
        model = "--base-url", self.provider.url, "--model", "m"
        printed = self.handrail("rerun", "desk", "--store", "store.db", *model, *flags, status=status)
        assert not Path("touched").exists() and self.dump() == before
        return printed

    def differences(self, script, *flags):
        runs = [json.loads(line) for line in self.rerun(script, "--json", *flags).splitlines()]
        return [[tuple(each.values()) for each in run["differences"]] for run in runs]

    def results(self):
        return [each["content"] for each in self.provider.last["messages"] if each["role"] == "tool"]

    def dump(self):
        with closing(sqlite3.connect("store.db")) as store:
            return list(store.iterdump())


@pytest.fixture
def desk(capsys, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("desk", {"AGENT.md": "Refund orders.", "tools.py": TOOLS, "policy.yaml": POLICY})
    return Desk(command(capsys), provider)


def test_the_present_prompt_gets_the_recorded_results_and_the_cost_is_compared(desk):
    script = [call("look", order=0), call("refund", order=13), call("look", order="x"), *REFUND]
    _, requests = desk.record(script, files=[File.from_bytes(b"A receipt")])
    edit("desk/AGENT.md", "Refund orders.", "Be brief.")
    script[3] = call("look", verbose=False, order=7)
    printed = desk.rerun(script, "--check")
    assert printed.startswith("Runs that differ: 0 of 1.\n") and printed.endswith("now 6,000 tokens.\n")
    assert "[1/1] run_" in desk.handrail.err
    assert desk.provider.last["messages"][0]["content"] == "Be brief."
    assert "A receipt" in str(desk.provider.last["messages"][1])
    recorded = [each.text for each in requests[-1].messages if hasattr(each, "call_id")]
    assert [text in sent for text, sent in zip(recorded, desk.results(), strict=True)] == [True] * 5


def test_another_answer_fails_the_check_unless_answers_are_ignored(desk):
    desk.record([*REFUND[:2], "word " * 100 + "yes"])
    script = [*REFUND[:2], "word " * 100 + "no"]
    assert "word yes\n" in desk.rerun(script, "--check", status=1)
    desk.rerun(script, "--check", "--ignore-answers")


def test_a_conversation_stops_at_the_first_call_with_no_record_and_others_go_on(desk):
    desk.record(REFUND, session_id="a")
    desk.record(["Welcome."], session_id="a")
    desk.record(["Hello."], session_id="b")
    script = [REFUND[0], call("refund", order=8), "Hello."]
    assert desk.differences(script) == [[("call", 'refund {"order": 7}', 'refund {"order": 8}')], []]
    assert len(desk.provider.sent) == 3
    assert "no record: 1. Later runs left out: 1." in desk.rerun(script, "--check", status=1)


def test_calls_that_are_left_out_or_swapped_are_shown(desk):
    desk.record([call("look", order=7), call("refund", order=1), call("refund", order=2), "Done."])
    [found] = desk.differences([call("refund", order=2), call("refund", order=1), "Done."])
    assert [(kind, was.split()[0]) for kind, was, _ in found] == [("order", "refund"), ("call", "look")]


def test_the_present_policy_decides_with_memory_and_budgets_built_up_anew(desk):
    desk.record(REFUND)
    desk.record(REFUND)
    edit("desk/policy.yaml", "max: 9", "max: 1")
    edit("desk/policy.yaml", "inputs.order > 50", "inputs.order in memory.seen")
    edit("desk/policy.yaml", "expires_in: 1h", "approvers: ['group:finance'], quorum: 2")
    first, second = desk.differences([*REFUND, *REFUND])
    was = 'refund {"order": 7}: allow'
    assert first == [("decision", was, 'refund {"order": 7}: ask group:finance (quorum 2) by rule large')]
    assert second == [("decision", was, 'refund {"order": 7}: deny by rule refunds')]
    assert desk.results()[-1].startswith("Refused")


@pytest.mark.parametrize(
    ("decide", "told"),
    [
        (lambda agent, id: agent.approve(id, approver_id="ada"), "Refunded 99."),
        (lambda agent, id: agent.approve(id, approver_id="ada", inputs={"order": 98}), "Refunded 98."),
        (lambda agent, id: agent.deny(id, approver_id="ada", reason="Too late"), "Too late"),
    ],
)
def test_what_people_decided_is_played_back(desk, decide, told):
    script = [call("refund", order=99), "Done."]
    desk.record(script, then=lambda agent, result: decide(agent, result.pending[0].id))
    assert desk.differences(script) == [[]]
    assert told in desk.results()[0]


def test_a_call_that_never_ran_has_no_result_to_give_once_it_is_allowed(desk):
    script = [call("refund", order=99), "Done."]
    desk.record(script, then=lambda agent, result: agent.deny(result.pending[0].id, approver_id="ada"))
    edit("desk/policy.yaml", "> 50", "> 500")
    printed = desk.rerun(script, "--check", status=1)
    assert "99}: allow" in printed and "No result is recorded for refund" in printed


def test_a_run_that_waits_or_was_cancelled_is_followed_as_far_as_it_went(desk):
    large = call("refund", order=99)
    desk.record([large], session_id="a", then=lambda agent, result: agent.acancel(result.run_id))
    desk.record([large], session_id="a", message="Try again")
    assert desk.differences([large, large]) == [[], []]
    assert "Refund 7" in str(desk.provider.last["messages"])


def test_the_users_recorded_answer_counts_as_said(desk):
    edit("desk/policy.yaml", "inputs.order > 50", "'!said(inputs.order)'")
    script = [call("which"), call("refund", order=8), "Done."]
    desk.record(script, then=lambda agent, result: agent.answer(result.pending[0].id, 8))
    assert desk.differences(script) == [[]]


def test_sub_agents_and_skills_run_with_their_present_words(desk):
    skill = "---\nname: tone\ndescription: How to write.\n---\nBe warm."
    files = {"AGENT.md": "---\ndescription: Refunds.\nskills: on-demand\n---\nOld.", "tools.py": TOOLS}
    write("desk/agents/clerk", files | {"skills/tone/SKILL.md": skill})
    below = [call("load_skill", name="tone"), *REFUND, "Done."]
    desk.record([call("clerk", task="Refund 7"), *below])
    edit("desk/agents/clerk/AGENT.md", "Old.", "New.")
    edit("desk/agents/clerk/skills/tone/SKILL.md", "warm", "curt")
    assert desk.differences([call("clerk", task="Please refund 7"), *below]) == [[]]
    sent = str(desk.provider.sent[-2].body)
    assert "New." in sent and "Be curt." in sent and "Refunded 7." in sent
    [[(_, _, now)]] = desk.differences([call("clerk", task="Refund"), call("refund", order=1)])
    assert now == 'clerk / refund {"order": 1}'


def test_secrets_stay_out_of_the_report(desk):
    desk.record([call("log_in", password="hunter-22"), "It was hunter-22."], message="Use hunter-22")
    printed = desk.rerun([call("log_in", password="hunter-22"), "Used hunter-22."])
    printed += desk.rerun([call("log_in", password="hunter-23")], "--json")
    assert "answer" in printed and "log_in" in printed and "hunter" not in printed


def test_conversations_can_be_chosen_and_finding_none_is_an_error(desk):
    first, _ = desk.record(["One."], session_id="a", user_id="u")
    desk.record(["Two."], session_id="b")
    desk.record(["Three."], session_id="a", user_id="u")
    for flags in (["--limit", 1], ["--session", "a"], ["--user", "u"]):
        assert desk.differences(["One.", "Three."], *flags) == [[], []]
    assert desk.differences(["One."], "--run", first) == [[]]
    desk.rerun(["One."], "--check", "--user", "nobody", status=1)
    assert "no run of the agent 'desk'" in desk.handrail.err


def test_a_default_that_is_made_anew_is_no_difference(desk):
    script = [call("book", seat="4A"), "Booked."]
    desk.record(script)
    assert desk.differences(script) == [[]]


async def approve(agent, result):
    await agent.approve(result.pending[0].id, approver_id="ops")


async def deny(agent, result):
    await agent.deny(result.pending[0].id, approver_id="ops")


def test_a_sub_agents_calls_come_before_the_next_call_of_the_reply(desk):
    write("desk/agents/clerk", {"AGENT.md": "---\ndescription: Refunds.\n---\nGo.", "tools.py": TOOLS})
    script = [
        [call("clerk", task="Refund 1"), call("refund", order=2)],
        call("refund", order=1),
        "Done.",
        "Done.",
    ]
    desk.record(script)
    assert desk.differences(script) == [[]]


def test_a_call_behind_one_that_waited_is_compared_by_the_verdict_of_its_turn(desk):
    edit("desk/policy.yaml", "max: 9", "max: 1")
    script = [[call("refund", order=60), call("refund", order=1)], "Done."]
    desk.record(script, then=approve)
    assert desk.differences(script) == [[]]


def test_a_failure_halfway_keeps_its_charge(desk):
    edit("desk/policy.yaml", "[refund], max: 9", "[refund, wire], max: 1")
    script = [call("wire", error="halfway"), call("refund", order=1), "Done."]
    desk.record(script)
    assert desk.differences(script) == [[]]


@pytest.mark.parametrize("decide", [approve, deny])
def test_what_was_decided_of_a_repeat_is_played_back(desk, decide):
    script = [*[call("wire", error="halfway")] * 2, "Done."]
    _, requests = desk.record(script, then=decide)
    assert desk.differences(script) == [[]]
    assert desk.results() == [each.text for each in requests[-1].messages[2::2]]


def test_a_lost_call_sets_memory_as_it_did(desk):
    async def settle(agent, result):
        await agent.settle(result.pending[0].id, happened=False, by="ops")

    edit("desk/policy.yaml", "remember: {", "remember: {wired: {tools: [wire], value: 'true'}, ")
    edit(
        "desk/policy.yaml", "rules:", "rules:\n  - {tools: [refund], when: has(memory.wired), decision: deny}"
    )
    script = [call("wire", error="lost"), call("refund", order=1), "Done."]
    desk.record(script, then=settle)
    assert desk.differences(script) == [[]]
