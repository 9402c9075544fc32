"""A run's events as its listeners see them."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import anyio

from handrail._journal.events import EventType, Json, call_key, stream_of
from handrail._journal.journal import is_driven, no_such_run
from handrail._journal.signals import POLL_SECONDS, Control, Listener
from handrail._journal.waits import current_action
from handrail._run.outcomes import as_text
from handrail_action_kernel import ActionKernel, Event, action_id

_STOPS = ("run_finished", "run_waiting", "run_paused", "run_interrupted")
# What is stored only so that the run can go on. It may hold secrets, or whole histories.
_UNSHOWN = {"role", "echo", "source", "context", "images", "messages", "tools", "refused", "calls"}


@dataclass(frozen=True)
class RunEvent:
    """One thing that happened in a run. docs/runs.md lists each type's ``details``."""

    run_id: str
    seq: int
    """Its place in the run, for ``events(after=)``. A ``text_delta`` has that of the event before it."""
    type: EventType | Literal["text_delta"]
    timestamp: datetime
    details: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "timestamp": self.timestamp.isoformat()}


async def shown(ledger: ActionKernel, run_id: str, event: Event) -> RunEvent:
    """Return a stored event with nothing secret in it. A call's inputs come from the ledger, redacted."""
    data = event.data
    details: Json = {name: value for name, value in data.items() if name not in _UNSHOWN}
    match event.type:
        case "run_started":
            details |= {"message": data["message"]["text"], "user_id": event.user_id}
            # A sub-agent's message is its call's inputs, of which some may be secret.
            call = data["parent_action_id"] and await current_action(ledger, data["parent_action_id"])
            if call and call.shown_inputs != call.inputs:
                details["message"] = as_text(call.shown_inputs)
        case "instructions_set" | "instructions_updated":
            details = {"characters": len(data["text"])}
        case "model_replied":
            details["calls"] = [
                {
                    "id": call["id"],
                    "name": call["name"],
                    "action_id": action_id(call_key(run_id, data["step"], position), event.user_id),
                }
                for position, call in enumerate(data["calls"])
            ]
        case "tool_returned":
            action = await current_action(ledger, data["action_id"]) if data["action_id"] else None
            decision = action.decision if action else None
            details |= {
                "inputs": action.shown_inputs if action else None,
                "phase": action.phase if action else None,
                "decision": decision.verdict if decision else None,
                "rule": decision.rule if decision else None,
                "approver_id": action.approver_id if action else None,
            }
    return RunEvent(run_id, event.seq, event.type, event.at, details)  # type: ignore[arg-type]


async def follow(control: Control, run_id: str, listener: Listener, after: int) -> AsyncIterator[RunEvent]:
    """Yield a run's events after one, then new ones as they come, until nobody is driving it."""
    store, stream = control.store, stream_of(run_id)
    ledger = ActionKernel(None, store=store)
    known = await store.read(stream, after=max(0, after - 1)) or await store.read(stream)
    if not known:
        raise no_such_run(run_id)
    last = known[-1].type
    del known

    def pieces(up_to: int) -> list[RunEvent]:
        ready = []
        while listener.pieces and listener.pieces[0][0] <= up_to:
            seq, text = listener.pieces.popleft()
            ready.append(RunEvent(run_id, seq, "text_delta", datetime.now(UTC), {"text": text}))
        return ready

    while True:
        listener.woken.clear()
        # Asked before the read, so that a driver's last events are never missed.
        driven = run_id in control.live or await is_driven(store, run_id)
        for event in await store.read(stream, after=after):
            for piece in pieces(event.seq - 1):
                yield piece
            after, last = event.seq, event.type
            yield await shown(ledger, run_id, event)
        for piece in pieces(after):
            yield piece
        # On a shared store, another worker takes over from one that has died.
        if last == "run_finished" or (not driven and (last in _STOPS or not store.is_shared)):
            return
        with anyio.move_on_after(POLL_SECONDS):
            await listener.woken.wait()
