"""An action's phases, and the events that move it between them."""

from __future__ import annotations

from typing import Literal, get_args

Phase = Literal[
    "proposed",
    "pending_approval",
    "approved",
    "executing",
    "completed",
    "failed",
    "rejected",
    "expired",
    "unknown",
    "unreported",
]
"""Where an action stands."""
PHASES: tuple[Phase, ...] = get_args(Phase)
NEED_A_PERSON: tuple[Phase, ...] = ("pending_approval", "unknown")

# Event -> {phase before: phase after}. What is not here cannot be written.
MOVES: dict[str, dict[Phase, Phase]] = {
    # The gate. Once a tool may have had its effect, no later refusal can say that it did not.
    "allowed": {"proposed": "approved", "approved": "approved", "unknown": "unknown"},
    "asked": {"proposed": "pending_approval", "approved": "pending_approval", "unknown": "unknown"},
    "rejected": {"proposed": "rejected", "approved": "rejected", "unknown": "unknown"},
    "validated": {"proposed": "proposed", "approved": "approved"},
    "redeclared": {"proposed": "proposed", "approved": "approved", "unknown": "unknown"},
    "noted": {"proposed": "proposed", "pending_approval": "pending_approval", "approved": "approved"},
    "checked": {"approved": "approved", "unknown": "unknown"},
    # People, and time.
    "signed": {"pending_approval": "pending_approval"},
    "approved": {"pending_approval": "approved"},
    "denied": {"pending_approval": "rejected"},
    "replaced": {"pending_approval": "rejected"},
    "cancelled": {"proposed": "rejected", "pending_approval": "rejected", "approved": "rejected"},
    "abandoned": {"unknown": "failed"},
    "expired": {"proposed": "expired", "pending_approval": "expired", "approved": "expired"},
    "settled_happened": {"unknown": "completed"},
    "settled_not_happened": {"unknown": "failed"},
    # The tool. An outcome that finds the action "unknown" has come late.
    "claimed": {"approved": "executing", "unknown": "executing"},
    "completed": {"executing": "completed", "unknown": "completed", "unreported": "completed"},
    "failed": {"executing": "failed", "unknown": "failed", "unreported": "failed"},
    "suspended": {"executing": "approved", "unknown": "approved"},
    "released": {"executing": "approved", "unknown": "approved"},
    "interrupted": {"executing": "unknown"},
    "unreported": {"executing": "unreported"},
    "late_outcome": {phase: phase for phase in PHASES},
    # Links to later actions.
    "retried": {"failed": "failed", "rejected": "rejected", "expired": "expired"},
    "repeated": {"failed": "failed"},
    "undo_proposed": {"completed": "completed"},
}
