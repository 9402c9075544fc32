"""What was said and done in a thread, with secrets redacted. The page and AG-UI both show this."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal

from handrail._journal.state import as_text
from handrail._run.outcomes import OVER
from handrail._views.events import RunEvent, Viewer
from handrail._web.chat.thread import Standing, Thread
from handrail._web.chat.worker import KEY_PREFIX, UNFINISHED
from handrail._web.hiding import Hider, without
from handrail_action_kernel import Action, Listed

_SHOWN = ("run_started", "model_replied", "tool_returned", "question_answered", "run_finished")
_TICKS_PER_LOOK = 5


@dataclass(kw_only=True)
class Call:
    id: str
    """That of its first action, as a provider's own ids may repeat."""
    name: str
    action: Action | None
    """As it is now, after any edit. ``None`` if it has not reached the gate."""
    inner: list[Call]
    """The calls made from inside it, as by a sub-agent."""
    result: str | None = None


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str
    role: Literal["user", "assistant", "tool", "cancelled", "gave_up"]
    """The last two say why a run ended without an answer."""
    text: str
    files: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    """Those that an assistant makes, or the one that a tool's result answers."""


@dataclass(frozen=True, kw_only=True)
class View:
    standing: Standing
    entries: list[Entry]
    drafts: dict[str, list[str]]
    """The pieces of the replies that this process has streamed, by their entries' ids."""

    @property
    def draft(self) -> str | None:
        """The id of the reply that is being written."""
        ids = (f"{run.state.id}-{run.state.seq + 1}" for run in self.standing.having("working"))
        stored = {entry.id for entry in self.entries}
        return next((id for id in ids if id in self.drafts and id not in stored), None)


class Transcript:
    """Reads one thread again and again. A run that is over, with all its calls, is read only once."""

    def __init__(self, thread: Thread, last: int | None = None) -> None:
        """``last`` keeps it to that many of the latest runs, and those that are unfinished."""
        self._thread, self._last = thread, last
        self._settled: dict[str, list[tuple[int, Entry]]] = {}
        """By run, each entry with its event's position in the store."""
        self._secrets: set[str] = set()
        self._settled_under = 0
        """How many secrets were known when the first of those entries was made."""

    async def view(self) -> View:
        standing = await self._thread.standing()
        return View(standing=standing, entries=await self._entries(standing), drafts={})

    async def follow(self, seen: str | None = None) -> AsyncIterator[View]:
        """Yield the thread as it is, then as it changes, until nothing in it is under way.

        If it is at rest and ``seen`` is its mark, yield nothing.
        """
        thread, view, ticks = self._thread, None, 0
        while True:
            drafts = thread.activity.drafts()
            # A new draft has to come after the calls and results that led to it.
            if view is None or drafts.keys() != view.drafts.keys() or ticks % _TICKS_PER_LOOK == 0:
                standing = await thread.standing()
                if view is None and standing.mark == seen and not standing.is_working:
                    return
                if view is None or view.standing.mark != standing.mark:
                    view = View(standing=standing, entries=await self._entries(standing), drafts=drafts)
            view = dataclasses.replace(view, drafts=drafts)
            yield view
            if not view.standing.is_working:
                return
            was_busy = bool(thread.activity.tasks)
            await thread.tick()
            ticks = 0 if was_busy and not thread.activity.tasks else ticks + 1

    async def _entries(self, standing: Standing) -> list[Entry]:
        """Return the thread in the order in which it happened. Compaction takes nothing from it."""
        first = len(standing.rows) - (self._last or len(standing.rows))
        rows = [row for place, row in enumerate(standing.rows) if place >= first or row.phase in UNFINISHED]
        if rows:
            self._secrets |= await Hider(self._thread.runs.store).secrets(rows[-1].id)
        if len(self._secrets) > self._settled_under:  # The user may have typed one before its call.
            self._settled_under = len(self._secrets)
            self._settled.clear()
        fresh = await self._read([row for row in rows if row.id not in self._settled])
        placed = [pair for row in rows for pair in fresh.get(row.id) or self._settled.get(row.id, [])]
        return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]

    async def _read(self, rows: list[Listed]) -> dict[str, list[tuple[int, Entry]]]:
        runs = self._thread.runs
        streams = await runs.store.view(lambda reader: reader.read_many(row.name for row in rows))
        found = {}
        for row in rows:
            actions = await runs.ledger.actions(run_id=row.id, limit=None)
            self._secrets.update(secret for action in actions for secret in action.secrets)
            viewer, reader = (
                Viewer(runs, actions),
                _Reader([without(self._secrets, each) for each in actions]),
            )
            viewer.secrets = self._secrets
            found[row.id] = [
                (event.position, entry)
                for event in streams.get(row.name, ())
                if event.type in _SHOWN
                for entry in reader.entries(await viewer.show(row.id, event))
            ]
            if row.phase not in UNFINISHED and all(action.phase in OVER for action in actions):
                self._settled[row.id] = found[row.id]
        return found


class _Reader:
    def __init__(self, actions: list[Action]) -> None:
        """``actions`` are one run's, newest first."""
        self._actions = {action.id: action for action in actions}
        self._inside: defaultdict[str | None, list[Action]] = defaultdict(list)
        for action in reversed(actions):
            if not (action.replaces or action.retries):
                self._inside[action.parent].append(action)
        self._last_calls: list[Call] = []

    def entries(self, event: RunEvent) -> list[Entry]:
        details, id = event.details, f"{event.run_id}-{event.seq}"
        match event.type:
            case "run_started":
                if (key := details.get("key") or "").startswith(KEY_PREFIX):
                    id = key.split(":", 2)[-1]
                files = [file["name"] for file in details.get("files", ())]
                return [Entry(id=id, role="user", text=details["message"], files=files)]
            case "model_replied":
                calls = [self._call(call["action_id"], call["name"]) for call in details["calls"]]
                self._last_calls = calls
                return [Entry(id=id, role="assistant", text=details["text"], calls=calls)]
            case "tool_returned":
                call = self._last_calls[details["position"]]
                call.result = details["text"]
                return [Entry(id=id, role="tool", text=details["text"], calls=[call])]
            case "question_answered":
                return [
                    Entry(id=f"{id}-asked", role="assistant", text=details["question"]),
                    Entry(id=id, role="user", text=_as_said(details["answer"])),
                ]
        if not details["reason"]:
            return []
        role: Literal["cancelled", "gave_up"] = "cancelled" if details["status"] == "cancelled" else "gave_up"
        return [Entry(id=id, role=role, text=details["reason"])]

    def _call(self, id: str, name: str) -> Call:
        action, inner = self._actions.get(id), list(self._inside[id])
        while action and action.replaced_by in self._actions:
            action = self._actions[action.replaced_by]
            inner += self._inside[action.id]
        return Call(id=id, name=name, action=action, inner=[self._call(each.id, each.tool) for each in inner])


def _as_said(answer: object) -> str:
    """Return an answer as the form had it."""
    if isinstance(answer, bool):
        return "Yes" if answer else "No"
    if isinstance(answer, dict):
        return "\n".join(f"{name}: {_as_said(value)}" for name, value in answer.items() if value is not None)
    if isinstance(answer, list):
        return ", ".join(map(_as_said, answer))
    return "No answer" if answer is None else as_text(answer)
