"""New code meets the approvals that wait."""

import json
import os
import shutil
from pathlib import Path

import pytest

from handrail_action_kernel import ActionKernel, Policy, Tool, default_store
from support.folders import command, edit, write
from support.ledger import sql
from support.provider import calls, says

TOOLS, CHILD, POLICY = "desk/agents/payer/tools.py", "desk/agents/payer/AGENT.md", "desk/policy.yaml"
FILES = {
    "AGENT.md": "---\nname: desk\n---\nHave the payer pay.",
    "policy.yaml": """
rules:
  - {tools: [payer], decision: allow}
  - {tools: ['pay*'], when: tool.name != 'payer', decision: ask}
""",
    "agents/payer/AGENT.md": "---\ndescription: Pays people.\n---\nPay.",
    "agents/payer/tools.py": '''
from typing import Annotated
from pydantic import Field
from handrail import tool

@tool(sandbox="read", effects=["external_call"])
def pay(amount: Annotated[int, Field(description="In dollars.")]) -> str:
    """Pay somebody."""
    with open("paid", "a") as log:
        print(amount, file=log)
    return "Paid."
''',
}
HARMLESS = {
    "docstring": (TOOLS, "Pay somebody.", "Send money to a person."),
    "input's description": (TOOLS, "In dollars.", "Whole dollars."),
    "timeout": (TOOLS, '"read",', '"read", timeout=30,'),
    "sub-agent's description": (CHILD, "Pays people.", "Makes payments."),
    "policy's reason": (POLICY, "decision: ask", "decision: ask, reason: It is money."),
}
VOIDING = {
    "schema": (TOOLS, "Annotated[int", "Annotated[float"),
    "effects": (TOOLS, '"external_call"', '"external_call", "publication"'),
    "version": (TOOLS, '"read",', '"read", version="2",'),
    "name": (TOOLS, "def pay(", "def pay_out("),
    "sub-agent's inputs": (
        CHILD,
        "people.\n",
        "people.\ninputs: {type: object, properties: {task: {type: string}}}\n",
    ),
    "policy's verdict": (POLICY, "decision: ask", "decision: deny"),
}


