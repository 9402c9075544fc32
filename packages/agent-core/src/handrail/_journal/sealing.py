"""Storing a run's events with their secrets apart, where no export or view reads them. No I/O."""

from __future__ import annotations

from collections.abc import Collection

from handrail._base.errors import RunError
from handrail._journal.events import CLASSES, JournalEvent
from handrail._journal.messages import Json
from handrail_action_kernel import Event
from handrail_action_kernel.internal import redact

TEXTS = ("text", "message", "output", "reason", "error", "question", "answer", "preface", "context", "said")
"""The fields in which a person, a model or a tool may have quoted a secret."""
_SECRETS = "secrets"


def split(event: JournalEvent, secrets: Collection[str], *, with_secrets: bool) -> tuple[Json, Json]:
    """Return an event's data as anyone may read it, and the real values of what that hides."""
    data = event.to_json()
    sealed: Json = {_SECRETS: sorted(secrets)} if with_secrets else {}
    if secrets and "calls" in data:  # The model's reasoning, in the echo, may quote one too.
        sealed |= {"calls": data["calls"], "echo": data["echo"]}
        data |= {"calls": [{**call, "arguments": {}} for call in data["calls"]], "echo": None}
    if "messages" in data:
        sealed["messages"], data["messages"] = data["messages"], []
    for name in TEXTS if secrets else ():
        if name in data and (shown := redact(data[name], secrets)) != data[name]:
            sealed[name], data[name] = data[name], shown
    return data, sealed


def unseal(stored: Event) -> JournalEvent:
    """Return a stored event, whole."""
    data = {**stored.data, **(stored.sealed or {})}
    data.pop(_SECRETS, None)
    try:
        return CLASSES[stored.type].from_json(data)
    except (LookupError, TypeError, ValueError):
        raise damaged(stored.stream) from None


def secrets_of(stored: Event) -> list[str]:
    """Return the secrets that a run had met by this event, if the event notes them."""
    found: list[str] = (stored.sealed or {}).get(_SECRETS, [])
    return found


def damaged(stream: str) -> RunError:
    return RunError(f"The events of {stream} are damaged. Run `handrail-gate audit --verify`.")
