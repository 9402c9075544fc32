"""Conditions as people write them, what a policy may abstain from, and the mistakes that it names."""

import json

import pytest

from handrail_action_kernel import Policy, PolicyError
from support.decide import decide, holds
from support.gated import Gated


@pytest.mark.parametrize(
    "when",
    [
        "has(inputs.force) && inputs.force",
        "inputs.?force.orValue(false)",
        "inputs[?'force'].orValue(false)",
        "inputs.?options.?force.orValue(false)",
        "has(inputs.options) && has(inputs.options.force) && inputs.options.force",
        "inputs.?items.orValue([]).exists(item, has(item.force) && item.force)",
    ],
)
def test_an_optional_input_that_is_null_counts_as_left_out(when):
    def given(force):
        return {"force": force, "options": {"force": force}, "items": [{"force": force}]}

    assert holds(when) is holds(when, **given(None)) is False
    assert holds(when, force=None, options=None, items=None) is False
    assert holds(when, **given(True)) is True


def test_a_null_can_still_be_tested_for():
    assert holds("inputs.to == null && 'to' in inputs", to=None) is True
    assert holds("!has(inputs.to) || inputs.to == null", to=None) is True


@pytest.mark.parametrize(
    ("when", "amount"),
    [
        *(("double(inputs.amount) > 100", text) for text in ("NaN", "-nan", "-inf", "-Infinity", "-1e999")),
        ("cel.bind(n, double(inputs.amount), n > 100)", "NaN"),
        ("math.greatest(double(inputs.amount), 1.0) > 100", "NaN"),
        ("sum([inputs.amount].map(a, double(a))) > 100", "NaN"),
        ("inputs.amount / inputs.amount > 100", 0.0),
        ("-1 / inputs.amount > 100", 0.0),
        ("inputs.amount * inputs.amount * 0 > 100", 1e200),
        ("inputs.amount + inputs.amount - (inputs.amount + inputs.amount) > 100", 1.7e308),
        ("math.sqrt(inputs.amount) > 100", -4.0),
        ("inputs.amount > 100", True),
        ("inputs.amount > 100", -(10**400)),
        ("sum([inputs.amount]) > 100", "5"),
    ],
)
def test_nothing_but_a_finite_number_is_under_a_limit(when, amount):
    assert "failed" in holds(when, amount=amount)


@pytest.mark.parametrize(
    "when",
    [
        "sum([0.1, 0.2]) == 0.3 && sum([]) == 0 && sum(inputs.list) == 5 && sum([1, 0.5]) == 1.5",
        "inputs.list.distinct().sort() == [1, 2] && [[1], [2]].flatten() == [1, 2]",
        "math.greatest(inputs.list) == 2 && math.abs(-1.5) == 1.5",
        "cel.bind(n, size(inputs.list), n * 2 == 6 && n / 2 == 1)",
        "now - timestamp('2020-01-01T00:00:00Z') > duration('24h')",
        "session_id == null && context == {}",
    ],
)
def test_conditions_have_sums_lists_math_bindings_and_time(when):
    assert holds(when, list=[2, 1, 2]) is True


@pytest.mark.anyio
async def test_a_condition_reads_the_kernels_clock_the_session_and_the_context():
    when = "now.getFullYear() == 2026 && now.getHours() == 14 && session_id == 's' && context.plan == 'gold'"
    kernel = Gated(json.dumps({"rules": [{"when": when, "decision": "allow"}]}))
    action = await kernel.do("t", session_id="s", context={"plan": "gold"})
    assert (action.phase, action.decision.facts) == ("completed", {"now": kernel.clock().isoformat()})


