"""Telling a model's thoughts from its answer, on a server that leaves both in the text."""

from __future__ import annotations

import re

# Only chat templates write these. A tag such as <thinking> may be what the instructions asked for.
_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_CLOSES = re.compile(r"^</think>(\n\n\s*|\s*\Z)", re.MULTILINE)


class Thoughts:
    """Takes a reply's text piece by piece, and holds back a think block at its very start."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._closing = ""
        self._tail = ""
        self._closed = False
        self._answering = False

    @property
    def block(self) -> str:
        """What was held back, as the model wrote it."""
        return "".join(self._held)

    def answer_in(self, piece: str) -> str:
        """Return the part of the next piece that belongs to the answer."""
        if self._answering:
            return piece
        if not self._closing:
            piece, self._held = self.block + piece, []
            start = piece.lstrip()
            self._closing = next((end for tag, end in _TAGS.items() if start.startswith(tag)), "")
            if not self._closing and not any(tag.startswith(start) for tag in _TAGS):
                self._answering = True
                return piece
        answer = ""
        if self._closed:
            answer = piece.lstrip()
        elif self._closing:
            recent = self._tail + piece
            _, found, rest = recent.partition(self._closing)
            self._closed, self._tail, answer = bool(found), recent[-len(self._closing) :], rest.lstrip()
        self._held.append(piece[: len(piece) - len(answer)])
        self._answering = bool(answer)
        return answer

    def unclosed(self) -> str:
        """Give up what was held back, if it has not proved to be a whole think block."""
        if self._closed:
            return ""
        text, self._held = self.block, []
        return text

    def without_unopened(self, text: str) -> str:
        """Return a whole reply without the thoughts whose opening tag was in the chat template."""
        end = None if self._closed else _CLOSES.search(text)
        if end is None or "<think>" in (thought := text[: end.end()]) or thought.count("```") % 2:
            return text
        self._held = [thought]
        return text[end.end() :]
