"""Code that wraps an agent's model calls and tool calls."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from handrail._base.errors import ConfigurationError
from handrail._base.messages import ModelRequest, Reply, ToolCall, ToolResult

In = TypeVar("In")
Out = TypeVar("Out")


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """The run that a middleware or a ``deps`` function is called for."""

    run_id: str
    user_id: str | None
    agents: tuple[str, ...]
    """The chain of agents, from the root to this one."""
    step: int
    """How many replies the model has given in this run."""
    deps: Any
    session_id: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    """The run's own ``context``."""


class WrapsModelCalls(Protocol):
    def wrap_model_call(self, request: Any, call_next: Any, run: Any, /) -> Awaitable[Any]: ...


class WrapsToolCalls(Protocol):
    def wrap_tool_call(self, call: Any, call_next: Any, run: Any, /) -> Awaitable[Any]: ...


class Middleware:
    """Override either method. The first middleware in a list is the outermost."""

    async def wrap_model_call(
        self, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[Reply]], run: RunInfo
    ) -> Reply:
        """Return the reply that the run records and acts on."""
        return await call_next(request)

    async def wrap_tool_call(
        self, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]], run: RunInfo
    ) -> ToolResult:
        """Return the result that the model sees. ``call_next`` is the gate, so it sees what you pass it.

        For a call that has to wait, ``call_next`` does not return, and this method is called again when
        the run continues. However often it is called, the tool runs at most once.
        """
        return await call_next(call)


def hooks(middleware: Iterable[object], name: str) -> tuple[Callable[..., Any], ...]:
    """Return each middleware's method of this name, where it has one of its own."""
    found = []
    for item in middleware:
        if isinstance(item, type) or not (
            hasattr(item, "wrap_model_call") or hasattr(item, "wrap_tool_call")
        ):
            raise ConfigurationError(
                f"{item!r} is no middleware. Pass an object with wrap_model_call or wrap_tool_call."
            )
        hook = getattr(item, name, None)
        if hook is not None and getattr(hook, "__func__", None) is not getattr(Middleware, name):
            found.append(hook)
    return tuple(found)


async def through(
    wrappers: Sequence[Callable[..., Any]],
    innermost: Callable[[In], Awaitable[Out]],
    value: In,
    run: RunInfo,
    expected: type[Out],
) -> Out:
    if not wrappers:
        return await innermost(value)
    call_next = functools.partial(through, wrappers[1:], innermost, run=run, expected=expected)
    result = await wrappers[0](value, call_next, run)
    if not isinstance(result, expected):
        raise ConfigurationError(
            f"{wrappers[0].__qualname__} returned {type(result).__name__}. Return a {expected.__name__}, "
            "such as the one from `await call_next(...)`."
        )
    return result
