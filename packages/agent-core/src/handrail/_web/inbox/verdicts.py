"""What was decided about an action, and by whom, in the words that the pages use. No I/O."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from handrail_action_kernel import Action

WAITING = ("pending_approval", "unknown")
DECISIONS = {
    "approved": "Approved",
    "denied": "Denied",
    "edited": "Edited",
    "refused": "Refused by policy",
    "expired": "Expired",
    "withdrawn": "Withdrawn",
    "settled": "Settled",
}
"""The names under which the store finds decisions, with their labels."""
# Event -> the kind of decision, and its label.
_EVENTS = {
    "allowed": ("allowed", "Allowed by policy"),
    "signed": ("approved", "Signed"),
    "approved": ("approved", "Approved"),
    "denied": ("denied", "Denied"),
    "replaced": ("edited", "Edited"),
    "rejected": ("refused", "Refused by policy"),
    "expired": ("expired", "Expired"),
    "cancelled": ("withdrawn", "Withdrawn"),
    "abandoned": ("withdrawn", "Withdrawn"),
    "settled_happened": ("settled", "Settled: it happened"),
    "settled_not_happened": ("settled", "Settled: it did not happen"),
}
_BY_NOBODY = ("allowed", "rejected", "expired")


@dataclass(frozen=True)
class Verdict:
    event: str
    kind: str
    label: str
    by: str | None
    """The person, if one decided."""
    at: datetime
    reason: str

    @property
    def remark(self) -> str:
        """The reason without the ledger's own words for who decided."""
        if self.by is None:
            return self.reason if self.kind == "refused" else ""
        return self.reason.partition(self.by)[2].partition(": ")[2]


def verdicts_of(action: Action) -> list[Verdict]:
    """Return the decisions on an action in order. The gate's allow counts only where nobody else decided."""
    found = []
    for event in action.events:
        if editor := getattr(event, "edited_by", None):
            found.append(Verdict("edit", "edited", "Approved with changes", editor, event.at, ""))
        elif event.type in _EVENTS:
            kind, label = _EVENTS[event.type]
            if event.type == "rejected" and getattr(event, "decision", None) is None:
                label = "Refused by a check"
            by = None if event.type in _BY_NOBODY else event.by
            found.append(Verdict(event.type, kind, label, by, event.at, action.redact(event.reason)))
    return [each for each in found if each.kind != "allowed"] or found[-1:]
