"""A policy's examples: one call each, or calls in turn with results, the user's words and a clock."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._actions.decision import Decision
from .document import Node
from .reading import seconds
from .rules import VERDICTS
from .variables import CONTRACT, TOOL

if TYPE_CHECKING:
    from .rehearsal import Rehearsal

_SETTING = ("user_id", "session_id", "agents", "context", "said", "now")
_CALL = ("tool", "inputs", "contract", "expect", "rule", "result", "fails", "approved")
_NOBODY: dict[str, Any] = {"id": "", "user_id": None, "session_id": None, "run_id": None, "agents": ()}
_START = datetime(2026, 1, 5, 12, tzinfo=UTC)  # Not the real time, so that a policy loads alike at any hour.


class Step(NamedTuple):
    """One call of an example."""

    node: Node
    call: Any
    now: datetime
    said: tuple[str, ...]
    expect: str
    rule: str | None
    result: Any
    fails: bool
    approved: bool


def read_example(node: Node) -> list[Step]:
    """An example's calls, in order."""
    if not (isinstance(node.value, dict) and "steps" in node.value):
        fields = node.fields("an example", ("name", "steps", *_SETTING, *_CALL), required=["tool", "expect"])
        return [_Scene().after(fields).step(node, fields, 0)]
    fields = node.fields("an example with steps", ("name", "steps", *_SETTING))
    scene, steps = _Scene().after(fields), []
    for number, item in enumerate(fields["steps"].items("'steps'")):
        given = item.fields("a step", (*_SETTING, "after", *_CALL))
        scene = scene.after(given)
        if any(key in given for key in _CALL):
            item.fields("a step", given, required=["tool"])
            steps.append(scene.step(item, given, number))
    if not steps:
        raise fields["steps"].error("'steps' has no call. Add one, such as {tool: lookup, expect: allow}.")
    return steps


def run_example(steps: list[Step], rehearsal: Rehearsal) -> None:
    """Raise ``PolicyError`` at the first call that is not decided as expected."""
    for step in steps:
        decision = rehearsal.decide(step.call, step.now, step.said)
        _check(step, decision)
        if step is steps[-1] or not (decision.verdict == "allow" or step.approved):
            continue
        if step.approved:
            rehearsal.approve(step.call, decision, step.now, "Somebody")
        if not step.fails:
            rehearsal.charge(step.call, decision, step.now)
            rehearsal.remember(step.call, step.now, step.result, has_result=True)


def imagined_call(
    tool: dict[str, Any], inputs: dict[str, Any], *, contract: dict[str, Any] | None = None, **caller: Any
) -> Any:
    """As much of an action as a policy reads. What is left out is as for an undeclared tool."""
    declared = TOOL | {"undeclared": "effects" not in tool}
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
        contract=SimpleNamespace(**CONTRACT | implied | (contract or {})),
        secrets=(),
        redact=lambda value: value,
        **_NOBODY | caller,
    )


def moment(text: str) -> datetime:
    """A time in ISO form, taken as UTC if it names no zone. Else ``ValueError``."""
    found = datetime.fromisoformat(text)
    if not 1970 <= found.year < 9000:
        raise ValueError("the year is out of range")
    return found if found.tzinfo else found.replace(tzinfo=UTC)


class _Scene(NamedTuple):
    """Who calls, what they have said and when. Each holds until a later step changes it."""

    user_id: str | None = None
    session_id: str | None = None
    agents: tuple[str, ...] = ()
    context: Any = None
    said: tuple[str, ...] = ()
    now: datetime = _START

    def after(self, fields: dict[str, Node]) -> _Scene:
        changes: dict[str, Any] = {}
        for key in ("user_id", "session_id"):
            if key in fields:
                changes[key] = None if fields[key].is_empty else fields[key].text(repr(key))
        if agents := fields.get("agents"):
            changes["agents"] = agents.names("'agents'") if agents.value else ()
        if "context" in fields:
            changes["context"] = _mapping(fields["context"], "'context'")
        if said := fields.get("said"):
            messages = said.value if isinstance(said.value, list) else [said]
            changes["said"] = (*self.said, *(message.text("'said'") for message in messages))
        now = _time(fields["now"]) if "now" in fields else self.now
        if "after" in fields:
            now += timedelta(seconds=seconds(fields["after"], "'after'"))
        return self._replace(now=now, **changes)

    def step(self, node: Node, fields: dict[str, Node], number: int) -> Step:
        tool = fields["tool"]
        if isinstance(tool.value, dict):
            declared = {key: item.json() for key, item in tool.fields("'tool'", TOOL, ["name"]).items()}
            declared["name"] = tool.value["name"].text("'name'")
        else:
            declared = {"name": tool.text("'tool'")}
        contract = fields["contract"].fields("'contract'", CONTRACT) if "contract" in fields else {}
        call = imagined_call(
            declared,
            _mapping(fields["inputs"], "'inputs'") if "inputs" in fields else {},
            contract={key: item.json() for key, item in contract.items()},
            id=f"step-{number}",
            run_id="example",
            user_id=self.user_id,
            session_id=self.session_id,
            agents=self.agents,
            context=self.context or {},
        )
        fails, approved = (key in fields and fields[key].flag(repr(key)) for key in ("fails", "approved"))
        expect = "ask" if approved else "allow"
        if "expect" in fields:
            expect = fields["expect"].choice("'expect'", ("ask", "abstain") if approved else VERDICTS)
        rule = fields["rule"].text("'rule'") if "rule" in fields else None
        result = fields["result"].json() if "result" in fields else None
        return Step(node, call, self.now, self.said, expect, rule, result, fails, approved)


def _check(step: Step, got: Decision) -> None:
    if got.verdict != step.expect or step.rule not in (None, got.rule):
        wanted = step.expect + (f" by rule {step.rule!r}" if step.rule else "")
        source = f"rule {got.rule!r}" if got.rule else "the default"
        raise step.node.error(
            f"the example for {step.call.tool!r} expects {wanted}, but gets {got.verdict} "
            f"from {source} ({got.reason}). Change the rules or the example."
        )


def _mapping(node: Node, what: str) -> dict[str, Any]:
    value = node.json()
    if not isinstance(value, dict | None):
        raise node.error(f"{what} must be a mapping, such as {{amount: 5}}.")
    return value or {}


def _time(node: Node) -> datetime:
    text = node.text("'now'")
    try:
        return moment(text)
    except ValueError:
        raise node.error(f"'now' is {text!r}. Write a time such as 2026-01-31T09:00:00Z.") from None
