"""Calling the host's functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import anyio.to_thread

from handrail._base.errors import HandrailError
from handrail_action_kernel import KernelError


async def invoke(callback: Callable[[Any], Any], argument: Any) -> Any:
    """Return what a plain or async function gives. A plain one gets a thread, so that it holds up no page."""
    if inspect.iscoroutinefunction(callback):
        return await callback(argument)
    value = await anyio.to_thread.run_sync(callback, argument, abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value


def cause_of(error: Exception) -> str:
    """Describe an error for the log. Another library's message may hold a secret, such as a webhook's URL."""
    return (
        str(error) if isinstance(error, HandrailError | KernelError) else f"It raised {type(error).__name__}."
    )
