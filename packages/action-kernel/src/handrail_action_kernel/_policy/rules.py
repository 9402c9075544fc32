"""The rules of a policy file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._actions.decision import Ask, Decision
from .._gate.verdicts import names_a_group
from .document import Node
from .reading import CALL, Reader, digest_of, seconds

if TYPE_CHECKING:
    from .expressions import Expression

VERDICTS = ("abstain", "allow", "ask", "deny")
"""Within one file, each beats those before it."""
ASK_KEYS = ("approvers", "expires_in", "quorum", "self_approval", "once_per")

_RULE_KEYS = ("id", "tools", "when", "decision", "reason", "keep_output", *ASK_KEYS)
_ROOTS = (*CALL, "memory", "budgets", "said")
_MAX_QUORUM = 100
_REASONS = {
    "abstain": "Rule {!r} gives no verdict",
    "allow": "Allowed by rule {!r}",
    "ask": "Rule {!r} needs approval",
    "deny": "Denied by rule {!r}",
}


class Rule(NamedTuple):
    id: str
    node: Node
    tools: tuple[str, ...]
    condition: Expression | None
    decision: Decision


def read_rules(nodes: list[Node], reader: Reader, digest: str) -> list[Rule]:
    """The rules, in order, of the file that has this ``digest``."""
    rules: dict[str, Rule] = {}
    for number, node in enumerate(nodes, 1):
        fields = node.fields("a rule", _RULE_KEYS, required=["decision"])
        name = fields["id"].text("'id'") if "id" in fields else f"rule-{number}"
        if name in rules:
            raise node.error(f"the id {name!r} is already used on line {rules[name].node.line}. Rename one.")
        if "tools" not in fields and "when" not in fields:
            raise node.error(f"rule {name!r} has no 'tools'. Name them, or write tools: [\"*\"] for all.")
        condition = None
        if "when" in fields:
            what = f"the condition of rule {name!r}"
            condition = reader.expression(fields["when"], what, _ROOTS, is_condition=True)
        tools = fields["tools"].names("'tools'") if "tools" in fields else ("*",)
        verdict = fields["decision"].choice("'decision'", VERDICTS)
        inputs = sorted(condition.reads.fields.get("inputs") or ()) if condition else []
        when = condition.source if condition else None
        decision = Decision(
            verdict=cast(Any, verdict),
            reason=fields["reason"].text("'reason'")
            if "reason" in fields
            else _REASONS[verdict].format(name),
            rule=name,
            keep_output=fields["keep_output"].flag("'keep_output'") if "keep_output" in fields else None,
            policies=(digest,),
            **ask_terms(fields, verdict, reader, Ask(name, None, when, tuple(inputs))),
        )
        rules[name] = Rule(name, node, tools, condition, decision)
    return list(rules.values())


def ask_terms(fields: dict[str, Node], verdict: str, reader: Reader, ask: Ask) -> dict[str, Any]:
    """The fields of a decision that say who answers a rule or a budget, and for how long."""
    if verdict != "ask":
        for key in ASK_KEYS:
            if key in fields:
                fix = "Add 'over: ask', or remove it." if ask.over_budget else "Remove it."
                raise fields[key].error(f"{key!r} belongs to a decision to ask. {fix}")
        return {}
    approvers = reader.approvers(fields["approvers"]) if "approvers" in fields else None
    quorum = _quorum(fields["quorum"], approvers) if "quorum" in fields else 1
    may_self = fields["self_approval"].flag("'self_approval'") if "self_approval" in fields else True
    once = None
    if "once_per" in fields:
        fields["once_per"].choice("'once_per'", ["session"])
        # A yes to this rule covers no other file's rule of that id, and ends when the rule is edited.
        once = digest_of(ask.rule, approvers, {key: node.json() for key, node in sorted(fields.items())})
    return {
        "approvers": approvers,
        "expires_in": seconds(fields["expires_in"], "'expires_in'") if "expires_in" in fields else None,
        "quorum": quorum,
        "self_approval": may_self,
        "asks": (Ask(ask.rule, approvers, ask.when, ask.inputs, ask.over_budget, once),),
    }


def _quorum(node: Node, approvers: tuple[str, ...] | None) -> int:
    text = node.text("'quorum'")
    if not (text.isascii() and text.isdigit() and len(text) < 4 and 1 <= int(text) <= _MAX_QUORUM):
        raise node.error(f"'quorum' is {text!r}. Write a number of people, from 1 to {_MAX_QUORUM}.")
    if approvers and not names_a_group(approvers) and len(approvers) < int(text):
        raise node.error(
            f"'quorum' is {text}, but only {', '.join(approvers)} may approve. Name more people."
        )
    return int(text)
