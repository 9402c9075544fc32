"""Finding the runs that can go on, and passing them to the host and the inbox's agent."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import anyio.lowlevel

from handrail._base.background import spawn
from handrail._base.errors import RunError
from handrail._journal.ids import stream_of
from handrail._run.runs import Runs
from handrail._views.paging import rows_of
from handrail._web.callbacks import cause_of
from handrail._web.inbox.steward import Steward
from handrail_action_kernel import Action, Changes, DamagedError, Listed, Query, StoreError
from handrail_action_kernel.internal import invoke

AT_ONCE = 32
GRACE_SECONDS = 10
_REST = 50  # While the ledger is still, the runs are looked at for only this part of the time.

log = logging.getLogger("handrail")


class Waker:
    """A decision on the page is passed on at once. ``look`` finds the rest: an expiry, a decision made
    elsewhere, one whose inbox died before it could pass it on, and a run that a restart cut off."""

    def __init__(self, runs: Runs, steward: Steward, on_decided: Callable[[str], Any] | None) -> None:
        self._runs, self._steward, self._on_decided = runs, steward, on_decided
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = anyio.Semaphore(AT_ONCE)
        self._waits: dict[tuple[str, int], set[str]] = {}
        """For each version of a waiting run, the actions that nobody has been told about."""
        self._told: dict[tuple[str, int], set[str]] = {}
        """By version too, as a run can come to wait for the same action again."""
        self._resumed: set[tuple[str, int]] = set()
        self._undos_told: set[str] = set()
        self._due = 0.0

    @property
    def has_listeners(self) -> bool:
        return self._on_decided is not None or self._steward.has_agent

    async def decided(self, action: Action) -> None:
        """Pass on a decision, without making the person wait for the run."""
        run_id = action.labels.get("root_run_id")
        if run_id and action.undoes and self._steward.has_agent:
            self._undos_told.add(action.id)
            self.start(run_id, functools.partial(self._steward.go_on_undoing, action.id))
        elif run_id and not action.undoes and self.has_listeners:
            with contextlib.suppress(StoreError):  # At worst, it is woken twice.
                if run := await self._runs.store.view(lambda reader: reader.head(stream_of(run_id[:200]))):
                    self._told.setdefault((run_id, run.seq), set()).add(action.id)
            self._wake(run_id)

    def start(self, run_id: str, work: Callable[[str], Any]) -> asyncio.Task[None]:
        """Do something with a run in the background. A failure is logged."""
        task = spawn(self._call(run_id, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def look(self, changes: Changes) -> None:
        for action in changes.decided:
            # An undo's run is over, and so is not among those that wait.
            if action.undoes and action.id not in self._undos_told:
                await self.decided(action)
            self._undos_told.discard(action.id)
        if not (changes.asked or changes.decided or time.monotonic() >= self._due):
            return
        began = time.thread_time()
        await self._wake_decided(changes.waiting)
        if self._steward.has_agent:
            await self._resume_cut_off()
        self._due = time.monotonic() + min(_REST * (time.thread_time() - began), 30)

    async def aclose(self) -> None:
        """Give the calls that are under way a moment, because a tool that is cut off ends as unknown."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)
        await self._steward.note_cut_off()
        late = list(self._tasks)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)

    async def _wake_decided(self, open_ids: frozenset[str]) -> None:
        waits = {}
        async for row in self._roots("waiting"):
            version = row.id, row.seq
            try:
                waits[version] = await self._look_at(version, open_ids)
            except (DamagedError, RunError) as error:
                waits[version] = set()
                log.warning("Run %s cannot be woken. %s", row.id, error)
        self._waits = waits
        self._told = {version: ids for version, ids in self._told.items() if version in waits}

    async def _look_at(self, version: tuple[str, int], open_ids: frozenset[str]) -> set[str]:
        """Wake a run if one of its waits is over, and return those that are not."""
        run_id, untold = version[0], self._waits.get(version)
        if untold is None:
            await anyio.lowlevel.checkpoint()
            untold = set((await self._runs.get(run_id)).waits_for)
        if untold <= open_ids:
            return untold
        await anyio.lowlevel.checkpoint()
        pending = await self._runs.pending(await self._runs.get(run_id))
        if untold - {item.id for item in pending} - self._told.get(version, set()):
            self._wake(run_id)
        # No decision ends a wait for a sign-in, so there is nothing to look for there.
        return untold & {item.id for item in pending if item.kind in ("approval", "unknown")}

    async def _resume_cut_off(self) -> None:
        """Each is tried once as it stands, so that one which cannot go on is not tried for ever."""
        found = await self._steward.cut_off([row async for row in self._roots("running")])
        for run_id, _ in found - self._resumed:
            self.start(run_id, self._steward.go_on)
        self._resumed = found

    def _roots(self, phase: str) -> AsyncIterator[Listed]:
        return rows_of(self._runs.store, Query(kind="run", phases=[phase], parent=None, order="oldest"))

    def _wake(self, run_id: str) -> None:
        if self._steward.has_agent:
            self.start(run_id, self._steward.go_on)
        if self._on_decided:
            self.start(run_id, self._on_decided)

    async def _call(self, run_id: str, work: Callable[[str], Any]) -> None:
        try:
            async with self._slots:
                await invoke(work, run_id)
        except Exception as error:
            log.warning("Every decision stands, but run %s did not go on. %s", run_id, cause_of(error))
