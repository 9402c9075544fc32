"""Leaving out of a conversation what a provider refuses, so that its session can go on. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from handrail._base.messages import Message, Reply, ToolResult, UserMessage

Content = Literal["media", "text"]

_NO_MEDIA = "[An image or a file is left out here, because the model's provider refused it.]"
_NO_TEXT = "[Left out, because the model's provider refused it.]"
_NO_RESULT = "[The call is over. What it returned is left out, because the model's provider refused it.]"


def suspects(messages: Sequence[Message], request: UserMessage, content: Content) -> Iterator[list[int]]:
    """Yield the places to leave out, counted back from the end: first what is new, then all.

    The run's own request is never among them. An answer without it would be to another question.
    """
    new: list[int] = []
    every: list[int] = []
    is_new, is_after_request = True, True
    for place, message in enumerate(reversed(messages), 1):
        is_new = is_new and not isinstance(message, Reply)
        if is_after_request and _holds(message, request):
            is_after_request = False
        elif _without(message, content) != message:
            every.append(place)
            if is_new:
                new.append(place)
    if new:
        yield new
    if every != new:
        yield every


def leave_out(messages: Sequence[Message], places: Sequence[int], content: Content) -> list[Message]:
    """Return the messages with a note in place of the content."""
    chosen = {len(messages) - place for place in places}
    return [_without(each, content) if index in chosen else each for index, each in enumerate(messages)]


def _holds(message: Message, request: UserMessage) -> bool:
    """Say whether a message is the request, or the digest that ends in it."""
    if not isinstance(message, UserMessage):
        return False
    return message.text.endswith(request.text) and (message.images, message.files) == (
        request.images,
        request.files,
    )


def _without(message: Message, content: Content) -> Message:
    if isinstance(message, Reply):
        return replace(message, text=_NO_TEXT, echo=None) if content == "text" and message.text else message
    if content == "text":
        if isinstance(message, ToolResult):
            return replace(message, text=_NO_RESULT, images=())
        return UserMessage(_NO_TEXT)
    shown = f"{message.text}\n{_NO_MEDIA}".lstrip()
    if isinstance(message, ToolResult):
        return replace(message, text=shown, images=()) if message.images else message
    texts = tuple(file for file in message.files if not file.is_pdf)
    return UserMessage(shown, files=texts) if message.images or texts != message.files else message
