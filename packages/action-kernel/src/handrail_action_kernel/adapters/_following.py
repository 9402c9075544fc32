"""Keeping a plain function in the kernel's sight while a host's thread runs it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._tools.context import ToolContext
from ._arguments import to_json

_following: ContextVar[ToolContext | None] = ContextVar("handrail_following", default=None)


@contextmanager
def following(ctx: ToolContext) -> Iterator[None]:
    """Tell ``follow`` whose call it runs."""
    token = _following.set(ctx)
    try:
        yield
    finally:
        _following.reset(token)


def follow(work: Callable[[], Any], record: Callable[[Any], Any] = to_json) -> Any:
    """Run the call's plain function on this thread. If the host gives it up, the kernel still records it."""
    ctx = _following.get()
    if ctx is None:  # Middleware has moved it to a thread without the call's context.
        return work()
    ended: Future[Any] = Future()
    ended.set_running_or_notify_cancel()
    ctx._thread = ended
    try:
        value = work()
    except BaseException as error:
        ended.set_exception(error)
        raise
    ended.set_result(value if inspect.isawaitable(value) else record(value))
    return value
