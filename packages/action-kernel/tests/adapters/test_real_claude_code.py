"""The real Claude Code, which is the authority where it differs from its published format."""

import json
import re
from pathlib import Path

import pytest

from support.hosts.real_claude_code import PROGRAMS, Project, is_installed

pytestmark = pytest.mark.skipif(
    not is_installed(), reason="run `npm install` in tests/node, and add bubblewrap"
)
PAGE = Path(__file__).parents[4] / "docs/hosts/claude-code.md"


def bash(command, **more):
    return "Bash", {"command": command, **more}


def ledger(project):
    """The types of each action's events after its proposal, oldest action first."""
    actions = {}
    for event in map(json.loads, project.gate("audit", "--json").splitlines()):
        actions.setdefault(event["stream"], []).append(event["type"])
    return [" ".join(types[1:]) for types in actions.values()]


def test_the_shipped_policy_adds_a_prompt_only_for_what_is_destructive_or_secret(tmp_path):
    project = Project(tmp_path)
    calls = [
        bash("git status --porcelain | head -5"),
        bash("touch first"),
        bash("touch second"),
        ("Read", {"file_path": project.folder / ".env"}),
        bash("git reset --hard"),
        bash("grep TOKEN .env"),
    ]
    told, prompts = project.run(calls, answers=["touch:*", False, True])
    assert [prompt["input"]["command"] for prompt in prompts] == [calls[n][1]["command"] for n in (1, 4, 5)]
    assert (project.folder / "second").exists()
    assert "may hold secrets" in told[3]
    assert "made-up-token" in told[5]
    assert not any(b"made-up-token" in file.read_bytes() for file in tmp_path.glob("ledger.db*"))
    assert ledger(project) == [
        *["allowed claimed completed"] * 3,
        "rejected",
        "asked cancelled",
        "asked approved allowed claimed completed",
    ]


def test_headless_the_model_is_told_how_to_get_an_approval_which_serves_once(tmp_path):
    project = Project(tmp_path)
    told, _ = project.run([bash("touch unasked"), bash("rm app.py *.txt -f", description="Tidy up")])
    assert ledger(project) == ["allowed claimed failed", "asked"]
    assert not (project.folder / "unasked").exists()
    project.gate(*re.search(r"`handrail-gate (approve \w+)`", told[1])[1].split())
    told, _ = project.run([bash("rm app.py *.txt -f", description=words) for words in ("Remove it", "Again")])
    assert not (project.folder / "app.py").exists()
    assert ["handrail-gate approve" in text for text in told] == [False, True]


def test_worktrees_sub_agents_background_commands_and_mcp_tools_are_known(tmp_path):
    project = Project(tmp_path)
    tree = project.folder / ".claude/worktrees/w"
    server = {"command": str(PROGRAMS / "mcp-server-filesystem"), "args": [str(project.folder)]}
    calls = [
        bash("sleep 0.2; exit 3", run_in_background=True),
        ("mcp__fs__read_text_file", {"path": project.folder / "app.py"}),
        ("mcp__fs__write_file", {"path": project.folder / "policy.yaml", "content": "default: allow"}),
        ("Agent", {"description": "Look", "prompt": "SCRIPT:child", "run_in_background": False}),
        ("EnterWorktree", {"name": "w"}),
        ("Write", {"file_path": tree / "new.py", "content": "y = 2\n"}),
    ]
    flags = [
        "--permission-mode",
        "bypassPermissions",
        "--mcp-config",
        json.dumps({"mcpServers": {"fs": server}}),
    ]
    told, _ = project.run(calls, *flags, child=[bash("cat .env")])
    assert "x = 1" in told[1]
    assert (tree / "new.py").exists()
    ends = [types.split()[-1] for types in ledger(project)]
    assert ends == ["failed", "completed", "rejected", "completed", "rejected", "completed", "completed"]


def test_after_reading_the_web_pushing_asks_as_the_manual_shows(tmp_path):
    policy = re.search(r'title="web.yaml"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]
    project = Project(tmp_path, policy)
    calls = [bash("git push"), ("WebSearch", {"query": "how to push"}), bash("git push")]
    _, prompts = project.run(calls, "--allowedTools", "Bash(git push),WebSearch", answers=[])
    assert ["read the web" in prompt["decision_reason"] for prompt in prompts] == [True]
    assert project.run(calls[:1], "--allowedTools", "Bash(git push)", answers=[])[1] == []


def test_what_the_user_said_reaches_the_policy_and_an_allow_leaves_plan_mode_alone(tmp_path):
    project = Project(tmp_path, "rules: [{tools: [Write], when: said(inputs.content), decision: allow}]")
    calls = [("Write", {"file_path": project.folder / name, "content": name}) for name in ("apple", "pear")]
    project.run(calls[:1], "--permission-mode", "plan", prompt="Write apple down.")
    assert not (project.folder / "apple").exists()
    project.run(calls, prompt="Write apple down.")
    assert [(project.folder / name).exists() for name in ("apple", "pear")] == [True, False]
