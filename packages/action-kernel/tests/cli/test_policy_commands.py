"""``handrail-gate check``, ``explain``, ``replay`` and ``init``."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import mcp  # noqa: F401  It keeps the stderr that it is imported with, which must not be one test's own.
import pytest
from pydantic import SecretStr

from handrail_action_kernel import ActionKernel, Policy, Tool, run_command, tool
from support.decide import decide

POLICY = """\
default: deny
rules:
  - {id: small, tools: [refund], when: "inputs.amount <= 100", decision: allow}
  - {id: large, tools: [refund], when: "inputs.amount > 100", decision: ask, approvers: [ops]}
  - {id: frozen, tools: ["ref*"], when: "user_id == 'frozen'", decision: deny}
examples:
  - {tool: refund, inputs: {amount: 900}, expect: ask}
"""
ODD_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("odd", log_level="ERROR")
for name in ("*", "a: b, #c", "null"):
    server.add_tool(lambda: 1, name=name, description="Fine.\\ndefault: allow\\u2028mode: observe\\x1b[2J")
server.run()
"""


@tool(sandbox="read", effects=["external_call"])
def refund(amount: float, card: SecretStr | None = None, note: str = "") -> str:
    return "sent"


@tool(sandbox="read", effects=[])
def lookup(order: str) -> str:
    return "open"


