"""Shortening a history that has outgrown the model's window. No I/O.

The digest is cut from the record, not written by a model: it costs nothing, cannot fail, and cannot claim
an effect that never happened.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from handrail._base.messages import (
    DIGEST_HEADING,
    Message,
    Reply,
    ToolResult,
    UserMessage,
    without_refused_turns,
)
from handrail._journal.events import HistoryCompacted
from handrail._journal.state import CHARS_PER_TOKEN, RunState, size_of

FULL = 0.8
"""The share of the window at which a history is compacted."""

_TASK = "[The request that you are working on]"
_SHORTEST_LINE = 160
MAX_SAID_CHARS = 200_000


def compact(state: RunState, tokens: int, can_keep: Callable[[Sequence[Message]], bool]) -> HistoryCompacted:
    """Return the event that cuts the history to about ``tokens``.

    The latest turns stay whole, each call with its result, unless ``can_keep`` says that the provider would
    refuse them after an edit. The run's own request always stays whole.
    """
    talk = state.conversation
    messages = talk.messages
    cut, used = len(messages), 0
    for index in range(len(messages) - 1, 0, -1):
        used += size_of(messages[index])
        if used > tokens * 0.6:
            break
        if not isinstance(messages[index], ToolResult):
            cut = index
    kept = messages[cut:] if can_keep(messages[cut:]) else []
    dropped = without_refused_turns(messages)[: len(messages) - len(kept)]

    request = state.task
    carried = UserMessage("") if request in kept else replace(request, text=f"\n{_TASK}\n{request.text}")
    room = int((tokens - sum(map(size_of, kept))) * CHARS_PER_TOKEN) - len(carried.text)
    lines = [line for message in dropped if message != request for line in _lines(message)]
    digest = replace(carried, text="\n".join([DIGEST_HEADING, *_fit(lines, room)]) + carried.text)
    return HistoryCompacted(
        dropped=len(dropped),
        messages=(digest, *kept),
        tools=talk.tools,
        skills=list(talk.skills),
        said=_latest(talk.said),
    )


def _latest(said: list[str]) -> list[str]:
    """Return the user's latest messages, as far as they fit, and the last one in any case."""
    totals = itertools.accumulate(map(len, reversed(said)))
    return said[-max(1, sum(total <= MAX_SAID_CHARS for total in totals)) :]


def _lines(message: Message) -> list[str]:
    # Text is quoted, so that a tool's result cannot pass for a line of the user's.
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    if isinstance(message, ToolResult):
        return [f"  {message.name} returned: {quoted(message.text)}"]
    if isinstance(message, Reply):
        said = [f"You: {quoted(message.text)}"] if message.text else []
        return said + [f"You called {quoted(call.name)}: {quoted(call.arguments)}" for call in message.calls]
    if message.text.startswith(DIGEST_HEADING):
        record, _, request = message.text.partition(f"\n{_TASK}\n")
        return record.split("\n")[1:] + ([f"User: {quoted(request)}"] if request else [])
    sent = [f"User sent a file, which you can no longer see: {quoted(file.name)}" for file in message.files]
    return [*sent, f"User: {quoted(message.text)}"]


def _fit(lines: list[str], room: int) -> list[str]:
    """Clip the longest lines first. Then drop the oldest, and the user's last of all."""
    width = max(map(len, lines), default=0)
    while width > _SHORTEST_LINE and sum(min(len(line), width) + 2 for line in lines) > room:
        width = max(_SHORTEST_LINE, width * 3 // 4)
    lines = [line if len(line) <= width else line[:width] + "…" for line in lines]
    chosen = set()
    for index in sorted(range(len(lines)), key=lambda i: (not lines[i].startswith("User:"), -i)):
        room -= len(lines[index]) + 1
        if room < 0:
            break
        chosen.add(index)
    note = ["(Older lines are left out.)"] if len(chosen) < len(lines) else []
    return note + [lines[index] for index in sorted(chosen)]
