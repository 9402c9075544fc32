"""Work that outlives its caller, and async work for callers that cannot await."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_THREAD_NAME = "handrail"
_tasks: set[asyncio.Task[Any]] = set()
_starting = threading.Lock()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run ``work`` on the caller's loop, whether or not the caller keeps the task."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    # By process id, because a forked child inherits the loop but not the thread that runs it.
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            # asyncio lets these two end the loop, as a tool's sys.exit() would. Their task still has them.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=serve, name=_THREAD_NAME, daemon=True).start()
    return loop


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Run ``work`` on the process's background loop, which outlives any one ``asyncio.run``."""
    with _starting:
        loop = _loop_of(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Return the result of ``work``, from any thread, even one that runs a loop."""
    if threading.current_thread().name == _THREAD_NAME:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, work).result()

    ended = threading.Event()

    async def noted() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = submit(noted())
    try:
        return future.result()
    except KeyboardInterrupt:
        # Give the work a moment to record that it was cut off.
        future.cancel()
        ended.wait(timeout=5)
        raise
