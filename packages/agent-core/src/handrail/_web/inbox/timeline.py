"""Events of runs and actions as lines that a person reads. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail._base.messages import Usage
from handrail._journal.state import as_text
from handrail._models.prices import recorded_cost
from handrail._views.audit import AuditEntry
from handrail._web.text import as_json, clip

# Event -> what happened, and its tone. The ledger's bookkeeping, such as a claim, is left out.
_ACTION_EVENTS = {
    "proposed": ("Proposed", ""),
    "allowed": ("Allowed", "good"),
    "asked": ("Needs approval", "wait"),
    "rejected": ("Rejected", "bad"),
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
    "late_outcome": ("Late outcome", "wait"),
}
# Event -> what happened, its tone, and the detail that says more.
_RUN_EVENTS = {
    "run_started": ("Started", "", "message"),
    "model_replied": ("Model replied", "", "text"),
    "skill_loaded": ("Loaded a skill", "", "name"),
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
    agents: tuple[str, ...] = ()
    tool: str | None = None
    action_id: str | None = None


def dollars(amount: float | None) -> str:
    if amount is None:
        return "Unknown"
    return f"${amount:,.2f}" if amount >= 1 else "<$0.0001" if 0 < amount < 0.0001 else f"${amount:.4f}"


def action_line(type: str, at: datetime, data: Mapping[str, Any], **place: Any) -> Line | None:
    if type not in _ACTION_EVENTS:
        return None
    title, tone = _ACTION_EVENTS[type]
    rule = data.get("decision", {}).get("rule")
    if type == "proposed":
        text = as_json(data["inputs"], None)
    else:
        text = as_text(data.get("payload")) if type == "completed" else data["reason"]
    is_data = type in ("proposed", "completed")
    return Line(at, title, tone, clip(text), f"rule {rule}" if rule else "", is_data, **place)


def run_lines(entries: Iterable[AuditEntry]) -> list[Line]:
    return [line for entry in entries if (line := _line(entry))]


def _line(entry: AuditEntry) -> Line | None:
    data, at = entry.details, entry.timestamp
    if entry.type.startswith("action_"):
        place = {"agents": entry.agents, "tool": data["tool"], "action_id": data["action_id"]}
        return action_line(entry.type.removeprefix("action_"), at, data, **place)
    if entry.type not in _RUN_EVENTS:
        return None
    title, tone, detail = _RUN_EVENTS[entry.type]
    text, note = data.get(detail) or "", ""
    if entry.type == "run_started" and len(entry.agents) > 1:
        text = ""  # It is the inputs of the call above, which are shown there without their secrets.
    elif entry.type == "run_finished" and data["status"] != "completed":
        title, tone = data["status"].replace("_", " ").capitalize(), "bad"
    elif entry.type == "model_replied":
        usage = Usage(**data["usage"])
        price = recorded_cost(data, at)
        note = f"{data['model']} · {usage.input_tokens:,} in, {usage.output_tokens:,} out"
        note += "" if price is None else f" · {dollars(price)}"
    return Line(at, title, tone, clip(text), note, agents=entry.agents)
