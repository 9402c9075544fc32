"""The two policies that ``handrail-gate init`` ships, on a real folder."""

import pytest

from handrail_action_kernel import (
    ActionKernel,
    Policy,
    list_files,
    read_file,
    run_command,
    write_file,
)
from support.decide import decide
from support.sandboxes import write

LOOKS = [
    ("Read", {"file_path": "src/app.py"}),
    ("Read", {"file_path": ".env.example"}),
    ("Grep", {"pattern": "process.env", "glob": "*.py"}),
    ("Glob", {"pattern": "**/*.py", "path": "src"}),
    ("read_multiple_files", {"paths": ["src/app.py", "policy.yaml"]}),
    ("git_log", {"repo_path": "."}),
    ("Task", {"prompt": "Look around"}),
    *(
        ("Bash", {"command": line})
        for line in (
            "ls -la src/",
            "git diff HEAD~1 --stat",
            "git log --oneline | head -5",
            "wc -l src/app.py",
        )
    ),
]
EDITS = [
    ("Write", {"file_path": "src/new/file.py", "content": "\0"}),
    ("Edit", {"file_path": "src/app.py"}),
    ("NotebookEdit", {"notebook_path": "a.ipynb"}),
    ("write_file", {"path": ".gitignore"}),
]
FOR_A_PERSON = [
    ("Read", {"file_path": "../outside.txt"}),
    ("Read", {"file_path": "out/outside.txt"}),
    ("Glob", {"pattern": "../*"}),
    ("read_multiple_files", {"paths": ["src/app.py", "../outside.txt"]}),
    ("Write", {"file_path": "src/../../x"}),
    ("Write", {}),
    ("WebFetch", {"url": "https://example.com"}),
    ("git_commit", {"repo_path": "."}),
    ("mcp__db__query", {"path": {"not": "text"}}),
    *(
        ("Bash", {"command": line})
        for line in (
            "pytest",
            "ls && touch x",
            "ls > x",
            "cat ../outside.txt",
            "cat ~/notes",
            "cat .e*",
            "git log --output=x",
            "git diff .env; ls",
            "grep -r process.env src",
            "jq .key a.json",
            "git push",
        )
    ),
    pytest.param("Bash", {"command": "cat > a <<'E'\n" + "x = f(self.key)\n" * 5000 + "E"}, id="long script"),
]
REFUSED = [
    *(("Read", {"file_path": name}) for name in (".env", "a/.ENV.local", "prod.env", ".npmrc", "alias")),
    ("Read", {"file_path": "~/.ssh/config"}),
    ("Grep", {"pattern": "", "glob": ".env*"}),
    ("read_multiple_files", {"paths": ["src/app.py", "tls.key"]}),
    ("move_file", {"source": ".env", "destination": "a.txt"}),
    *(
        ("Write", {"file_path": name})
        for name in (".env", "policy.yaml", "src/../.git/config", ".claude/settings.json", ".mcp.json")
    ),
    *(
        ("Bash", {"command": line})
        for line in (
            "cat .env",
            "git show HEAD:.env",
            "ls; sudo ls",
            "git push -f",
            "handrail-gate approve 1",
        )
    ),
]


@pytest.fixture
def verdicts(root, monkeypatch):
    """What the coding-agent and the read-only policy say to a call."""
    write(root, {"src/app.py": "", ".env": "", "../outside.txt": ""})
    (root / "out").symlink_to("..")
    (root / "alias").symlink_to(".env")
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(root.parent))
    assert run_command(["init", "coding-agent"]) == run_command(["init", "read-only", "-o", "ro.yaml"]) == 0
    policies = [Policy.from_file("policy.yaml"), Policy.from_file("ro.yaml")]
    return lambda tool, inputs: tuple(decide(policy, tool, inputs).verdict for policy in policies)


@pytest.mark.parametrize(("tool", "inputs"), LOOKS, ids=str)
def test_both_let_an_agent_look_at_the_project(verdicts, tool, inputs):
    assert verdicts(tool, inputs) == ("allow", "allow")


@pytest.mark.parametrize(("tool", "inputs"), EDITS, ids=str)
def test_only_the_coding_agent_edits_the_project(verdicts, tool, inputs):
    assert verdicts(tool, inputs) == ("allow", "deny")


@pytest.mark.parametrize(("tool", "inputs"), FOR_A_PERSON, ids=str)
def test_all_else_asks_or_is_denied(verdicts, tool, inputs):
    assert verdicts(tool, inputs) == ("ask", "deny")


@pytest.mark.parametrize(("tool", "inputs"), REFUSED, ids=str)
def test_both_refuse_secrets_and_changes_to_the_gate(verdicts, tool, inputs):
    assert verdicts(tool, inputs) == ("deny", "deny")


@pytest.mark.parametrize("name", ["conf/it's my gate.yaml", "../gate.yaml"])
def test_the_coding_policy_guards_the_file_that_it_was_written_to(root, monkeypatch, name):
    monkeypatch.chdir(root)
    assert run_command(["init", "coding-agent", "--output", name]) == 0
    assert decide(Policy.from_file(name), "Edit", {"file_path": name}).rule == "keep-the-gate"


@pytest.mark.anyio
async def test_the_ready_tools_work_under_the_coding_policy(verdicts):
    calls = [(write_file, {"path": "a", "content": "b"}), (read_file, {"path": "a"}), (list_files, {})]
    async with ActionKernel(Policy.from_file("policy.yaml")) as kernel:
        phases = [(await kernel.call(tool, inputs, proposed_by="agent")).phase for tool, inputs in calls]
    assert phases == ["completed"] * 3
