"""Crossing between async code and threads, without losing a result on the way."""

from __future__ import annotations

import contextvars
import inspect
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")


async def in_thread(
    work: Callable[[], T],
    *,
    late: Callable[[Future[T]], object] | None = None,
    limiter: anyio.CapacityLimiter | None = None,
) -> T:
    """Run ``work`` in a thread. If the caller is cancelled once it has begun, ``late`` gets its result."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            _fill(future, work)

    # Not anyio's shared limiter: forty slow tools must not hold up the gate, the store or each other.
    limiter = limiter or anyio.CapacityLimiter(math.inf)
    try:
        await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=limiter)
    except BaseException:
        if not future.cancel() and late:
            future.add_done_callback(late)
        raise
    return future.result()


def in_background(work: Callable[[], Awaitable[T]]) -> Future[T]:
    """Run async ``work`` on a thread and an event loop of its own."""
    future: Future[T] = Future()
    threading.Thread(target=_fill, args=(future, lambda: anyio.run(work)), daemon=True).start()
    return future


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run async ``work`` from plain code, also where a loop already runs, as in a notebook."""
    try:
        anyio.get_current_task()
    except RuntimeError:
        pass
    else:
        future: Future[T] = Future()
        run = contextvars.copy_context().run
        if sniffio := sys.modules.get("sniffio"):  # Its variable would tell the new thread that a loop runs.
            run(sniffio.current_async_library_cvar.set, None)
        threading.Thread(target=run, args=(_fill, future, lambda: anyio.run(work)), daemon=True).start()
        return future.result()
    return anyio.run(work)


def is_async(function: object) -> bool:
    """Whether calling ``function`` gives a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def invoke(function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a user's plain or async callback. A plain one gets a thread, unless it is marked ``_inline``."""
    if getattr(function, "_inline", False) is True or is_async(function):
        value = function(argument)
    else:
        value = await in_thread(lambda: function(argument))
    return await value if inspect.isawaitable(value) else value


def _fill(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
