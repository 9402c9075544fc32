"""The rules and examples of a policy document."""

from __future__ import annotations

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from .._actions.decision import Decision
from . import facts
from .document import Node, pasted

if TYPE_CHECKING:
    from .conditions import Compiler, Condition

VERDICTS = ("allow", "ask", "deny")

_RULE_KEYS = ("id", "tools", "when", "decision", "reason", "approvers", "expires_in")
_EXAMPLE_KEYS = ("tool", "inputs", "contract", "user_id", "agents", "expect", "rule")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_MAX_WAIT = 3650 * 86400
_REASONS = {"allow": "Allowed by rule {!r}", "ask": "Rule {!r} needs approval", "deny": "Denied by rule {!r}"}


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    line: int
    tools: tuple[str, ...]
    condition: Condition | None
    decision: Decision


@dataclass(frozen=True, slots=True)
class Example:
    node: Node
    call: Any
    expect: str
    rule: str | None


def read_rules(nodes: list[Node], root: str) -> list[Rule]:
    """The rules in file order. The CEL engine is imported at the first condition."""
    rules: dict[str, Rule] = {}
    compiler: Compiler | None = None
    for number, node in enumerate(nodes, 1):
        fields = node.fields("a rule", _RULE_KEYS, required=["decision"])
        name = fields["id"].text("'id'") if "id" in fields else f"rule-{number}"
        if name in rules:
            raise node.error(f"the id {name!r} is already used on line {rules[name].line}. Rename one.")
        if "tools" not in fields and "when" not in fields:
            raise node.error(f"rule {name!r} has no 'tools'. Name them, or write tools: [\"*\"] for all.")
        condition = None
        if when := fields.get("when"):
            from .conditions import Compiler

            compiler = compiler or Compiler(root)
            source = when.text("'when'")
            try:
                condition = compiler.compile(source)
            except ValueError as error:
                problem = f"the condition of rule {name!r} is not valid: {error}\n{pasted(source)}"
                raise when.error(problem.strip()) from None
        tools = fields["tools"].names("'tools'") if "tools" in fields else ("*",)
        rules[name] = Rule(name, node.line, tools, condition, _decision(name, fields))
    return list(rules.values())


def read_example(node: Node) -> Example:
    fields = node.fields("an example", _EXAMPLE_KEYS, required=["tool", "expect"])
    tool = fields["tool"]
    if isinstance(tool.value, dict):
        declared = {key: item.json() for key, item in tool.fields("'tool'", facts.TOOL, ["name"]).items()}
        declared["name"] = tool.value["name"].text("'name'")
    else:
        declared = {"name": tool.text("'tool'")}
    contract = fields["contract"].fields("'contract'", facts.CONTRACT) if "contract" in fields else {}
    inputs = fields["inputs"].json() if "inputs" in fields else None
    if not isinstance(inputs, dict | None):
        raise fields["inputs"].error("'inputs' must be a mapping, such as {amount: 5}.")
    user, agents = fields.get("user_id"), fields.get("agents")
    call = imagined_call(
        declared,
        inputs or {},
        contract={key: item.json() for key, item in contract.items()},
        user_id=user.text("'user_id'") if user and not user.is_empty else None,
        agents=agents.names("'agents'") if agents and agents.value else (),
    )
    rule = fields["rule"].text("'rule'") if "rule" in fields else None
    return Example(node, call, fields["expect"].choice("'expect'", VERDICTS), rule)


def imagined_call(
    tool: dict[str, Any],
    inputs: dict[str, Any],
    *,
    contract: dict[str, Any],
    user_id: str | None,
    agents: tuple[str, ...],
) -> Any:
    """As much of an action as a policy reads. What is left out is as for an undeclared tool."""
    declared = facts.TOOL | {"undeclared": "effects" not in tool}
    if tool.get("effects") == []:
        declared |= {"reversibility": "reversible", "required_trust_level": 0}
        declared["idempotent"] = tool.get("sandbox") == "read"
    declared |= tool
    implied = {key: declared[key] for key in ("effects", "reversibility")}
    implied["required_level"] = declared["required_trust_level"]
    if declared["effects"] in ([], ["world_state_change"]):
        implied["blast_radius"] = "project" if declared["effects"] else "self"
    return SimpleNamespace(
        tool=tool["name"],
        inputs=inputs,
        declaration=SimpleNamespace(**declared),
        contract=SimpleNamespace(**facts.CONTRACT | implied | contract),
        user_id=user_id,
        agents=agents,
    )


def _decision(name: str, fields: dict[str, Node]) -> Decision:
    verdict = fields["decision"].choice("'decision'", VERDICTS)
    for key in ("approvers", "expires_in"):
        if key in fields and verdict != "ask":
            raise fields[key].error(f"{key!r} belongs to a rule whose decision is ask. Remove it.")
    return Decision(
        verdict=cast(Any, verdict),
        reason=fields["reason"].text("'reason'") if "reason" in fields else _REASONS[verdict].format(name),
        rule=name,
        approvers=fields["approvers"].names("'approvers'") if "approvers" in fields else None,
        expires_in=_seconds(fields["expires_in"]) if "expires_in" in fields else None,
    )


def _seconds(node: Node) -> float:
    text = node.text("'expires_in'")
    seconds = 0.0
    if re.fullmatch(r"(?:[0-9]+(?:\.[0-9]+)? ?[a-z]+ ?)+|[0-9]+(?:\.[0-9]+)?", text):
        for amount, unit in re.findall(r"([0-9.]+) ?([a-z]*)", text):
            sizes = [n for word, n in _UNITS.items() if unit in (word[0], word[:3], word, f"{word}s")]
            seconds += float(amount) * (sizes[0] if sizes else float("inf") if unit else 1)
    if not 0 < seconds <= _MAX_WAIT:
        raise node.error(f"'expires_in' is {text!r}. Write seconds, or 15m, 2h or 7d, up to ten years.")
    return seconds
