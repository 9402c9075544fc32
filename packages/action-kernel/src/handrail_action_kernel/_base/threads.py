"""Running plain code from async code, on threads that never hold the process open for long."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")
EXIT_SECONDS = 10.0
"""How long a process that is ending waits for work given to ``finish_before_exit``."""
_IDLE_SECONDS = 10.0

# Not anyio's or asyncio's pool: those are capped, and Python waits for their threads for ever at exit.
_idle: list[SimpleQueue[Callable[[], None]]] = []
_unfinished: set[Future[Any]] = set()


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Run ``work`` on a daemon thread, with the caller's context variables."""
    future: Future[T] = Future()
    context = contextvars.copy_context()
    if sniffio := sys.modules.get("sniffio"):  # Its variable would tell the new thread that a loop runs.
        context.run(sniffio.current_async_library_cvar.set, None)

    def job() -> None:
        context.run(fill, future, work)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox,), name="handrail-worker", daemon=True).start()
        except RuntimeError:
            if threading.main_thread().is_alive():
                raise
            job()  # Python starts no thread once it has begun to exit.
    inbox.put(job)
    return future


def start_beside_loop(work: Callable[[], T]) -> Future[T]:
    """``start_thread``, for work that may call back into the running loop with ``anyio.from_thread``."""
    from anyio import from_thread  # Slow to import, and a hook starts no thread.

    token = anyio.lowlevel.current_token()
    thread_state = vars(from_thread).get("threadlocals", threading.local())

    def run() -> T:
        thread_state.current_token = token
        try:
            return work()
        finally:
            del thread_state.current_token

    return start_thread(run)


async def result_of(future: Future[T]) -> T:
    """Wait for a thread's work. Cancelling the wait leaves the work alone."""
    loop = asyncio.get_running_loop()
    done = asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()
    return future.result()


async def in_thread(
    work: Callable[[], T],
    *,
    late: Callable[[Future[T]], object] | None = None,
    limiter: anyio.CapacityLimiter | None = None,
) -> T:
    """Run ``work`` in a thread. If the caller is cancelled once it has begun, ``late`` gets its result."""
    async with limiter or nullcontext():
        future = start_beside_loop(work)
        try:
            return await result_of(future)
        except asyncio.CancelledError:
            if not future.cancel() and late:
                future.add_done_callback(late)
            raise


def in_background(work: Callable[[], Awaitable[T]]) -> Future[T]:
    """Run async ``work`` on a thread and an event loop of its own, which outlast the caller's."""
    future = start_thread(lambda: anyio.run(work))
    finish_before_exit(future)
    return future


def finish_before_exit(future: Future[Any]) -> None:
    """Have the process wait for ``future`` when it ends, for up to ``EXIT_SECONDS`` in all."""
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)


def is_async(function: object) -> bool:
    """Whether calling ``function`` gives a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def invoke(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a plain or async callback without blocking the loop, and return its value."""
    if is_async(function):
        return await function(*arguments)
    value = await in_thread(lambda: function(*arguments))
    return await value if inspect.isawaitable(value) else value


def fill(future: Future[T], work: Callable[[], T]) -> None:
    """Run ``work`` into ``future``, unless that was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        value = work()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(value)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # A caller has just taken this thread, and its job is on the way.
                _idle.remove(inbox)
                return
            continue
        job()
        del job
        _idle.append(inbox)


def _forget_threads() -> None:
    _idle.clear()
    _unfinished.clear()


atexit.register(lambda: wait(_unfinished.copy(), EXIT_SECONDS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
