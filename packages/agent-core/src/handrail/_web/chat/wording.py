"""Calls, decisions and waits in the words of somebody who has never read a policy. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from handrail._journal.waits import ForAnswer, ForSignIn, wait_of
from handrail._tools.ask_user import ask_user
from handrail._tools.default_gate import RULE as DEFAULT_RULE
from handrail._web.chat.thread import Wait
from handrail._web.chat.transcript import Call
from handrail_action_kernel import Action

_ASKED = ("approved", "executing", "completed")


class Outcome(NamedTuple):
    label: str
    tone: str = ""
    """``good``, ``wait`` or ``bad``, as in the style sheet."""
    detail: str = ""


def spoken(name: str) -> str:
    """Return "Issue refund" for ``issue_refund``."""
    words = " ".join(name.replace("_", " ").split())
    return words[:1].upper() + words[1:]


def worth_a_row(calls: list[Call]) -> list[Call]:
    """Leave out the model's own questions that were put, as they show as questions."""
    return [
        call
        for call in calls
        if not (call.name == ask_user.name and call.action and call.action.phase in _ASKED)
    ]


def outcome_of(call: Call) -> Outcome:
    action = call.action
    if action is None:
        return Outcome("Not started") if call.result is None else Outcome("Not run")
    match action.phase:
        case "completed":
            return Outcome("Done", "good", _permission(action))
        case "pending_approval":
            return Outcome("Needs approval", "wait")
        case "rejected":
            return _refusal(action)
        case "expired":
            return Outcome("Expired", "bad", "Nobody approved it in time, so it did not run.")
        case "failed":
            return Outcome("Failed", "bad", f"{_permission(action)} {action.reason}")
        case "unknown":
            return Outcome("Outcome unknown", "wait", f"{_permission(action)} It may have happened.")
    match wait_of(action):
        case ForAnswer():
            return Outcome("Needs your answer", "wait")
        case ForSignIn():
            return Outcome("Needs you to sign in", "wait", _permission(action))
    return Outcome("Running" if action.phase == "executing" else "Waiting", "wait", _permission(action))


def _permission(action: Action) -> str:
    signers = " and ".join(dict.fromkeys(signature.by for signature in action.signatures))
    if not signers:
        return "Allowed without approval." if action.decision else ""
    return f"Changed and approved by {signers}." if action.replaces else f"Approved by {signers}."


def _refusal(action: Action) -> Outcome:
    kinds = {event.type for event in action.events}
    if "denied" in kinds:
        return Outcome("Denied", "bad", action.reason)
    if "cancelled" in kinds:
        return Outcome("Withdrawn", "", action.reason)
    by_policy = action.decision is not None and action.decision.verdict == "deny"
    return Outcome("Not allowed" if by_policy else "Not run", "bad", action.reason)


def heading_of(wait: Wait) -> str:
    """Return what a wait asks of the person, or tells them."""
    pending, decision = wait.pending, wait.action.decision
    match pending.kind:
        case "question":
            return pending.question or ""
        case "sign_in":
            return "Sign in to go on"
        case "unknown":
            return "Somebody has to check whether this happened"
        case "suspended":
            return "This cannot go on yet"
    if wait.void:
        return "This can no longer run"
    if wait.may_decide:
        return "Do you approve this?"
    approvers = [name.removeprefix("group:") for name in (decision and decision.approvers) or ()]
    return f"Waiting for approval from {' or '.join(approvers) or 'somebody else'}"


def reason_of(wait: Wait) -> str:
    """Return why it waits. The default gate's reason ends in advice for the agent's author."""
    pending = wait.pending
    if wait.void:
        return wait.void
    if pending.kind == "approval" and pending.rule == DEFAULT_RULE and ". " in pending.reason:
        return pending.reason.partition(". ")[0] + "."
    return "" if pending.kind == "question" else pending.reason
