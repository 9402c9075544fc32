"""Trying a keyed call anew. The new try is an action of its own, which meets the gate like any other."""

from __future__ import annotations

from dataclasses import replace
from hashlib import sha256

from .._actions.history import History


def may_retry(history: History) -> bool:
    """Whether the action is over, and another try cannot repeat an effect."""
    if history.phase in ("rejected", "expired"):
        return history.proposal.undoes is not None  # An undo has only its one key to be asked for under.
    return history.phase == "failed" and (history.declaration.idempotent or not history.is_partial)


def new_try(failed: History, proposed: History) -> History:
    """``proposed`` as the next try. Rivals give it the same id, so that only one of them can record it."""
    id = sha256(f"retry of {failed.id}".encode()).hexdigest()[:24]
    return History.of([replace(proposed.proposal, id=id, retries=failed.id)])
