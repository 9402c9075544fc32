"""Waking those who follow a run in this process."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Listener:
    """One reader of a run's events, on its own loop."""

    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    pieces: deque[tuple[int, str]] = field(default_factory=deque)
    """Streamed text, each piece with the sequence number of the event before it."""


class Listeners:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._by_run: dict[str, tuple[Listener, ...]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def listening(self, run_id: str) -> Iterator[Listener]:
        listener = Listener()
        with self._lock:
            self._by_run[run_id] = (*self._by_run.get(run_id, ()), listener)
        try:
            yield listener
        finally:
            with self._lock:
                self._by_run[run_id] = tuple(each for each in self._by_run[run_id] if each is not listener)
                if not self._by_run[run_id]:
                    del self._by_run[run_id]

    def notify(self, run_id: str, piece: tuple[int, str] | None = None) -> None:
        for listener in self._by_run.get(run_id, ()):
            if piece:
                listener.pieces.append(piece)
            with contextlib.suppress(RuntimeError):  # The listener's loop has closed.
                listener.loop.call_soon_threadsafe(listener.woken.set)
