"""What was said and done in a thread, with secrets redacted. The page and AG-UI both show this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal

from handrail._journal.state import as_text
from handrail._views.events import RunEvent, Viewer
from handrail._web.chat.thread import Standing, Thread
from handrail._web.chat.worker import KEY_PREFIX
from handrail_action_kernel import Action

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
    run_id: str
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


async def follow(thread: Thread, seen: str | None = None) -> AsyncIterator[View]:
    """Yield a thread as it is, then as it changes, until nothing in it is under way.

    If it is at rest and ``seen`` is its mark, yield nothing.
    """
    view, ticks = None, 0
    while True:
        drafts = thread.activity.drafts()
        # A new draft has to come after the calls and results that led to it.
        if view is None or drafts.keys() != view.drafts.keys() or ticks % _TICKS_PER_LOOK == 0:
            standing = await thread.standing()
            if view is None and standing.mark == seen and not standing.is_working:
                return
            is_same = view is not None and view.standing.mark == standing.mark
            entries = view.entries if view and is_same else await entries_of(thread, standing)
        else:
            standing, entries = view.standing, view.entries
        view = View(standing=standing, entries=entries, drafts=drafts)
        yield view
        if not standing.is_working:
            return
        was_busy = bool(thread.activity.tasks)
        await thread.tick()
        ticks = 0 if was_busy and not thread.activity.tasks else ticks + 1


async def entries_of(thread: Thread, standing: Standing) -> list[Entry]:
    """Return the thread in the order in which it happened. Compaction takes nothing from it."""
    runs, rows = thread.runs, standing.rows
    streams = await runs.store.view(lambda reader: reader.read_many(row.name for row in rows))
    actions = await runs.ledger.actions(session_id=thread.id, user_id=thread.person.name, limit=None)
    viewer, reader = Viewer(runs, actions), _Reader(actions)
    stored = [(row.id, event) for row in rows for event in streams.get(row.name, ()) if event.type in _SHOWN]
    found = []
    for run_id, event in sorted(stored, key=lambda pair: pair[1].position):
        found += reader.entries(await viewer.show(run_id, event))
    return found


class _Reader:
    def __init__(self, actions: list[Action]) -> None:
        """``actions`` are the thread's, newest first."""
        self._actions = {action.id: action for action in actions}
        self._inside: defaultdict[str | None, list[Action]] = defaultdict(list)
        for action in reversed(actions):
            if not (action.replaces or action.retries):
                self._inside[action.parent].append(action)
        self._last_calls: dict[str, list[Call]] = {}

    def entries(self, event: RunEvent) -> list[Entry]:
        details, run_id, id = event.details, event.run_id, f"{event.run_id}-{event.seq}"
        match event.type:
            case "run_started":
                if (key := details.get("key") or "").startswith(KEY_PREFIX):
                    id = key.split(":", 2)[-1]
                files = [file["name"] for file in details.get("files", ())]
                return [Entry(id=id, role="user", text=details["message"], run_id=run_id, files=files)]
            case "model_replied":
                calls = [self._call(call["action_id"], call["name"]) for call in details["calls"]]
                self._last_calls[run_id] = calls
                return [Entry(id=id, role="assistant", text=details["text"], run_id=run_id, calls=calls)]
            case "tool_returned":
                call = self._last_calls[run_id][details["position"]]
                call.result = details["text"]
                return [Entry(id=id, role="tool", text=details["text"], run_id=run_id, calls=[call])]
            case "question_answered":
                return [
                    Entry(id=f"{id}-asked", role="assistant", text=details["question"], run_id=run_id),
                    Entry(id=id, role="user", text=as_text(details["answer"]), run_id=run_id),
                ]
        if not details["reason"]:
            return []
        role: Literal["cancelled", "gave_up"] = "cancelled" if details["status"] == "cancelled" else "gave_up"
        return [Entry(id=id, role=role, text=details["reason"], run_id=run_id)]

    def _call(self, id: str, name: str) -> Call:
        action, inner = self._actions.get(id), list(self._inside[id])
        while action and action.replaced_by in self._actions:
            action = self._actions[action.replaced_by]
            inner += self._inside[action.id]
        return Call(id=id, name=name, action=action, inner=[self._call(each.id, each.tool) for each in inner])
