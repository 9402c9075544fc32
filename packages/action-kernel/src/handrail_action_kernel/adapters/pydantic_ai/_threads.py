"""Following a plain tool that pydantic-ai leaves running when it times out or its run is cancelled."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from ..._base.threads import invoke
from .._following import follow


def followed(tool: Any) -> Any:
    """The tool, with a plain function made to tell the kernel how it ends."""
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=followed(tool.source_tool))
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    if schema is None or getattr(schema, "is_async", True):
        return tool

    def on_the_hosts_thread(*args: Any, **kwargs: Any) -> Any:
        return follow(partial(schema.function, *args, **kwargs))

    async def on_our_thread(*args: Any, **kwargs: Any) -> Any:
        return await invoke(follow, partial(schema.function, *args, **kwargs))

    if tool.tool_def.timeout or getattr(tool.toolset, "timeout", None):  # The host's would block the exit.
        return replace(tool, call_func=replace(schema, function=on_our_thread, is_async=True).call)
    return replace(tool, call_func=replace(schema, function=on_the_hosts_thread).call)
