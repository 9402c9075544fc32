"""Models for your own tests. Pass one as an agent's ``model``; the gate and the ledger stay real."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from handrail._base import background as _background
from handrail._base.errors import ProviderError
from handrail._base.messages import Message, ModelRequest, Reply, ToolCall, Usage
from handrail._journal.events import load_reply
from handrail._journal.journal import read_events
from handrail._journal.state import size_of
from handrail_action_kernel import Store

__all__ = ["ScriptedModel", "call", "replay"]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a call for a script."""
    return ToolCall("", tool, arguments)


class ScriptedModel:
    """A model that says what it is told to, and keeps what it was sent in ``requests``.

    The script is a list with one item for each model call, or a plain or async function from the request to
    an item. An item is text, a ``call(...)``, a list of calls, a dict (a typed answer), a ``Reply``, or an
    exception to raise.
    """

    vendor = "scripted"
    name = "scripted"

    def __init__(
        self, script: Sequence[Any] | Callable[[ModelRequest], Any], *, context_window: int | None = None
    ) -> None:
        self.context_window = context_window
        self.requests: list[ModelRequest] = []
        self._script = script

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        return True

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        await asyncio.sleep(0)  # Other tasks get a turn, as they do while a real model thinks.
        self.requests.append(request)
        if callable(self._script):
            item = self._script(request)
            item = await item if inspect.isawaitable(item) else item
        elif len(self.requests) > len(self._script):
            raise ProviderError(f"The script has {len(self._script)} replies, and the agent asked for more.")
        else:
            item = self._script[len(self.requests) - 1]
        if isinstance(item, BaseException):
            raise item
        reply = item if isinstance(item, Reply) else _reply(item, request)
        if on_text:
            for word in re.findall(r"\s*\S+|\s+", reply.text):
                on_text(word)
        return reply

    async def aclose(self) -> None:
        """There is nothing to close."""


def _reply(item: Any, request: ModelRequest) -> Reply:
    if isinstance(item, ToolCall | list | tuple):
        calls = tuple(
            dataclasses.replace(each, id=each.id or f"call_{len(request.messages)}_{position}")
            for position, each in enumerate([item] if isinstance(item, ToolCall) else item)
        )
        reply = Reply(calls=calls, stop="tool_calls")
    else:
        reply = Reply(item if isinstance(item, str) else json.dumps(item))
        if request.output:
            try:
                reply = dataclasses.replace(reply, output=json.loads(reply.text))
            except ValueError:
                reply = dataclasses.replace(reply, output=None)
    return dataclasses.replace(reply, usage=Usage(sum(map(size_of, request.messages)), size_of(reply)))


def replay(store: str | os.PathLike[str] | Store, run_id: str) -> ScriptedModel:
    """Return a model that repeats a recorded run's replies, with no provider.

    The agent that you give it to really runs its tools, so give it test doubles and a store of its own.
    """

    async def replies() -> list[Reply]:
        opened = store if isinstance(store, Store) else Store(os.fspath(store))
        try:
            return [
                load_reply(e.data) for e in await read_events(opened, run_id) if e.type == "model_replied"
            ]
        finally:
            if opened is not store:
                await opened.aclose()

    return ScriptedModel(_background.block_on(replies()))
