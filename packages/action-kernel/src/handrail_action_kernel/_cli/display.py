"""Actions as a terminal shows them. What a model or a user wrote never acts on the terminal."""

from __future__ import annotations

import argparse
import json
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from .._base.printable import printable_lines

if TYPE_CHECKING:
    from .._actions.action import Action


class Progress:
    """Tells of long work on standard error, at most once a second."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, line: str) -> None:
        if time.monotonic() - self._last >= 1:
            self._last = time.monotonic()
            print(line, file=sys.stderr, flush=True)


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"


def readable(value: Any) -> str:
    """A JSON value on one line, with its letters left as they are."""
    return json.dumps(value, ensure_ascii=False)


def describe(action: Action) -> str:
    """All that a person needs to decide. Inputs are whole, since what is cut off would be approved unseen."""
    decision = action.decision
    details = {
        "inputs": readable(action.shown_inputs),
        "intent": action.intent,
        "undoes": action.undoes,
        "undone by": action.undone_by,
        "user": action.user_id,
        "agent": " > ".join(action.agents or [action.proposed_by]),
        "run": action.run_id,
        "session": action.session_id,
        "rule": decision and decision.rule,
        "reason": action.reason,
        "approvers": decision and ", ".join(decision.approvers or ()),
        "signed": ", ".join(signature.by for signature in action.signatures),
        "proposed": moment(action.created_at),
        "expires": action.expires_at and moment(action.expires_at),
    }
    lines = [f"{action.id}  {action.tool}  {action.phase}"]
    lines += [f"  {name:<10}{value}" for name, value in details.items() if value]
    return printable_lines(lines)


def report(args: argparse.Namespace, action: Action, sentence: str) -> int:
    """Print what a decision came to."""
    print(json.dumps(action.to_json(), indent=2) if args.json else f"{describe(action)}\n{sentence}")
    return 0
