"""What a model is told about its call, in the same words under every host."""

from __future__ import annotations

import json

from .action import Action


def note_for_model(action: Action) -> str:
    """What a model must know of its call, beyond the result. Give it the payload too if ``has_result``.

    The note is empty for a call that ran as it was made, and returned.
    """
    lines = []
    if action.replaces:
        inputs = json.dumps(action.shown_inputs, ensure_ascii=False)
        lines.append(f"An approver changed the inputs to {inputs}.")
    if not action.has_result:
        lines.append(_outcome(action))
    return "\n".join(lines)


def _outcome(action: Action) -> str:
    reason = action.reason
    match action.phase:
        case "completed":
            return f"This call happened, so do not repeat it. There is no result to show. {reason}"
        case "failed" if action.partial:
            return f"Failed: {reason}\nPart of it may have happened. Find out what did before you repeat it."
        case "failed":
            return f"Failed: {reason}"
        case "rejected" | "expired":
            return f"Refused: {reason}"
        case "unknown" | "unreported" | "executing":
            return "Cut off: it is unknown whether this took effect. Do not repeat it."
        case "pending_approval":
            return f"Not run yet: this call needs a person's approval. {reason}".rstrip()
    return f"Not run yet. {reason}".rstrip()
