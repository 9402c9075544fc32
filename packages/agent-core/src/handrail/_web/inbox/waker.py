"""Telling the host which runs can go on."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import anyio

from handrail._base import background as _background
from handrail._base.errors import RunError
from handrail._journal.reading import find_all
from handrail._run.runs import Runs
from handrail._web.callbacks import cause_of
from handrail_action_kernel import Action, ActionKernel, DamagedError, Query, invoke

AT_ONCE = 32
GRACE_SECONDS = 10

log = logging.getLogger("handrail")


class Waker:
    """A decision on the page is passed on at once. ``look`` finds the rest: an expiry, a decision made
    elsewhere, or one whose inbox died before it could pass it on."""

    def __init__(self, kernel: ActionKernel, callback: Callable[[str], Any] | None) -> None:
        self._runs, self._callback = Runs(kernel.store), callback
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = anyio.Semaphore(AT_ONCE)
        self._waits: dict[tuple[str, int], set[str]] = {}
        """For each version of a waiting run, the actions that nobody has been told about."""
        self._told: dict[str, set[str]] = {}

    def decided(self, action: Action) -> None:
        """Pass on a decision, without making the person wait for the run."""
        if self._callback and (run_id := action.labels.get("root_run_id")):
            self._told.setdefault(run_id, set()).add(action.id)
            self._wake(run_id)

    async def look(self, waiting: list[Action]) -> None:
        open_ids = {action.id for action in waiting}
        rows = await find_all(self._runs.store, Query(kind="run", phases=["waiting"], parent=None))
        runs = {row.id: row.seq for row in rows}
        self._waits = {run: ids for run, ids in self._waits.items() if runs.get(run[0]) == run[1]}
        self._told = {run_id: ids for run_id, ids in self._told.items() if run_id in runs}
        for run_id, seq in runs.items():
            try:
                await self._look_at(run_id, seq, open_ids)
            except (DamagedError, RunError) as error:
                self._waits[run_id, seq] = set()
                log.warning("Run %s cannot be woken. %s", run_id, error)

    async def _look_at(self, run_id: str, seq: int, open_ids: set[str]) -> None:
        if (run_id, seq) not in self._waits:
            self._waits[run_id, seq] = set((await self._runs.get(run_id)).waits_for)
        untold = self._waits[run_id, seq]
        if not untold - open_ids:
            return
        pending = await self._runs.pending(await self._runs.get(run_id))
        over = untold - {item.id for item in pending}
        # No decision ends a wait for a sign-in, so there is nothing to look for there.
        untold &= {item.id for item in pending if item.kind in ("approval", "unknown")}
        if over - self._told.get(run_id, set()):
            self._wake(run_id)

    def _wake(self, run_id: str) -> None:
        task = _background.spawn(self._call(run_id))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _call(self, run_id: str) -> None:
        assert self._callback
        try:
            async with self._slots:
                await invoke(self._callback, run_id)
        except Exception as error:
            log.warning("The decision stands, but run %s did not go on. %s", run_id, cause_of(error))

    async def aclose(self) -> None:
        """Give the calls that are under way a moment, because a tool that is cut off ends as unknown."""
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
