"""Driving the chat's runs in tasks of their own, so that none depends on a connection."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import os
import time
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

import anyio
import anyio.lowlevel

from handrail._base.background import spawn
from handrail._base.errors import HandrailError
from handrail._journal.roster import is_driven
from handrail._journal.state import RunState
from handrail._run.request import RunRequest
from handrail._run.runner import Runner
from handrail._views.paging import rows_of
from handrail._web.callbacks import cause_of
from handrail_action_kernel import KernelError, Query, StoreError

KEY_PREFIX = "chat:"
"""What the key of each run that the chat begins starts with. Only those go on unasked."""
UNFINISHED = ("running", "waiting", "interrupted", "paused")
CONTINUED_AT_ONCE = 32
GRACE_SECONDS = 10
_FAILURES_KEPT = 10_000
_REST, _LONGEST_REST = 10, 5  # Many unfinished runs are listed less often.
_SHUTDOWNS = ("CancelledError", "The agent was destroyed")

log = logging.getLogger("handrail")
Status = Literal["working", "waiting", "paused", "stopped", "over"]
_AtRest = dict[tuple[str, int], set[str]]
"""By a run's id and last event, the actions whose decision would move it."""


@dataclass(eq=False)
class Activity:
    """What this process is doing in one thread, by run. It lasts as long as a task or a reader holds it."""

    tasks: dict[str, asyncio.Task[Exception | None]] = field(default_factory=dict)
    pieces: dict[str, deque[tuple[int, str]]] = field(default_factory=dict)

    def drafts(self) -> dict[str, list[str]]:
        """Return the pieces of each streamed reply, by the id that it has once it is stored."""
        found: dict[str, list[str]] = {}
        for run_id, pieces in self.pieces.items():
            for seq, text in pieces.copy():
                found.setdefault(f"{run_id}-{seq + 1}", []).append(text)
        return found


