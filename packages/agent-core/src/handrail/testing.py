"""Models for your own tests. Pass one as an agent's ``model``; the gate and the ledger stay real."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from handrail._base.errors import ProviderError
from handrail._base.messages import Message, ModelRequest, Reply, ToolCall, Usage, UserMessage
from handrail._journal.events import ModelReplied
from handrail._journal.reading import fold, read_tree
from handrail._journal.sealing import unseal
from handrail._journal.state import size_of
from handrail_action_kernel import Store
from handrail_action_kernel.internal import block_on

__all__ = ["ScriptedModel", "call", "replay"]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a call for a script."""
    return ToolCall("", tool, arguments)


class ScriptedModel:
    """A model that says what it is told to, and keeps what it was sent in ``requests``.

    The script is a list with one item for each model call, or a plain or async function from the request to
    an item. An item is text, a ``call(...)``, a list of calls, other JSON data (a typed answer), a ``Reply``,
    or an exception to raise.
    """

    vendor = "scripted"
    name = "scripted"
    is_scripted = True
    """An agent on this model keeps its runs in memory, unless it or ``HANDRAIL_STORE`` names a store."""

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
    listed = [item] if isinstance(item, ToolCall) else item
    if isinstance(listed, list | tuple) and _are_calls(listed, request):
        calls = tuple(
            dataclasses.replace(each, id=each.id or f"call_{len(request.messages)}_{position}")
            for position, each in enumerate(listed)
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


def _are_calls(items: Sequence[Any], request: ModelRequest) -> bool:
    return isinstance(items[0], ToolCall) if items else request.output is None


@dataclasses.dataclass
class _Recording:
    """One recorded run, with the replies that are still to be repeated."""

    run_id: str
    agent: str
    task: str
    replies: deque[Reply]


class _Replay(ScriptedModel):
    """Gives each run the replies of the recorded run that had its place in the tree."""

    replays_sub_agents = True

    def __init__(self, top: _Recording, below: list[_Recording]) -> None:
        super().__init__(self._next_reply)
        self._top = top
        self._unused = below
        self._playing: dict[str, _Recording] = {}

    def _next_reply(self, request: ModelRequest) -> Reply:
        if request.run_id not in self._playing:
            self._playing[request.run_id] = self._recording_for(request)
        recording = self._playing[request.run_id]
        if not recording.replies:
            raise ProviderError(f"The agent asked for more replies than run {recording.run_id} has.")
        return recording.replies.popleft()

    def _recording_for(self, request: ModelRequest) -> _Recording:
        callers = [run_id for run_id in self._playing if request.run_id.startswith(f"{run_id}.")]
        if not callers:
            return self._top
        caller = self._playing[max(callers, key=len)].run_id
        fitting = [
            each
            for each in self._unused
            if each.agent == request.agent and each.run_id.startswith(f"{caller}.")
        ]
        if not fitting:
            raise ProviderError(f"Run {caller} has no further call to the sub-agent {request.agent!r}.")
        # Calls that run side by side may ask in any order, so the task tells them apart.
        task = next((each.text for each in request.messages if isinstance(each, UserMessage)), None)
        chosen = min(fitting, key=lambda each: (each.run_id.count("."), each.task != task))
        self._unused.remove(chosen)
        return chosen


def replay(store: str | os.PathLike[str] | Store, run_id: str) -> ScriptedModel:
    """Return a model that repeats the replies of a recorded run and of its sub-agents, with no provider.

    The agent that you give it to really runs its tools, so give it test doubles and a store of its own.
    """

    async def read() -> list[_Recording]:
        opened = store if isinstance(store, Store) else Store(os.fspath(store))
        try:
            return await _recordings(opened, run_id)
        finally:
            if opened is not store:
                await opened.aclose()

    top, *below = block_on(read())
    return _Replay(top, below)


async def _recordings(store: Store, run_id: str) -> list[_Recording]:
    """Return a run, and then those below it in the order in which they began."""
    recordings = []
    for each, stored in (await read_tree(store, run_id)).items():
        start = fold(each, stored[:1]).start
        replies = deque(event.reply for event in map(unseal, stored) if isinstance(event, ModelReplied))
        recordings.append(_Recording(each, start.agent, start.message.text, replies))
    return recordings
