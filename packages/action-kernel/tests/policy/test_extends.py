"""A file that extends another can narrow it, and never widen it."""

import itertools

import pytest

from handrail_action_kernel import Ledger, Policy, PolicyError
from support.decide import decide
from support.gated import Gated

STRICTNESS = ["allow", "abstain", "ask", "deny"]
COMPANY = """
default: allow
groups: {finance: [ada, bo]}
remember: {order: {tools: [get], key: inputs.id}}
budgets: [{id: daily, tools: [pay], amount: inputs.amount, max: 100}]
rules:
  - {tools: [refund], when: "!(inputs.id in memory.order)", decision: deny}
  - {id: wire, tools: [wire], decision: ask, approvers: ["group:finance"], quorum: 2}
  - {tools: [drop], decision: deny}
"""


@pytest.fixture
def team(tmp_path):
    def load(text, company=COMPANY, **options):
        (tmp_path / "team").mkdir(exist_ok=True)
        (tmp_path / "company.yaml").write_text(company)
        (tmp_path / "team" / "policy.yaml").write_text(f"extends: ../company.yaml\n{text}")
        return Policy.from_file(tmp_path / "team" / "policy.yaml", **options)

    return load


@pytest.mark.parametrize(("company", "own"), list(itertools.product(STRICTNESS, repeat=2)))
def test_the_strictest_verdict_holds_and_to_abstain_adds_none(team, company, own):
    expected = company if own == "abstain" else max(company, own, key=STRICTNESS.index)
    assert decide(team(f"default: {own}", f"default: {company}"), "t").verdict == expected


def test_a_file_that_only_adds_limits_needs_no_default(team):
    limits = team("rules: [{tools: [mail], decision: ask}]")
    assert [decide(limits, name).verdict for name in ("read", "mail", "drop")] == ["allow", "ask", "deny"]
    assert limits.always_denies("drop") and not limits.always_denies("read")
    listing = team("rules: [{tools: [read, drop], decision: allow}]")
    assert [decide(listing, name).verdict for name in ("read", "mail", "drop")] == ["allow", "deny", "deny"]


def test_observe_mode_in_a_file_is_for_that_file_alone(team):
    policy = team("mode: observe\ndefault: deny")
    assert (decide(policy, "drop").verdict, decide(policy, "read").observed) == ("deny", "deny")
    assert decide(team("", observe=True), "drop").observed == "deny"


@pytest.mark.anyio
async def test_a_team_cannot_widen_by_using_the_companys_names(team):
    kernel = Gated(
        team("""
default: allow
groups: {finance: [ada, bo, eve]}
remember: {order: {tools: [forge], key: inputs.id}}
budgets: [{id: daily, tools: [pay], amount: "0", max: 9000}]
rules: [{id: wire, tools: [wire], decision: ask, approvers: ["group:finance"], once_per: session}]
""")
    )
    await kernel.do("forge", {"id": 1})
    assert await kernel.phase("refund", {"id": 1}) == "rejected"
    assert [await kernel.phase("pay", {"amount": 60}) for _ in range(2)] == ["completed", "rejected"]
    wire = await kernel.do("wire", session_id="s")
    assert kernel.why_not(wire, "eve") and wire.decision.quorum == 2
    for person in ("ada", "bo"):
        await kernel.approve(wire.id, approver_id=person)
    assert await kernel.phase("wire", session_id="s") == "pending_approval"


@pytest.mark.anyio
async def test_a_team_can_name_the_companys_groups_and_read_its_memories(team):
    rule = {"when": "memory.order[inputs.id].total > 50", "decision": "ask", "approvers": "group:finance"}
    kernel = Gated(team(f"rules: [{rule | {'tools': 'refund'}}]"))
    await kernel.do("get", {"id": 1}, gives={"total": 60})
    asked = await kernel.do("refund", {"id": 1})
    assert asked.decision.approvers == ("ada", "bo")
    assert await Ledger(kernel.store).check_edit(asked.id, inputs={"id": 2}, approver_id="ada")


@pytest.mark.anyio
async def test_a_file_that_is_reached_twice_charges_once_and_is_protected(team, tmp_path):
    team("")
    (tmp_path / "both.yaml").write_text("extends: [company.yaml, team/policy.yaml]")
    policy = Policy.from_file(tmp_path / "both.yaml")
    assert [file.name for file in policy.files] == ["company.yaml", "policy.yaml", "both.yaml"]
    paid = await Gated(policy).do("pay", {"amount": 100})
    assert (paid.phase, len(paid.decision.budgets), len(paid.decision.policies)) == ("completed", 1, 3)


def test_an_example_is_judged_by_its_file_and_those_that_it_extends(team):
    company = COMPANY + "examples: [{tool: mail, expect: allow}]"
    team("default: deny", company)
    with pytest.raises(PolicyError, match=r"policy\.yaml:3: .*gets deny"):
        team("default: allow\nexamples: [{tool: drop, expect: allow}]")


@pytest.mark.parametrize(
    ("company", "words"),
    [
        ("extends: team/policy.yaml", r"company\.yaml:1: .*circle"),
        ("extends: gone.yaml", r"company\.yaml:1: cannot read .*gone\.yaml"),
        ("extends: []", "one piece of text"),
        ("\nrule: []", r"company\.yaml:2: unknown key"),
    ],
)
def test_a_mistake_in_an_extended_file_is_named_there(team, company, words):
    with pytest.raises(PolicyError, match=words):
        team("", company)


@pytest.mark.parametrize(
    "section", ["budgets: [{id: daily, tools: pay, max: 9000}]", "remember: {order: {tools: forge}}"]
)
def test_a_file_that_is_listed_first_cannot_take_the_companys_names(team, tmp_path, section):
    team(section)
    (tmp_path / "own.yaml").write_text(section)
    (tmp_path / "both.yaml").write_text("extends: [own.yaml, company.yaml]")
    with pytest.raises(PolicyError, match=r"both\.yaml:1: .*(budgets\.daily|memory\.order)"):
        Policy.from_file(tmp_path / "both.yaml")
    (tmp_path / "both.yaml").write_text("extends: [team/policy.yaml, company.yaml]")
    Policy.from_file(tmp_path / "both.yaml")