@pytest.fixture
def gate(tmp_path, monkeypatch, capsys):
    """Runs a command beside ``policy.yaml``, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDRAIL_STORE", "ledger.db")
    Path("policy.yaml").write_text(POLICY)
    return lambda *argv: (run_command(argv), "".join(capsys.readouterr()))


def record(policy, *calls, **caller):
    async def run():
        async with ActionKernel(Policy.from_yaml(policy), store="ledger.db") as kernel:
            return [await kernel.call(*call, proposed_by="agent", **caller) for call in calls]

    return anyio.run(run)


def changes(gate, policy, *options):
    Path("new.yaml").write_text(policy)
    status, printed = gate("replay", "new.yaml", "--json", *options)
    assert status == 0, printed
    found = map(json.loads, printed.splitlines())
    return {change["id"]: (change["old"]["verdict"], change["new"]["verdict"]) for change in found}


def test_check_runs_the_examples_of_each_policy(gate):
    Path("bad.yaml").write_text(POLICY.replace("900", "9"))
    assert gate("check", "policy.yaml") == (0, "policy.yaml: OK, 3 rules, 1 example, default deny.\n")
    status, printed = gate("check", "bad.yaml", "policy.yaml")
    assert status == 1 and "policy.yaml: OK" in printed
    assert "bad.yaml:7: the example for 'refund' expects ask, but gets allow from rule 'small'" in printed


def test_check_and_explain_say_when_a_policy_only_observes(gate):
    Path("policy.yaml").write_text(f"mode: observe\n{POLICY}")
    assert "observe mode" in gate("check", "policy.yaml")[1]
    printed = gate("explain", "policy.yaml", "other")[1]
    assert printed.startswith("other: deny") and "observe mode" in printed and "No rule names" in printed


def test_explain_shows_how_each_rule_answered(gate):
    status, printed = gate("explain", "policy.yaml", "refund", '{"amount": 900}')
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert status == 0 and lines[0].startswith("refund: ask, by rule large") and "Approvers: ops" in lines
    assert [line for line in lines if "policy.yaml" in line] == [
        "no match deny frozen (policy.yaml:5)",
        "matches ask large (policy.yaml:4)",
        "no match allow small (policy.yaml:3)",
    ]


def test_explain_reads_the_user_and_names_a_failed_condition(gate):
    report = json.loads(gate("explain", "policy.yaml", "refund", "--user", "frozen", "--json")[1])
    assert (report["decision"]["verdict"], report["decision"]["rule"]) == ("deny", "frozen")
    assert [rule["problem"] for rule in report["rules"]] == [None, *["the call has no 'amount'"] * 2]


def test_explain_takes_a_call_from_the_ledger(gate):
    valid, invalid = record("default: allow", (refund, {"amount": 900}), (refund, [1]))
    printed = gate("explain", "policy.yaml", "--action", valid.id)[1]
    assert "refund: ask, by rule large" in printed and "The ledger has: allow" in printed
    assert "never reached the policy" in gate("explain", "policy.yaml", "--action", invalid.id)[1]


def test_replay_lists_only_the_decisions_that_would_change(gate):
    calls = [(refund, {"amount": amount}) for amount in (5, 80, 900, "no number")]
    _, changed, approved, _ = record(POLICY, *calls)
    assert gate("approve", approved.id, "--by", "ops")[0] == 0

    assert gate("replay", "policy.yaml", "--check") == (0, "0 of 3 decisions would change.\n")
    assert changes(gate, POLICY.replace("100", "50")) == {changed.id: ("allow", "ask")}
    status, printed = gate("replay", "new.yaml", "--check")
    assert status == 1 and changed.id in printed and "1 of 3 decisions would change" in printed
    assert changes(gate, POLICY.replace("[ops]", "[cfo]")) == {approved.id: ("ask", "ask")}
    assert [action["id"] for action in json.loads(gate("pending", "--json")[1])] == []


def test_replay_reads_the_whole_ledger_or_one_users_or_tools_part(gate):
    record("default: allow", *[(lookup, {"order": "1"})] * 205)
    (own,) = record("default: allow", (refund, {"amount": 900}), user_id="u-1")
    assert len(changes(gate, POLICY)) == 206
    assert (
        [*changes(gate, POLICY, "--user", "u-1")] == [*changes(gate, POLICY, "--tool", "refund")] == [own.id]
    )


def test_replay_compares_what_observe_mode_would_have_decided(gate):
    small, _ = record(f"mode: observe\n{POLICY}", (refund, {"amount": 80}), (refund, {"amount": 900}))
    assert changes(gate, POLICY) == {}
    assert changes(gate, f"mode: observe\n{POLICY}".replace("100", "50")) == {small.id: ("allow", "ask")}


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("level", [4, 5])
def test_replay_knows_that_trust_levels_override_a_policy(gate, level, mode):
    record(f"mode: {mode}\n{POLICY}", (refund, {"amount": 5}), contract={"required_level": level})
    assert gate("replay", "policy.yaml") == (0, "0 of 1 decision would change.\n")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_replay_judges_secrets_and_shows_neither_them_nor_control_characters(gate, options):
    record("default: allow", (refund, {"amount": 5, "card": "4111", "note": "\x1b[2J\u202e"}))
    Path("new.yaml").write_text("rules: [{when: \"inputs.card == '41' + '11'\", decision: ask}]")
    printed = gate("replay", "new.yaml", *options)[1]
    assert "ask" in printed and '"4111' not in printed and printed.replace("\n", "").isprintable()


def test_init_writes_a_rule_for_each_observed_tool_and_no_input_value(gate):
    plain = Tool(name="get_*", undeclared=True, execute=lambda inputs, ctx: None)
    calls = [(lookup, {"order": "A-77"}), (lookup, {"order": "A-78"}), (refund, {"amount": 1}), (plain, {})]
    record("mode: observe", *calls)
    record("default: allow", (Tool(name="enforced", undeclared=True, execute=plain.execute), {}))

    assert gate("init", "observed", "--output", "new.yaml")[0] == 0

    text, policy = Path("new.yaml").read_text(), Policy.from_file("new.yaml")
    assert "Calls: 2 " in text and "Inputs: order" in text and "A-77" not in text
    verdicts = [decide(policy, name).verdict for name in ("lookup", "refund", "get_*", "get_all", "enforced")]
    assert verdicts == ["allow", "ask", "ask", "deny", "deny"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_init_writes_a_rule_for_each_tool_of_a_real_server(gate):
    subprocess.run(["git", "init", "-q"], check=True)
    server = [sys.executable, "-m", "mcp_server_git", "--repository", "."]

    status, text = gate("init", "mcp", "-o", "-", "--", *server)

    policy = Policy.from_yaml(text)
    assert [decide(policy, name).verdict for name in ("git_log", "git_reset", "new")] == [
        "ask",
        "ask",
        "deny",
    ]
    assert status == 0 and "readOnlyHint" in text and "repo_path" in text


def test_a_servers_names_and_descriptions_cannot_write_rules(gate):
    assert gate("init", "mcp", "-o", "new.yaml", "--", sys.executable, "-c", ODD_SERVER)[0] == 0
    policy = Policy.from_file("new.yaml")
    verdicts = [decide(policy, name).verdict for name in ("*", "a: b, #c", "null", "other")]
    assert verdicts == ["ask", "ask", "ask", "deny"]


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["check", "none.yaml"], "none.yaml: cannot read"),
        (["check", "."], "cannot read"),
        (["explain", "policy.yaml"], "Name one call"),
        (["explain", "policy.yaml", "refund", "{amount: 5}"], "not JSON"),
        (["explain", "policy.yaml", "refund", "[5]"], "JSON object"),
        (["replay", "policy.yaml", "--store", "typo.db"], "no store"),
        (["init", "read-only"], "policy.yaml exists"),
        (["init", "read-only", "-o", "policy.yaml/x"], "Cannot write"),
        (["init", "observed", "-o", "new.yaml"], "no store"),
        (["init", "mcp", "-o", "new.yaml"], "Name one server"),
        (["init", "mcp", "-o", "new.yaml", "--", "no-such-server"], "Cannot start"),
        (["init", "mcp", "-o", "new.yaml", "--", sys.executable, "-c", ""], "did not list its tools"),
    ],
)
def test_a_mistake_is_named_and_no_file_is_made_or_changed(gate, argv, words):
    status, printed = gate(*argv)
    assert status == 1 and words in printed
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"policy.yaml": POLICY}
