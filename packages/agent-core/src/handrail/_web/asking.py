"""One action may ask more than once, and a yes counts only for the question that was shown."""

from __future__ import annotations

from handrail_action_kernel import Action, Ledger

CHANGED = "The question has changed since your page showed it. Read it again."


async def has_signed(ledger: Ledger, action: Action, name: str) -> bool:
    """Say whether a person's yes counts for the question that is open, which then waits for others."""
    if action.phase != "pending_approval" or all(each.by != name for each in action.signatures):
        return False
    approval = await ledger.approval(action)
    return name in approval.signed and len(approval.signed) < approval.quorum