@pytest.fixture
def handrail(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("desk", FILES)
    return command(capsys)


@pytest.fixture
def waiting(handrail, provider):
    """The ids of a run, and of the approval that its sub-agent waits for."""
    provider.plays(calls("payer", {"task": "Pay 5"}), calls("pay", {"amount": 5}), says("Over."))
    flags = "--base-url", provider.url, "--model", "m", "--json"
    result = json.loads(handrail("run", "desk", "Pay 5", *flags, status=3))
    return result["run_id"], result["pending"][0]["id"]


@pytest.mark.parametrize("change", HARMLESS)
def test_rewording_and_a_timeout_void_nothing(change, handrail, waiting):
    run_id, action_id = waiting
    edit(*HARMLESS[change])
    assert handrail("check", "desk").endswith("fits the tools.\nOpen runs: 1. Runs with void calls: 0.\n")
    assert f"approve {action_id}" in handrail("continue", run_id, status=3)
    handrail("approve", action_id)
    handrail("continue", run_id)
    assert Path("paid").read_text() == "5\n"


@pytest.mark.parametrize("approved", [False, True], ids=["waiting", "approved"])
@pytest.mark.parametrize("change", VOIDING)
def test_a_void_call_is_listed_never_offered_and_never_run(change, approved, handrail, waiting, provider):
    run_id, action_id = waiting
    if approved:
        handrail("approve", action_id)
    edit(*VOIDING[change])
    listed = handrail("check", "desk", status=1)
    assert run_id in listed and f"void  {action_id}  pay(amount=5)" in listed
    assert handrail("pending", "--json") == "[]\n"
    if not approved:
        assert f"{action_id} can no longer run" in handrail.err
        handrail("approve", action_id, status=1)
        assert f"handrail continue {run_id}" in handrail.err

    assert "handrail approve" not in handrail("continue", run_id)
    assert handrail("pending") == "Nothing waits for a person.\n"
    assert not Path("paid").exists()
    assert provider.sent[2].body["messages"][-1]["content"].startswith(("Refused", "Cut off"))


def test_withdrawing_takes_a_removed_sub_agents_approval_from_the_commands(handrail, waiting):
    run_id, action_id = waiting
    shutil.rmtree("desk/agents")
    Path(POLICY).write_text("default: ask")
    found = json.loads(handrail("check", "desk", "--withdraw", "--json"))
    assert [(each["tool"], each["run_id"]) for each in found["void"]] == [("payer", run_id), ("pay", run_id)]
    assert action_id not in handrail("pending") + handrail.err
    handrail("approve", action_id, status=1)
    handrail("continue", run_id)


def test_an_undo_that_waits_is_checked_too(handrail, waiting):
    run_id, action_id = waiting
    undone = '@tool(sandbox="read", effects=[])\ndef pay_back(amount: int): ...\n\n'
    edit(TOOLS, "@tool(", undone + '@tool(undo=lambda inputs, output: ("pay_back", inputs), ')
    handrail("approve", action_id)
    handrail("continue", run_id)
    handrail("undo", run_id, status=3)
    handrail("check", "desk")
    edit(TOOLS, "effects=[]", 'effects=[], version="2"')
    assert "pay_back(amount=5)" in handrail("check", "desk", status=1)
    assert "pay_back" not in handrail("pending") and f"handrail undo {run_id}" in handrail.err
    assert f"handrail undo {run_id}" in handrail("check", "desk", "--withdraw")
    assert "pay_back" not in handrail("pending") + handrail.err


def test_a_folder_that_does_not_load_voids_nothing(handrail, waiting):
    edit(TOOLS, "def pay(", "def pay out(")
    assert waiting[1] in handrail("pending")
    handrail("approve", waiting[1])


def test_listing_runs_no_code_from_another_accounts_folder(handrail, waiting, monkeypatch):
    edit(TOOLS, "@tool(", "open('loaded', 'w').close()\n@tool(")
    if os.getuid() == 0:
        os.chown("desk", 4242, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 4242)
    assert waiting[1] in handrail("pending")
    assert not Path("loaded").exists()


def test_a_renamed_agent_strands_its_runs(handrail, waiting):
    edit("desk/AGENT.md", "name: desk", "name: till")
    assert f"{waiting[0]} belongs to 'desk'" in handrail("check", "desk", status=1)


def test_each_policy_is_held_against_its_agents_tools_with_no_store_or_key(handrail):
    assert "so nothing waits" in handrail("check", "desk")
    write(
        "desk",
        {"agents/payer/policy.yaml": "rules: [{tools: [pay], when: inputs.amont > 1, decision: deny}]"},
    )
    assert "amont" in handrail("check", "desk", status=1)
    handrail("check", "desk", "--store", "mistyped.db", status=1)
    assert "no store at" in handrail.err and not Path("mistyped.db").exists()


def test_a_kernel_withdraws_a_waiting_call_whose_tool_has_changed(tmp_path):
    def call(version):
        pay = Tool(
            name="pay", sandbox="read", effects=[], version=version, execute=lambda inputs, ctx: "Paid."
        )
        with ActionKernel(Policy.from_yaml("default: ask"), tools=[pay], store=tmp_path / "l.db") as kernel:
            return kernel.call_sync("pay", {}, proposed_by="job", key="k")

    assert [call(version).phase for version in "112"] == ["pending_approval", "pending_approval", "rejected"]


def test_a_damaged_run_hides_no_other_from_the_check(handrail, waiting, provider):
    provider.plays(calls("payer", {"task": "Pay 6"}), calls("pay", {"amount": 6}))
    flags = "--base-url", provider.url, "--model", "m", "--json"
    other = json.loads(handrail("run", "desk", "Pay 6", *flags, status=3))["run_id"]
    stream = f"SELECT id FROM handrail_streams WHERE name = 'run/{waiting[0]}'"
    sql(default_store(), f"UPDATE handrail_events SET data = '{{' WHERE stream_id = ({stream})")

    edit(*VOIDING["version"])
    assert [each["run_id"] for each in json.loads(handrail("check", "desk", "--json", status=1))["void"]] == [
        other
    ]
