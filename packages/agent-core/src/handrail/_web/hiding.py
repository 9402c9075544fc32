"""An action knows only its own secrets, but may quote another call's, or a secret answer."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from handrail._journal.ids import stream_of
from handrail._journal.sealing import secrets_of
from handrail._journal.sessions import session_secrets
from handrail_action_kernel import Action, Reader, Store
from handrail_action_kernel.internal import redact


def without(secrets: Collection[str], action: Action) -> Action:
    """Return an action for display, whose ``redact`` knows these secrets too.

    One that waits for approval stays as it is, or a model could hide any input from its approver by first
    passing it to another tool as a secret.
    """
    if not secrets or action.phase == "pending_approval":
        return action
    return replace(
        action,
        shown_inputs=redact(action.shown_inputs, secrets),
        reason=redact(action.reason, secrets),
        intent=redact(action.intent, secrets),
        secrets=(*action.secrets, *secrets),
    )


class Hider:
    """Serves one response, and reads each run once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_run: dict[str, frozenset[str]] = {}

    async def secrets(self, run_id: str) -> frozenset[str]:
        """Return all the secrets that a root run, its sub-agents and its session have met."""

        def read(reader: Reader) -> frozenset[str]:
            events = reader.read_many([stream_of(run_id)]).get(stream_of(run_id), ())
            return frozenset(session_secrets(reader, run_id)).union(*map(secrets_of, events))

        if run_id not in self._by_run:
            self._by_run[run_id] = await self._store.view(read)
        return self._by_run[run_id]

    async def shown(self, actions: Iterable[Action]) -> list[Action]:
        found = []
        for action in actions:
            run_id = action.labels.get("root_run_id") if action.phase != "pending_approval" else None
            found.append(without(await self.secrets(run_id[:200]), action) if run_id else action)
        return found
