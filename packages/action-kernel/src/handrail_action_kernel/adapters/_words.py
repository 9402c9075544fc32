"""What a host's model and its user read about a call."""

from __future__ import annotations

import getpass
import json

from .._actions.action import Action
from .._actions.words import note_for_model
from .._base.printable import printable
from .._gate.votes import why_not

TWIN = (
    "Not run again: this call is identical to an earlier one in the same reply. "
    "Identical calls run only once, so the result of that one stands for both."
)
PRUNED = "Not run again: this call was dealt with long ago, and its record has since been removed."


def question(action: Action) -> str:
    """What an approver reads."""
    inputs = json.dumps(action.shown_inputs, ensure_ascii=False)
    return printable(f"{action.reason}. Run {action.tool} with {inputs}? (Handrail action {action.id})")


def message(action: Action) -> str:
    """What the model reads when there is no result to give it."""
    note = note_for_model(action)
    if action.phase == "pending_approval":
        command = f"handrail-gate approve {action.id}"
        return f"{note}\nAsk the user to run `{command}`, then make the same call again."
    if action.phase in ("unknown", "executing"):
        command = f"handrail-gate settle {action.id}"
        return f"{note}\n{action.reason}\nA person can record what happened with `{command}`."
    if action.phase == "rejected" and not action.replaces:
        return f"Denied, and not run: {action.reason}"
    return note or "This call has already run, so it was not run again."


def local_user() -> str:
    """The person at a host that runs on their own machine, as the commands name them."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "local-user"


def may_answer(action: Action) -> bool:
    """Whether that person's yes would count."""
    return why_not(action, action.decision, local_user(), ()) is None
