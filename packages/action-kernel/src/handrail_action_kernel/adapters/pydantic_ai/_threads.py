"""Following a plain tool that pydantic-ai leaves running when its time-out passes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.toolsets import ToolsetTool

from ..._base.threads import start_beside_loop
from .._bridge import start_plain


def followed(tool: ToolsetTool[Any]) -> AbstractContextManager[None]:
    """Within this, a plain tool with a time-out runs on a thread whose end the kernel records."""
    source: Any = tool
    while hasattr(source, "source_tool"):
        source = source.source_tool
    timeout = tool.tool_def.timeout or getattr(source.toolset, "timeout", None)
    if timeout is None or getattr(source, "is_async", True):
        return nullcontext()
    return Agent.using_thread_executor(_Threads())


class _Threads(Executor):
    """The first work is the tool. Any other belongs to an agent that the tool runs."""

    def __init__(self) -> None:
        self._start: Callable[[Callable[[], Any]], Future[Any]] = start_plain

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        start, self._start = self._start, start_beside_loop
        return start(partial(fn, *args, **kwargs))
