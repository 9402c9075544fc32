"""What a model is told about its call, in the same words under every host."""

from __future__ import annotations

import json

from .action import Action

CUT_OFF = "Cut off: it is unknown whether this took effect. Do not repeat it."
_PARTIAL = "Part of it may have happened. Find out what did before you repeat it."


def note_for_model(action: Action) -> str:
    """What a model must know of its call, beyond the result. Give it the payload too if ``has_result``.

    The note is empty for a call that ran as it was made, and returned.
    """
    lines = [_edit(action)] if action.replaces else []
    if not action.has_result:
        lines.append(_outcome(action))
    return "\n".join(lines)


def note_beside_result(action: Action, *, edited: bool = False) -> str:
    """What a host must add to a tool's own result or error. ``edited`` means an edit in the host."""
    lines = [_edit(action)] if action.replaces or edited else []
    if action.phase == "failed" and action.partial:
        lines.append(_PARTIAL)
    return "\n".join(lines)


def _edit(action: Action) -> str:
    return f"An approver changed the inputs to {json.dumps(action.shown_inputs, ensure_ascii=False)}."


def _outcome(action: Action) -> str:
    reason = action.reason
    match action.phase:
        case "completed":
            return f"This call happened, so do not repeat it. There is no result to show. {reason}"
        case "failed" if action.partial:
            return f"Failed: {reason}\n{_PARTIAL}"
        case "failed":
            return f"Failed: {reason}"
        case "rejected" | "expired":
            return f"Refused: {reason}"
        case "unknown" | "unreported" | "executing":
            return CUT_OFF
        case "pending_approval":
            return f"Not run yet: this call needs a person's approval. {reason}".rstrip()
    return f"Not run yet. {reason}".rstrip()
