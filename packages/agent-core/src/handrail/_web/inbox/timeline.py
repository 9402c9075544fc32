"""Events of runs and actions as lines that a person reads. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from handrail._journal.state import as_text
from handrail._models.prices import recorded_cost
from handrail._views.audit import AuditEntry
from handrail._web.text import as_json, clip
from handrail_action_kernel import Action, Event

_QUOTING = ("inputs", "payload", "reason")
# Event -> what happened, and its tone. The ledger's bookkeeping, such as a claim, is left out.
_ACTION_EVENTS = {
    "proposed": ("Proposed", ""),
    "allowed": ("Allowed", "good"),
    "asked": ("Needs approval", "wait"),
    "rejected": ("Refused", "bad"),
    "signed": ("Signed", "good"),
    "approved": ("Approved", "good"),
    "denied": ("Denied", "bad"),
    "replaced": ("Edited", "wait"),
    "cancelled": ("Withdrawn", "bad"),
    "abandoned": ("Abandoned", "bad"),
    "expired": ("Expired", "bad"),
    "settled_happened": ("Settled", "good"),
    "settled_not_happened": ("Settled", "bad"),
    "completed": ("Completed", "good"),
    "failed": ("Failed", "bad"),
    "suspended": ("On hold", "wait"),
    "interrupted": ("Outcome unknown", "bad"),
    "unreported": ("Not reported", "wait"),
    "late_outcome": ("Late outcome", "wait"),
    "undo_proposed": ("Undo asked for", "wait"),
}
# Event -> what happened, its tone, and the detail that says more.
_RUN_EVENTS = {
    "run_started": ("Started", "", ""),
    "model_replied": ("Model replied", "", "text"),
    "skill_loaded": ("Loaded a skill", "", "name"),
    "question_answered": ("Its user answered", "", "answer"),
    "task_changed": ("Task changed", "wait", "text"),
    "answer_rejected": ("Answer sent back", "bad", "message"),
    "history_compacted": ("History compacted", "", ""),
    "content_left_out": ("Refused content left out", "bad", "reason"),
    "run_waiting": ("Waits", "wait", ""),
    "run_paused": ("Paused", "wait", ""),
    "run_interrupted": ("Interrupted", "bad", "error"),
    "run_continued": ("Continued", "", ""),
    "run_finished": ("Finished", "good", "reason"),
}


@dataclass(frozen=True)
class Line:
    at: datetime
    title: str
    tone: str
    text: str
    note: str = ""
    is_data: bool = False
    tool: str | None = None
    action_id: str | None = None


@dataclass
class Group:
    """One run's lines, with a group for each call to a sub-agent. Its figures take in those below it."""

    run_id: str
    agents: tuple[str, ...]
    task: str
    items: list[Line | Group] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0


def dollars(amount: float | None) -> str:
    if amount is None:
        return "Unknown"
    if amount >= 1 or amount == 0:
        return f"${amount:,.2f}"
    return "<$0.0001" if 0 < amount < 0.0001 else f"${amount:.4f}"


def action_lines(action: Action, events: Sequence[Event]) -> list[Line]:
    lines = []
    for event in events:
        quoting = {name: action.redact(event.data[name]) for name in _QUOTING if name in event.data}
        if line := _action_line(event.type, event.at, {**event.data, **quoting}):
            lines.append(line)
    return lines


def run_page(entries: Sequence[AuditEntry], number: int, size: int) -> tuple[list[Line | Group], bool]:
    """Return one page of a run's lines in their groups, and whether more follow."""
    root = _grouped(entries)
    lines = list(_lines_in(root))
    shown = {id(line) for line in lines[(number - 1) * size : number * size]}
    return _only(root, shown).items, len(lines) > number * size


def _grouped(entries: Sequence[AuditEntry]) -> Group:
    groups: dict[str, Group] = {}
    for entry in entries:
        if entry.type == "run_started":
            group = groups[entry.run_id] = Group(entry.run_id, entry.agents, clip(entry.details["message"]))
            if parent := groups.get(entry.run_id.rpartition(".")[0]):
                parent.items.append(group)
        if line := _line(entry):
            groups.get(entry.run_id, groups[entries[0].run_id]).items.append(line)
        if entry.type == "model_replied":
            run_id = entry.run_id
            while run_id in groups:
                _add_usage(groups[run_id], entry)
                run_id = run_id.rpartition(".")[0]
    return groups[entries[0].run_id]


def _add_usage(group: Group, reply: AuditEntry) -> None:
    group.input_tokens += reply.details["usage"]["input_tokens"]
    group.output_tokens += reply.details["usage"]["output_tokens"]
    price = recorded_cost(reply.details, reply.timestamp)
    group.cost = None if price is None or group.cost is None else group.cost + price


def _lines_in(group: Group) -> Iterator[Line]:
    for item in group.items:
        if isinstance(item, Group):
            yield from _lines_in(item)
        else:
            yield item


def _only(group: Group, shown: set[int]) -> Group:
    items: list[Line | Group] = []
    for item in group.items:
        if isinstance(item, Group):
            if (part := _only(item, shown)).items:
                items.append(part)
        elif id(item) in shown:
            items.append(item)
    return replace(group, items=items)


def _action_line(type: str, at: datetime, data: Mapping[str, Any]) -> Line | None:
    if type not in _ACTION_EVENTS:
        return None
    title, tone = _ACTION_EVENTS[type]
    rule = (data.get("decision") or {}).get("rule")
    note, text = f"rule {rule}" if rule else "", data.get("reason", "")
    if type == "proposed":
        text = as_json(data["inputs"], None)
        note = f"as edited by {data['edited_by']}" if data.get("edited_by") else ""
    elif type == "completed":
        text = as_text(data.get("payload"))
    return Line(at, title, tone, clip(text), note, is_data=type in ("proposed", "completed"))


def _line(entry: AuditEntry) -> Line | None:
    data, at = entry.details, entry.timestamp
    if entry.type.startswith("action_"):
        line = _action_line(entry.type.removeprefix("action_"), at, data)
        return line and replace(line, tool=data["tool"], action_id=data["action_id"])
    if entry.type not in _RUN_EVENTS:
        return None
    title, tone, detail = _RUN_EVENTS[entry.type]
    text, note = "" if data.get(detail) is None else as_text(data[detail]), ""
    if entry.type == "run_finished" and data["status"] != "completed":
        title, tone = data["status"].replace("_", " ").capitalize(), "bad"
        note = f"by {data['by']}" if data.get("by") else ""
    elif entry.type == "model_replied":
        usage, price = data["usage"], recorded_cost(data, at)
        note = f"{data['model']} · {usage['input_tokens']:,} in, {usage['output_tokens']:,} out"
        note += "" if price is None else f" · {dollars(price)}"
    return Line(at, title, tone, clip(text), note)
