"""Running async code from plain code, on one event loop that lasts as long as the process."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from .threads import fill, start_thread

T = TypeVar("T")
_THREAD_NAME = "handrail"
_SECONDS_TO_WIND_UP = 5

# By process id, because a forked child inherits the loop but not the thread that runs it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def submit_to_loop(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start ``work`` on the process's background loop, which outlives any one ``asyncio.run``."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Return the result of ``work``, from any thread, even one that runs a loop."""
    return CallerThread().wait_for(work)


class CallerThread:
    """A thread that waits for async work, and meanwhile runs the plain functions that the work hands it.

    Those see the thread's own state, such as its database transaction, and no event loop of ours.
    """

    def __init__(self) -> None:
        self.handling = sys.exception()
        """What the caller is handling. Python chains it to whatever is raised on this thread."""
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Have the waiting thread run ``work``."""
        future: Future[T] = Future()
        self._jobs.put((future, work))
        return future

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Return the result of ``work``. If the wait is interrupted, as by Ctrl-C, the work is cancelled."""
        result: Future[T] = Future()
        result.add_done_callback(lambda _: self._jobs.put(None))

        async def run() -> None:
            try:
                result.set_result(await work)
            except BaseException as error:
                result.set_exception(error)

        if threading.current_thread().name == _THREAD_NAME:  # The background loop cannot wait for itself.
            running = start_thread(lambda: asyncio.run(run()))
        else:
            running = submit_to_loop(run())
        try:
            while job := self._jobs.get():
                fill(*job)
        except BaseException:
            running.cancel()
            wait([result], _SECONDS_TO_WIND_UP)  # So that it can record that it was cut off.
            raise
        return result.result()


def _background_loop() -> asyncio.AbstractEventLoop:
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=_serve, args=(loop,), name=_THREAD_NAME, daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two end the loop, as a tool's sys.exit() would. Their task still has them.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