SAID = "default: ask\nrules: [{when: said(inputs.value), decision: allow}]"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("value", "yes", "no"),
    [
        (
            "bo@a.example",
            [
                "bo@a.example",
                "To bo@a.example.",
                "<bo@a.example>,",
                "x@b.c,bo@a.example",
                "发给bo@a.example吧",
            ],
            ["jimbo@a.example", "j.bo@a.example", "bo@a.example.org", "bo@a.examples", "o'bo@a.example"],
        ),
        (
            "a.example",
            ["(a.example)", "a.example's"],
            ["bo@a.example", "not-a.example", "a.example/x", "éa.example"],
        ),
        ("W12", ["#W12", "id:W12!", "“W12”"], ["W123", "W12-3", "w12", "W12_a"]),
        (
            100.0,
            ["$100", "100.00 euros", "100, please"],
            ["1100", "1,100", "100,000", "100.50", "-100", "0.100"],
        ),
        (1500, ["1,500", "1500"], ["15000"]),
        (500, ["500\u00a0€", "2 500"], ["1\u202f500", "1\u00a0500", "500\u2009000", "\u2212500"]),
        ("Ann Lee", ["I am Ann Lee."], ["Ann Leeds"]),
        ("", [], ["", "a  b"]),
        (None, [], ["None null"]),
    ],
)
async def test_said_needs_the_value_as_a_whole_token(value, yes, no):
    kernel = Gated(SAID)
    heard = [
        text
        for text in yes + no
        if await kernel.phase("t", {"value": value}, said=["Hi", text]) == "completed"
    ]
    assert heard == yes
    assert await kernel.phase("t", {"value": value}) == "pending_approval"


@pytest.mark.anyio
async def test_what_was_said_still_holds_for_another_process_after_an_edit():
    policy = "default: ask\nrules: [{when: '!said(inputs.to)', decision: deny}]"
    first = Gated(policy)
    action = await first.do("t", {"to": "ann"}, said=["Write to ann or bo"], key="k")
    later = Gated(policy, first.store)
    await later.approve(action.id, approver_id="ops", inputs={"to": "bo"})
    done = await later.call(first.tool("t"), {"to": "ann"}, proposed_by="agent", key="k")
    assert (done.phase, done.decision.facts) == ("completed", {'said("bo")': True})


@pytest.mark.anyio
async def test_where_a_policy_abstains_a_person_is_asked_unless_the_host_decides():
    kernel = Gated("rules: [{tools: '*', decision: abstain}, {tools: read, decision: allow}]")
    assert (await kernel.phase("read"), await kernel.phase("write")) == ("completed", "pending_approval")
    call = kernel.propose(tool=kernel.tool("write"), inputs={}, proposed_by="agent")
    handed = await kernel.hand_off(call, host_decides=True)
    assert (handed.phase, handed.decision.verdict) == ("executing", "abstain")


@pytest.mark.anyio
async def test_output_that_a_rule_does_not_keep_reaches_the_caller_and_not_the_ledger():
    kernel = Gated(
        "rules: [{tools: '*', decision: allow}, {tools: read, decision: abstain, keep_output: false}]"
    )
    hidden, kept = await kernel.do("read", gives="private"), await kernel.do("list", gives="public")
    assert hidden.observation.payload == "private"
    assert [(await kernel.get(each.id)).observation.payload for each in (hidden, kept)] == [None, "public"]


@pytest.mark.anyio
async def test_output_is_not_kept_of_a_call_that_only_observe_mode_lets_run():
    kernel = Gated(
        "mode: observe\nrules: [{tools: t, decision: deny}, {tools: '*', decision: abstain, keep_output: no}]"
    )
    action = await kernel.get((await kernel.do("t", gives="private")).id)
    assert (action.phase, action.observation.payload) == ("completed", None)


def rule(when, **sections):
    return json.dumps({"rules": [{"when": when, "decision": "deny"}], **sections})


