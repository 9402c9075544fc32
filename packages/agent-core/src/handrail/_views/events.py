"""A run's events as its listeners see them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, cast

import anyio

from handrail._journal.events import EventType
from handrail._journal.ids import call_key, stream_of
from handrail._journal.listeners import Listener
from handrail._journal.messages import Json
from handrail._journal.reading import actions_of, read_events
from handrail._journal.roster import is_driven
from handrail._journal.sealing import TEXTS
from handrail._journal.sessions import session_secrets
from handrail._journal.signals import POLL_SECONDS
from handrail._journal.state import as_text
from handrail._run.request import RunRequest
from handrail._run.result import RunResult
from handrail._run.runner import Runner
from handrail._run.runs import Runs
from handrail_action_kernel import Action, Event, action_id
from handrail_action_kernel.internal import redact

_STOPS = ("run_finished", "run_waiting", "run_paused", "run_interrupted")
# What is stored only so that the run can go on. It may hold secrets, or whole histories.
_UNSHOWN = {"role", "echo", "source", "context", "images", "messages", "tools", "refused", "calls"}
_UNSHOWN |= {"preface", "previous_seq", "said"}


@dataclass(frozen=True)
class RunEvent:
    """One thing that happened in a run. Its ``type`` says what, and which ``details`` it has."""

    run_id: str
    seq: int
    """Its place in the run, for ``events(after=)``. A ``text_delta`` has that of the event before it."""
    type: EventType | Literal["text_delta"]
    timestamp: datetime
    details: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        """Return the event as JSON, with secret inputs redacted."""
        return {**vars(self), "timestamp": self.timestamp.isoformat()}


class Viewer:
    """Shows stored events with nothing secret in them. A call's inputs come from the ledger, redacted."""

    def __init__(self, runs: Runs, actions: list[Action]) -> None:
        """``actions`` are those that are known already. Their secrets are hidden in earlier events too."""
        self._ledger = runs.ledger
        self._actions = {action.id: action for action in actions}
        self.secrets = {secret for action in actions for secret in action.secrets}

    async def show(self, run_id: str, event: Event) -> RunEvent:
        data = event.data
        details: Json = {name: value for name, value in data.items() if name not in _UNSHOWN}
        match event.type:
            case "run_started":
                details |= {"message": data["message"]["text"], "user_id": event.user_id}
                if "files" in data["message"]:
                    details["files"] = data["message"]["files"]
                # A sub-agent's message is its call's inputs, of which some may be secret.
                call = await self._action(data["parent_action_id"])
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
                details |= _outcome(await self._action(data["action_id"]))
        for name in (*TEXTS, "inputs") if self.secrets else ():
            if name in details:
                details[name] = redact(details[name], self.secrets)
        return RunEvent(run_id, event.seq, cast(EventType, event.type), event.at, details)

    async def _action(self, id: str | None) -> Action | None:
        if id is None:
            return None
        known = self._actions.get(id)
        if known and known.phase in ("completed", "rejected") and not known.replaced_by:
            return known
        found = await self._ledger.get_many([id])
        self.secrets.update(secret for action in found for secret in action.secrets)
        return found[0] if found else None


def _outcome(action: Action | None) -> Json:
    if action is None:
        return dict.fromkeys(("inputs", "phase", "decision", "rule", "approver_id"))
    return {
        "inputs": action.shown_inputs,
        "phase": action.phase,
        "decision": action.decision.verdict if action.decision else None,
        "rule": action.decision.rule if action.decision else None,
        "approver_id": action.approver_id,
    }


async def follow(runs: Runs, run_id: str, after: int = 0) -> AsyncGenerator[RunEvent, None]:
    """Yield a run's events after one, then new ones as they come, until nobody is driving it."""
    with runs.listeners.listening(run_id) as listener:
        secrets = await runs.store.view(lambda reader: session_secrets(reader, run_id))
        async for event in _follow(runs, run_id, listener, after, secrets):
            yield event


async def stream(
    runner: Runner,
    request: RunRequest,
    after: int = 0,
    on_result: Callable[[RunResult[Any]], None] | None = None,
) -> AsyncGenerator[RunEvent, None]:
    """Drive a run, and yield its events after one with its streamed text. Leaving early interrupts it."""
    # Listening starts first, so that no streamed text is missed.
    with runner.runs.listeners.listening(request.run_id) as listener:
        task = await runner.begin(request)
        try:
            async for event in _follow(runner.runs, request.run_id, listener, after):
                yield event
            result = await task
            if on_result:
                on_result(result)
        finally:
            task.cancel()
            await asyncio.wait([task])


async def _follow(
    runs: Runs, run_id: str, listener: Listener, after: int, secrets: Iterable[str] = ()
) -> AsyncIterator[RunEvent]:
    store, name = runs.store, stream_of(run_id)
    last = (await store.read(name, after=max(0, after - 1)) or await read_events(store, run_id))[-1].type
    viewer = Viewer(runs, await actions_of(runs.ledger, run_id))
    viewer.secrets.update(secrets)

    def pieces(up_to: int) -> list[RunEvent]:
        ready = []
        while listener.pieces and listener.pieces[0][0] <= up_to:
            seq, text = listener.pieces.popleft()
            ready.append(RunEvent(run_id, seq, "text_delta", datetime.now(UTC), {"text": text}))
        return ready

    while True:
        listener.woken.clear()
        # Asked before the read, so that a driver's last events are never missed.
        driven = runs.signals.is_live(run_id) or await is_driven(store, run_id)
        for event in await store.read(name, after=after):
            for piece in pieces(event.seq - 1):
                yield piece
            after, last = event.seq, event.type
            yield await viewer.show(run_id, event)
        for piece in pieces(after):
            yield piece
        # On a shared store, another worker takes over from one that has died.
        if last == "run_finished" or (not driven and (last in _STOPS or not store.is_shared)):
            return
        with anyio.move_on_after(POLL_SECONDS):
            await listener.woken.wait()
