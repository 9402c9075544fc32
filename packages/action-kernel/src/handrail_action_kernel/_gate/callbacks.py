"""Calling users' gates, checkers and listeners, none of which may hang or crash the kernel."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import anyio

from .._actions.history import History
from .._actions.secrets import error_text, redact
from .._base.errors import DeclarationError
from .._base.threads import invoke

T = TypeVar("T")
logger = logging.getLogger("handrail_action_kernel")
Callbacks = Callable[[T], Any] | Sequence[Callable[[T], Any]] | None


def callbacks_of(option: str, given: Callbacks[T]) -> tuple[Callable[[T], Any], ...]:
    """The functions of an option that takes one, several or none."""
    if given is None:
        return ()
    functions: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    for function in functions:
        if not callable(function):
            raise DeclarationError(
                f"{option} is a function, not {type(function).__name__}. Pass tools= and store= by name."
            )
    return functions


async def within(seconds: float, ask: Callable[[], Any]) -> Any:
    """The answer of ``ask``, awaited if need be, or ``TimeoutError``."""
    deadline = time.monotonic() + seconds
    answer = ask()
    if inspect.isawaitable(answer):
        with anyio.move_on_after(seconds) as scope:
            try:
                answer = await answer
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and not task.cancelling():
                    raise RuntimeError("something that it awaited was cancelled") from None
                raise
        if scope.cancelled_caught:
            deadline = 0
    if time.monotonic() > deadline:
        raise TimeoutError(f"it timed out after {seconds:g} s")
    return answer


async def notify(who: str, listener: Callable[[T], Any], news: T, history: History, seconds: float) -> None:
    """Tell a listener. Its failure is logged, and changes nothing."""
    try:
        await within(seconds, lambda: invoke(listener, news))
    except (Exception, SystemExit) as error:
        logger.warning("Action %s stays %s. %s", history.id, history.phase, failure(who, error, history))


def failure(who: str, error: BaseException, history: History) -> str:
    """A callback's error in words, without the action's secrets."""
    return str(redact(f"{who} failed with {error_text(error)}", history.inputs.secrets))
