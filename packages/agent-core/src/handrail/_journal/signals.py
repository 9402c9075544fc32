"""Reaching runs from outside their task: pause, cancel and listening.

A wish to pause or cancel is a record in the store, so it reaches any process. It names the root run, and
holds for the whole tree.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import anyio

from handrail._base import background as _background
from handrail_action_kernel import ConflictError, Store, StoreError

WISHES = "run-control"
POLL_SECONDS = 0.2

log = logging.getLogger("handrail")


@dataclass(eq=False)
class Listener:
    """One reader of a run's events, on its own loop."""

    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    pieces: deque[tuple[int, str]] = field(default_factory=deque)
    """Streamed text, each piece with the sequence number of the event before it."""


class Control:
    """The runs that one agent is driving in this process. Safe to use from any thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.paused = False
        self.destroyed = False
        self._live: dict[str, tuple[asyncio.AbstractEventLoop, anyio.CancelScope]] = {}
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        self._watching = False
        self._lock = threading.Lock()

    @property
    def live(self) -> list[str]:
        with self._lock:
            return list(self._live)

    async def wish(self, root_id: str) -> str | None:
        """Return ``"cancel"`` or ``"pause"`` if someone has asked for it."""
        record = await self.store.get(WISHES, root_id)
        if record is not None:
            return record.tag
        return "pause" if self.paused else None

    async def ask(self, root_id: str, user_id: str | None, wish: str) -> None:
        # A pause never replaces a cancel.
        version = 0 if wish == "pause" else None
        with contextlib.suppress(ConflictError):
            await self.store.put(WISHES, root_id, {}, expected_version=version, user_id=user_id, tag=wish)
        if wish == "cancel":
            self._interrupt(root_id)

    async def lift_pause(self, root_id: str) -> None:
        record = await self.store.get(WISHES, root_id)
        if record is not None and record.tag == "pause":
            with contextlib.suppress(ConflictError):
                await self.store.delete(WISHES, root_id, expected_version=record.version)

    @contextlib.contextmanager
    def driving(self, root_id: str, scope: anyio.CancelScope) -> Iterator[None]:
        """Cancel ``scope`` as soon as anyone cancels the run."""
        with self._lock:
            self._live[root_id] = (asyncio.get_running_loop(), scope)
            start, self._watching = not self._watching, True
        if self.destroyed:  # It came while the run was being opened.
            scope.cancel()
        if start:
            _background.submit(self._watch())
        try:
            yield
        finally:
            with self._lock:
                del self._live[root_id]

    def destroy(self) -> None:
        """Interrupt every run here. Each can be continued by another agent."""
        self.destroyed = True
        for root_id in self.live:
            self._interrupt(root_id)

    def _interrupt(self, root_id: str) -> None:
        with self._lock:
            if root_id in self._live:
                loop, scope = self._live[root_id]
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
                for record in await self.store.records(WISHES, tag="cancel"):
                    self._interrupt(record.key)
            except StoreError as error:
                log.debug("Could not look for cancelled runs: %s", error)

    @contextlib.contextmanager
    def listening(self, run_id: str) -> Iterator[Listener]:
        listener = Listener()
        with self._lock:
            self._listeners[run_id] = (*self._listeners.get(run_id, ()), listener)
        try:
            yield listener
        finally:
            with self._lock:
                if rest := tuple(other for other in self._listeners.pop(run_id) if other is not listener):
                    self._listeners[run_id] = rest

    def notify(self, run_id: str, piece: tuple[int, str] | None = None) -> None:
        for listener in self._listeners.get(run_id, ()):
            if piece:
                listener.pieces.append(piece)
            with contextlib.suppress(RuntimeError):  # The listener's loop has closed.
                listener.loop.call_soon_threadsafe(listener.woken.set)
