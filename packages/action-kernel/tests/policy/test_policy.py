"""What a policy decides, and what it refuses to load."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail_action_kernel import ActionKernel, ApprovalError, Policy, PolicyError, Tool
from support.decide import decide, holds

REFUNDS = """\
default: deny
rules:
  - {id: lookups, tools: [lookup_order], decision: allow}
  - {id: small-refunds, tools: [issue_refund], when: "inputs.amount <= 100", decision: allow}
  - {id: large-refunds, tools: [issue_refund], when: "inputs.amount > 100", decision: ask, reason: Over 100}
examples:
  - {tool: issue_refund, inputs: {order_id: "1", amount: 900}, expect: ask}
"""


def rules(*entries, **top):
    return Policy.from_yaml(json.dumps({"rules": entries, **top}))


@pytest.mark.parametrize(
    ("amount", "verdict"),
    [(5, "allow"), (99.5, "allow"), (100, "allow"), (100.0, "allow"), (100.01, "ask"), (2**70, "ask")],
)
def test_ints_and_floats_compare_as_numbers(amount, verdict):
    assert decide(Policy.from_yaml(REFUNDS), "issue_refund", {"amount": amount}).verdict == verdict


@pytest.mark.parametrize(
    "when",
    [
        "inputs.price * inputs.count == 199",
        "inputs.count + 0.5 > 2 && inputs.price - 1 < 99 && inputs.price / 2 == 49.75",
        "double(inputs.count) < 3 && size(inputs.name) < 2.5",
        "inputs.count in [2.0] && inputs.count == 2.0",
        "inputs.name + '!' == 'ab!'",
    ],
)
def test_ints_and_floats_mix_in_arithmetic(when):
    assert holds(when, price=99.5, count=2, name="ab") is True


@given(st.lists(st.sampled_from(["allow", "ask", "deny"]), min_size=1, max_size=5))
def test_deny_beats_ask_beats_allow_in_any_order(verdicts):
    policy = rules(*({"tools": ["t"], "decision": verdict} for verdict in verdicts))
    assert decide(policy, "t").verdict == max(verdicts, key=["allow", "ask", "deny"].index)


def test_the_default_holds_only_when_no_rule_matches():
    assert decide(rules({"tools": ["a"], "decision": "allow"}), "b").verdict == "deny"
    policy = rules({"tools": ["a"], "decision": "allow"}, default="ask")
    assert [decide(policy, name).verdict for name in "ab"] == ["allow", "ask"]
    assert decide(Policy.allow_all(), "anything").verdict == "allow"


def test_a_name_matches_exactly_unless_a_glob_is_typed():
    policy = rules({"tools": ["read", "fs.list", "git_*"], "decision": "allow"})
    names = ["read", "read_all", "Read", "unread", "fs.list", "fsxlist", "git_log", "my_git_log"]
    assert [n for n in names if decide(policy, n).verdict == "allow"] == ["read", "fs.list", "git_log"]


@pytest.mark.parametrize("verdict", ["allow", "ask", "deny"])
@pytest.mark.parametrize(
    ("when", "inputs", "cause"),
    [
        ("inputs.force", {}, "has no 'force'"),
        ("inputs.force", {"force": "yes"}, "not true or false"),
        ("inputs.amount > 100", {"amount": "900"}, "wrong type"),
        ("inputs.amount > 100", {"amount": None}, "wrong type"),
        ("inputs.to.endsWith('@a.example')", {"to": "x@a.example\0@b.example"}, "NUL"),
        ("inputs.ids.all(n, n >= 0)", {"ids": list(range(20_000))}, "10,000 items"),
    ],
)
def test_a_condition_that_fails_denies_with_the_rules_id(verdict, when, inputs, cause):
    policy = rules(
        {"tools": ["t"], "decision": "allow"}, {"id": "r", "tools": ["t"], "when": when, "decision": verdict}
    )
    decision = decide(policy, "t", inputs)
    assert (decision.verdict, decision.rule) == ("deny", "r")
    assert "'r'" in decision.reason and cause in decision.reason


def test_an_input_that_no_condition_reads_cannot_fail_one():
    assert holds("inputs.name == 'a'", name="a", content="\0") is True


@pytest.mark.parametrize(
    "when", ["{'a': true}[inputs.key]", "int(inputs.key) > 1", "'a'.matches(inputs.key + '(')"]
)
def test_a_failure_shows_no_value_from_the_call(when):
    decision = decide(rules({"when": when, "decision": "allow"}), "t", {"key": "hunter2"})
    assert decision.verdict == "deny" and "hunter2" not in decision.reason


@pytest.mark.parametrize(
    "when",
    [
        "tool == 'pay' && tool.name == 'pay' && tool.startsWith('pa')",
        "tool.sandbox == 'read' && 'network.egress' in tool.permissions && !tool.undeclared",
        "tool.hints.?readOnlyHint.orValue(true)",
        "'external_call' in contract.effects && contract.required_level == 3",
        "contract.reversibility == 'irreversible' && contract.scope.level != ''",
        "user_id == 'u-1' && agents == ['root', 'child']",
        "inputs['a b'] == 1 && inputs.size() == 2 && !has(inputs.other)",
        "inputs.to.all(t, t.name.lowerAscii() == 'ada')",
    ],
)
def test_a_condition_reads_the_whole_call(when):
    declared = {"sandbox": "read", "effects": ["external_call"], "permissions": ["network.egress"]}
    pay = Tool(name="pay", execute=lambda inputs, ctx: None, **declared)
    inputs = {"a b": 1, "to": [{"name": "Ada"}]}
    policy = rules({"when": when, "decision": "allow"})
    decision = decide(policy, pay, inputs, user_id="u-1", agents=["root", "child"])
    assert decision.verdict == "allow", decision.reason


def test_asks_that_overlap_keep_shared_approvers_and_the_shortest_wait():
    first = {"tools": ["t"], "decision": "ask", "approvers": ["a", "b"], "expires_in": "2h"}
    decision = decide(rules(first, first | {"approvers": ["b", "c"], "expires_in": "1h30m"}), "t")
    assert (decision.approvers, decision.expires_in) == (("b",), 5400)
    assert decide(rules(first, first | {"approvers": "c"}), "t").verdict == "deny"


@pytest.mark.parametrize(("text", "seconds"), [(90, 90), (0.5, 0.5), ("15 minutes", 900), ("7d", 604800)])
def test_a_wait_is_written_in_seconds_or_with_a_unit(text, seconds):
    assert decide(rules({"tools": "t", "decision": "ask", "expires_in": text}), "t").expires_in == seconds


@pytest.mark.anyio
async def test_an_ask_is_answered_only_by_its_approvers_and_only_in_time():
    now = [datetime(2026, 1, 1, tzinfo=UTC)]
    policy = rules({"tools": "pay", "decision": "ask", "approvers": ["ops", "agent"], "expires_in": "2h"})
    pay = Tool(name="pay", undeclared=True, execute=lambda inputs, ctx: "paid")
    async with ActionKernel(policy, tools=[pay], clock=lambda: now[0]) as kernel:
        prompt, late = [await kernel.call(pay, {}, proposed_by="agent") for _ in range(2)]
        for name in ("intern", "agent"):
            with pytest.raises(ApprovalError, match=name):
                await kernel.approve(prompt.id, approver_id=name)
        now[0] += timedelta(minutes=119)
        assert (await kernel.execute(await kernel.approve(prompt.id, approver_id="ops"))).phase == "completed"
        now[0] += timedelta(minutes=2)
        assert (await kernel.get(late.id)).phase == "expired"


@pytest.mark.parametrize(
    "declared",
    [
        {"undeclared": True},
        {"sandbox": "read", "effects": []},
        {"sandbox": "write-local", "effects": ["world_state_change"], "permissions": ["fs.write"]},
        {"sandbox": "read", "effects": ["publication"], "required_trust_level": 4},
    ],
)
def test_an_example_sees_what_a_real_call_of_that_tool_would(declared):
    real = Tool(name="t", execute=lambda inputs, ctx: None, **declared)
    action = ActionKernel(None).propose(tool=real, inputs={}, proposed_by="agent").to_json()
    del action["declaration"]["fingerprint"], action["contract"]["preconditions"]
    facts = [
        f"{owner}.{key} == {json.dumps(value)}"
        for owner, part in (("tool", "declaration"), ("contract", "contract"))
        for key, value in action[part].items()
    ]
    example = {"tool": {"name": "t", **declared}, "expect": "allow"}
    policy = rules({"when": " && ".join(facts), "decision": "allow"}, examples=[example])
    assert decide(policy, real).verdict == "allow"


@pytest.mark.anyio
async def test_observe_mode_runs_the_call_and_records_what_would_have_held():
    kernel = ActionKernel(Policy.from_yaml("mode: observe\n" + REFUNDS))
    refund = Tool(name="issue_refund", undeclared=True, execute=lambda inputs, ctx: "sent")
    action = await kernel.get((await kernel.call(refund, {"amount": 900}, proposed_by="a")).id)
    await kernel.aclose()
    assert (action.phase, action.decision.observed) == ("completed", "ask")
    assert action.decision.rule == "large-refunds"


def test_a_tool_is_always_denied_only_when_no_inputs_could_help():
    entries = [
        {"tools": ["never"], "decision": "deny"},
        {"tools": ["some", "other"], "when": "inputs.x", "decision": "deny"},
        {"tools": ["never", "some"], "when": "inputs.y", "decision": "ask"},
    ]
    names = ["never", "some", "other", "unnamed"]
    assert [n for n in names if rules(*entries).always_denies(n)] == ["never", "other", "unnamed"]
    assert [n for n in names if rules(*entries, default="ask").always_denies(n)] == ["never"]
    assert not rules(*entries, mode="observe").always_denies("never")


RULE = "rules:\n  - tools: [t]\n    decision: ask\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("- a\n", 1, "mapping"),
        ("default: deny\nrule:\n  - a\n", 2, "Did you mean 'rules'"),
        ("default: no\n", 1, "allow, ask, deny"),
        ("default: deny\ndefault: allow\n", 2, "already set on line 1"),
        ("default: deny\n---\ndefault: allow\n", 3, "second YAML document"),
        ("rules:\n\t- tools: [t]\n", 2, "spaces"),
        ("rules:\n  - decision: allow\n", 2, "no 'tools'"),
        ("rules:\n  - tools: [t]\n", 2, "no 'decision'"),
        ("rules:\n  - {tools: [], decision: deny}\n", 2, "empty"),
        ("rules:\n  - decision: deny\n    tools: a, b\n", 3, "[a, b]"),
        ("rules:\n  - decision: deny\n    tools: [*]\n", 3, "quotes"),
        ("rules:\n  - {tools: t, decision: allow, approvers: [a]}\n", 2, "ask"),
        (RULE + "    wen: inputs.a\n", 4, "Did you mean 'when'"),
        (RULE + "    when:\n", 4, "empty"),
        (RULE + "    when: inputs.a >\n", 4, "Syntax error"),
        (RULE + "    when: input.a > 1\n", 4, "inputs.NAME"),
        (RULE + "    when: tool.efects == []\n", 4, "tool.effects"),
        (RULE + "    when: size(inputs.a)\n", 4, "not true or false"),
        (RULE + "    when: ! inputs.safe\n", 4, "quotes"),
        (RULE + "    when: inputs.a == “b”\n", 4, "curly quotes"),
        (RULE + "    when: inputs.a\xa0> 1\n", 4, "no-break"),
        ("rules:\n  - {tools: [“rm”], decision: deny}\n", 2, "curly quotes"),
        ("rules:\n  - {tools: [rm\u200b], decision: deny}\n", 2, "invisible"),
        ("default:\xa0deny\nrules: []\n", 2, "no-break"),
        ("rules:\n\t- {tools: [rm], decision: deny}\n", 2, "indented with a tab"),
        ("```yaml\ndefault: deny\n```\n", 1, "Markdown fence"),
        (RULE + "    expires_in: soon\n", 4, "15m"),
        (RULE + "    expires_in: 5 months\n", 4, "15m"),
        (RULE + "    id: a\n  - {id: a, tools: u, decision: deny}\n", 5, "already used on line 2"),
        (RULE + "examples:\n  - {tool: t, expect: ask}\n  - {tool: t, expect: allow}\n", 6, "gets ask"),
        (RULE + "examples:\n  - {tool: t, expect: ask, rule: other}\n", 5, "by rule 'other'"),
        pytest.param("rules: " + "[" * 100_000, 1, "Flatten", id="deep"),
        pytest.param(BOMB, 19, "aliases", id="aliases"),
    ],
)
def test_a_mistake_is_refused_at_load_with_file_and_line(tmp_path, text, line, words):
    path = tmp_path / "policy.yaml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(PolicyError) as refusal:
        Policy.from_file(path)
    assert str(refusal.value).startswith(f"{path}:{line}: ")
    assert words in str(refusal.value)
    assert (refusal.value.path, refusal.value.line) == (str(path), line)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"none\.yaml: cannot read"):
        Policy.from_file(tmp_path / "none.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "policy.yaml"
    path.write_bytes(f"---\n{REFUNDS}---\n".replace("\n", "\r\n").encode(encoding))
    assert decide(Policy.from_file(path), "issue_refund", {"amount": 101}).reason == "Over 100"


def test_words_that_yaml_would_convert_stay_as_typed():
    policy = Policy.from_yaml("""
        rules:
          - &base {id: 007, tools: [on], when: "inputs.to == 'NO' && inputs.day == '2026-01-02'", decision: Allow}
          - {<<: *base, id: other, tools: [off]}
        examples:
          - {tool: off, inputs: {to: NO, day: 2026-01-02}, expect: allow}
    """)  # noqa: E501
    assert decide(policy, "on", {"to": "NO", "day": "2026-01-02"}).rule == "007"


def test_the_cel_engine_is_imported_only_for_a_condition():
    code = (
        "import sys; from handrail_action_kernel import Policy\n"
        "Policy.from_yaml('rules: [{tools: t, decision: ask}]'); print('cel_expr_python' in sys.modules)\n"
        "Policy.from_yaml('rules: [{when: inputs.a, decision: ask}]')\n"
        "print('cel_expr_python' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]


def test_from_yaml_tells_a_path_from_text(tmp_path):
    with pytest.raises(PolicyError, match="use from_file"):
        Policy.from_yaml(tmp_path / "policy.yaml")
