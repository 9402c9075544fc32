"""Pausing and cancelling runs from outside their task.

A signal is a record in the store, so it reaches any process. It names the root run, and holds for the whole
tree.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import anyio

from handrail_action_kernel import ConflictError, Store, StoreError
from handrail_action_kernel.internal import submit_to_loop

SIGNALS = "run-control"
POLL_SECONDS = 0.2

log = logging.getLogger("handrail")


@dataclass(frozen=True)
class Signal:
    kind: Literal["pause", "cancel"]
    by: str | None = None


class Signals:
    """Sends signals, and brings them to the runs that are driven through it. Safe to use from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.paused = False
        """Whether every run here is to pause."""
        self.destroyed = False
        self._forget_runs()
        _everywhere.add(self)

    def _forget_runs(self) -> None:
        self._live: dict[str, tuple[asyncio.AbstractEventLoop, anyio.CancelScope]] = {}
        self._watching = False
        self._lock = threading.Lock()

    def is_live(self, root_id: str) -> bool:
        return root_id in self._live

    async def get(self, root_id: str) -> Signal | None:
        record = await self._store.get(SIGNALS, root_id)
        if record is not None and record.tag == "cancel":
            return Signal("cancel", record.value.get("by"))
        return Signal("pause") if record is not None or self.paused else None

    async def send(self, root_id: str, user_id: str | None, signal: Signal) -> None:
        # A pause never replaces a cancel.
        version = 0 if signal.kind == "pause" else None
        with contextlib.suppress(ConflictError):
            await self._store.put(
                SIGNALS,
                root_id,
                {"by": signal.by},
                expected_version=version,
                user_id=user_id,
                tag=signal.kind,
            )
        if signal.kind == "cancel":
            self._interrupt(root_id)

    async def lift_pause(self, root_id: str) -> None:
        record = await self._store.get(SIGNALS, root_id)
        if record is not None and record.tag == "pause":
            with contextlib.suppress(ConflictError):
                await self._store.delete(SIGNALS, root_id, expected_version=record.version)

    async def clear(self, root_id: str) -> None:
        await self._store.delete(SIGNALS, root_id)

    @contextlib.contextmanager
    def driving(self, root_id: str, scope: anyio.CancelScope) -> Iterator[None]:
        """Cancel ``scope`` as soon as anyone cancels the run."""
        with self._lock:
            self._live[root_id] = (asyncio.get_running_loop(), scope)
            start, self._watching = not self._watching, True
        if self.destroyed:  # It came while the run was being opened.
            scope.cancel()
        if start:
            submit_to_loop(self._watch())
        try:
            yield
        finally:
            with self._lock:
                self._live.pop(root_id, None)

    def destroy(self) -> None:
        """Interrupt every run here. Each can be continued by another agent."""
        self.destroyed = True
        for root_id in self._live.copy():
            self._interrupt(root_id)

    def _interrupt(self, root_id: str) -> None:
        with self._lock:
            if root_id in self._live:
                loop, scope = self._live[root_id]
                with contextlib.suppress(RuntimeError):  # Its loop has closed.
                    loop.call_soon_threadsafe(scope.cancel)

    async def _watch(self) -> None:
        # One query serves all of the agent's runs, however many there are.
        while True:
            await anyio.sleep(POLL_SECONDS)
            with self._lock:
                if not self._live:
                    self._watching = False
                    return
            try:
                for record in await self._store.records(SIGNALS, tag="cancel"):
                    self._interrupt(record.key)
            except StoreError as error:
                log.debug("Could not look for cancelled runs: %s", error)


_everywhere: weakref.WeakSet[Signals] = weakref.WeakSet()


def _after_fork() -> None:
    # The child has neither its parent's runs nor the task that watched them.
    for signals in _everywhere:
        signals._forget_runs()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