class Worker:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.runs = runner, runner.runs
        self._activities: weakref.WeakValueDictionary[str, Activity] = weakref.WeakValueDictionary()
        self._failures: dict[tuple[str, int], str] = {}
        """Why a try at a run failed here, by its id and last event. It may not have come to record that."""
        self._slots = asyncio.Semaphore(CONTINUED_AT_ONCE)
        self._watching: asyncio.Task[None] | None = None

    def activity(self, thread_id: str) -> Activity:
        return self._activities.setdefault(thread_id, Activity())

    async def begin(self, thread_id: str, request: RunRequest) -> None:
        """Start a run, and return once it is recorded."""
        recorded = asyncio.get_running_loop().create_future()

        def note() -> None:
            if not recorded.done():
                recorded.set_result(None)

        task = self._start(thread_id, dataclasses.replace(request, on_recorded=note))
        await asyncio.wait([task, recorded], return_when=asyncio.FIRST_COMPLETED)
        if not recorded.done() and (error := task.result()):
            raise error

    def go_on(self, state: RunState) -> None:
        """Continue a run. A pause stays, as it is not the user's to lift."""
        # Relative paths in approved inputs, and the sandbox's root, must mean what they meant then.
        if (folder := (state.start.source or {}).get("cwd")) and folder != os.getcwd():
            return self._note_failure(state, f"It began in {folder}, and can go on only from there.")
        self._failures.pop((state.id, state.seq), None)
        self._start(state.start.session_id or "", RunRequest(run_id=state.id, user_id=state.user_id))

    def error_of(self, state: RunState) -> str:
        recorded = state.error if state.status == "interrupted" else None
        return self._failures.get((state.id, state.seq)) or recorded or "Nothing has continued it."

    async def tend(self, run_id: str) -> tuple[RunState, Status]:
        """Return how a run stands, and continue it if nothing holds it up."""
        # Asked before the stream is read, so that a run which has just stopped is not taken for dead.
        driven = await is_driven(self.runs.store, run_id)
        state = await self.runs.get(run_id)
        if state.finished:
            return state, "over"
        if driven or run_id in self.activity(state.start.session_id or "").tasks:
            return state, "working"
        if await self.runs.is_paused(state):
            return state, "paused"
        if (run_id, state.seq) in self._failures:
            return state, "stopped"
        if state.status == "waiting":
            pending = {item.id for item in await self.runs.pending(state)}
            if pending and pending >= set(state.waits_for):
                return state, "waiting"
        has_failed = state.status == "interrupted" and not (state.error or "").startswith(_SHUTDOWNS)
        if has_failed or not (state.start.key or "").startswith(KEY_PREFIX):
            return state, "stopped"
        self.go_on(state)
        return state, "working"

    def open(self) -> None:
        if self._watching is None or self._watching.done():
            self._watching = spawn(self._watch())

    async def aclose(self) -> None:
        """Give the runs that are under way a moment, because a tool that is cut off ends as unknown."""
        with anyio.CancelScope(shield=True):
            if self._watching:
                self._watching.cancel()
                await asyncio.wait([self._watching])
            if tasks := [task for each in list(self._activities.values()) for task in each.tasks.values()]:
                await asyncio.wait(tasks, timeout=GRACE_SECONDS)
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    def _start(self, thread_id: str, request: RunRequest) -> asyncio.Task[Exception | None]:
        activity, run_id = self.activity(thread_id), request.run_id
        if run_id not in activity.tasks:
            activity.tasks[run_id] = spawn(self._drive(activity, request))
            activity.tasks[run_id].add_done_callback(lambda task: activity.tasks.pop(run_id))
        return activity.tasks[run_id]

    async def _drive(self, activity: Activity, request: RunRequest) -> Exception | None:
        run_id = request.run_id
        try:
            async with contextlib.nullcontext() if request.message else self._slots:
                with self.runs.listeners.listening(run_id) as listener:
                    activity.pieces[run_id] = listener.pieces
                    await self.runner.drive(dataclasses.replace(request, streamed=True))
        except Exception as error:
            is_refusal = isinstance(error, HandrailError) and error.run_id is None and request.message
            with contextlib.suppress(HandrailError, KernelError):
                if not is_refusal and (state := await self.runs.find(run_id)):
                    self._note_failure(state, cause_of(error))
            return error
        return None

    def _note_failure(self, state: RunState, cause: str) -> None:
        log.warning("Run %s stopped, and can be continued. %s", state.id, cause)
        self._failures[state.id, state.seq] = cause
        if len(self._failures) > _FAILURES_KEPT:
            del self._failures[next(iter(self._failures))]

    async def _watch(self) -> None:
        """Continue, with nobody looking on, what a person has decided and what a restart has cut off."""
        at_rest: _AtRest = {}
        async for changes in self.runs.ledger.watch():
            began = time.thread_time()
            with contextlib.suppress(StoreError):  # The ledger's watch logs an outage.
                at_rest = await self._tend_all(at_rest, changes.waiting)
            await anyio.sleep(min(_REST * (time.thread_time() - began), _LONGEST_REST))

    async def _tend_all(self, before: _AtRest, undecided: frozenset[str]) -> _AtRest:
        query = Query(kind="run", phases=UNFINISHED, parent=None, agent=self.runner.blueprint.name)
        at_rest = {}
        async for row in rows_of(self.runs.store, query):
            if not (row.key or "").startswith(KEY_PREFIX):
                continue
            waits = before.get((row.id, row.seq))
            if waits is None or not waits <= undecided:
                await anyio.lowlevel.checkpoint()
                waits = await self._decisions_awaited(row.id)
            if waits is not None:
                at_rest[row.id, row.seq] = waits
        return at_rest

    async def _decisions_awaited(self, run_id: str) -> set[str] | None:
        """Tend a run, and return the actions whose decision would move it. ``None`` if it needs none."""
        try:
            state, status = await self.tend(run_id)
            pending = await self.runs.pending(state) if status == "waiting" else []
        except (HandrailError, KernelError) as error:
            log.warning("Run %s cannot be continued. %s", run_id, error)
            return set()
        decisions = {item.id for item in pending if item.kind in ("approval", "unknown")}
        if status == "waiting" and {item.id for item in pending} >= set(state.waits_for):
            return decisions
        return set() if status == "stopped" else None