ORDERS = {"remember": {"order": {"tools": "get"}}, "budgets": [{"id": "daily", "tools": "t", "max": 5}]}
ASK = "rules: [{tools: t, decision: ask, %s}]\ngroups: {finance: [ada, bo]}"
BUDGET = "budgets: [{id: b, tools: t, %s}]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (rule("inputs.to.matches('@(?!a)')"), "no look-ahead"),
        (rule("matches(inputs.to, r'(a)\\1')"), "RE2"),
        (rule("inputs.all.exists(to, to.matches('a' + '('))"), "RE2"),
        (rule("['a', '*.b'].exists(pattern, inputs.to.matches(pattern))"), "'*.b'"),
        (rule("cel.bind(pattern, '[', inputs.to.matches(pattern))"), "RE2"),
        (rule("now - timestamp(inputs.at) > duration('1d')"), "24h"),
        (rule("now > timestamp('2026-01-31')"), "09:00:00Z"),
        (rule("has(memory.orders)", **ORDERS), "Did you mean 'order'"),
        (rule("inputs.id in memory.web"), "under 'remember:'"),
        (rule("budgets.dayly.left > 1", **ORDERS), "Did you mean 'daily'"),
        (rule("budgets.daily.remaining > 1", **ORDERS), "budgets.daily.left"),
        (rule("result.ok"), "result is not known here"),
        ("remember: {a: {tools: t, value: memory.a + 1}}", "memory is not known here"),
        ("remember: {a: {tools: t, per: day}}", "session, user, all"),
        ("remember: {a b: {tools: t}}", "letters, digits"),
        ("remember: [{tools: t}]", "mapping from names"),
        (BUDGET % "amount: inputs.a", "no 'max'"),
        *((BUDGET % f"max: '{most}'", "such as 1500") for most in ("-1", "1,000", "$500", ".inf", "nan")),
        (BUDGET % "max: 5, window: daily", "2h or 7d"),
        (BUDGET % "max: 5, approvers: [ada]", "over: ask"),
        (ASK % "quorum: 0", "from 1 to"),
        (ASK % "quorum: 3, approvers: ['group:finance']", "only ada, bo"),
        (ASK % "approvers: ['group:finanse']", "Did you mean 'finance'"),
        (ASK % "approvers: [finance]", '"group:finance"'),
        (ASK % "self_approval: never", "true, false"),
        (ASK % "once_per: day", "session"),
        ("examples: [{steps: [{said: Hello}]}]", "has no call"),
        ("examples: [{now: noon, tool: t, expect: deny}]", "such as 2026"),
        ("examples: [{steps: [{tool: t}]}]", "expects allow, but gets deny"),
    ],
)
def test_a_mistake_is_refused_at_load(text, words):
    with pytest.raises(PolicyError, match=r"^<policy>:1: ") as refusal:
        Policy.from_yaml(text)
    assert words in str(refusal.value)


def test_a_groups_name_may_be_typed_with_a_space():
    policy = Policy.from_yaml(ASK % "approvers: [group: finance]")
    assert decide(policy, "t").approvers == ("ada", "bo")


STORY = """
default: allow
remember: {order: {tools: [get], key: result.id}}
budgets: [{id: daily, tools: [refund], amount: inputs.amount, window: 1d, max: 100}]
rules:
  - {id: look, tools: [refund], when: "!(inputs.id in memory.order)", decision: deny}
  - {id: mail, tools: [mail], when: "!said(inputs.to)", decision: ask, once_per: session}
examples:
  - steps:
      - {tool: refund, inputs: {id: 1, amount: 60}, expect: deny, rule: look}
      - {tool: get, result: {id: 1}}
      - {tool: refund, inputs: {id: 1, amount: 60}, fails: true}
      - {tool: refund, inputs: {id: 1, amount: 60}}
      - {tool: refund, inputs: {id: 1, amount: 60}, expect: deny, rule: daily}
      - {after: 24h}
      - {tool: refund, inputs: {id: 1, amount: 60}}
      - {tool: mail, inputs: {to: ann}, expect: ask}
      - {said: "Hello, I am ann"}
      - {tool: mail, inputs: {to: ann}}
      - {tool: mail, inputs: {to: bo}, approved: true}
      - {tool: mail, inputs: {to: cy}}
      - {session_id: next, tool: refund, inputs: {id: 1, amount: 1}, expect: deny, rule: look}
  - {tool: refund, inputs: {id: 1, amount: 1}, expect: deny, rule: look}
"""


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("result: {id: 1}", "result: {id: 2}", 12),
        (", fails: true", "", 13),
        ("after: 24h", "after: 23h", 16),
        ("I am ann", "I am joann", 19),
        ("approved: true", "expect: ask", 21),
    ],
)
def test_an_example_is_a_sequence_in_which_each_step_counts(old, new, line):
    Policy.from_yaml(STORY)
    with pytest.raises(PolicyError) as refusal:
        Policy.from_yaml(STORY.replace(old, new))
    assert refusal.value.line == line
