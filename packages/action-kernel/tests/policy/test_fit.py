"""A policy held against the tools that it is for."""

import pytest
from pydantic import BaseModel

from handrail_action_kernel import Policy, PolicyError


class Address(BaseModel):
    country: str


class Refund(BaseModel):
    amount: float
    to: Address | None = None
    extra: dict = {}


TOOLS = {"issue_refund": Refund.model_json_schema(), "unlock_account": {"properties": {}}, "get_v1": None}


def problem(text, strict):
    try:
        Policy.from_yaml(text).check_tools(TOOLS, strict=strict)
    except PolicyError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    "name",
    [
        "issue_refunds",
        "issue_refnud",
        "isue_refund",
        "Issue-Refund",
        "issueRefund",
        "refund_issue",
        "Issue_*",
    ],
)
def test_a_limit_that_nearly_names_a_tool_is_refused(name):
    for limit in (
        "rules: [{tools: ['%s'], decision: deny}]",
        "budgets: [{id: b, tools: ['%s'], max: 1}]",
        "remember: {m: {tools: ['%s']}}",
    ):
        assert "Did you mean 'issue_refund'" in problem(limit % name, strict=False)
    assert not problem(f"rules: [{{tools: ['{name}'], decision: allow}}]", strict=False)


@pytest.mark.parametrize("name", ["lock_account", "set_v1", "get_v2", "issue_invoice", "git_*"])
def test_the_name_of_another_tool_fails_only_the_strict_check(name):
    text = f"rules: [{{tools: ['{name}'], decision: ask}}]"
    assert not problem(text, strict=False) and "no such tool" in problem(text, strict=True)


@pytest.mark.parametrize(
    ("tools", "when", "words"),
    [
        ("issue_refund", "inputs.amount > 1 && inputs.to.country == 'NO' && inputs.extra.any.thing", ""),
        ("get_v1", "inputs.anything", ""),
        ("issue_refund, unlock_account", "has(inputs.amount) && inputs.amount > 1", ""),
        ("issue_refund, unlock_account", "inputs.amount > 1", "unlock_account has no 'amount'"),
        ("issue_refund", "inputs.?amont.orValue(0) > 1", "Did you mean 'amount'"),
        ("issue_refund", "inputs['to'].county == 'NO'", "Did you mean 'country'"),
    ],
)
def test_the_inputs_that_a_rule_reads_are_in_its_tools_schemas(tools, when, words):
    found = problem(f'rules: [{{tools: [{tools}], when: "{when}", decision: ask}}]', strict=True)
    assert words in found and bool(found) == bool(words)


def test_an_example_with_a_misspelt_tool_or_input_proves_nothing():
    found = problem(
        "examples:\n- {tool: issue_refunds, expect: deny}\n"
        "- {tool: issue_refund, inputs: {sum: 1}, expect: deny}",
        strict=True,
    )
    assert (
        ":2: the example calls 'issue_refunds'" in found and ":3: the example gives the input 'sum'" in found
    )
