"""Reads template text into pieces, and writes pieces back as template text."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

NAME = r"\w[\w.-]*"
RAW = "RAW"

# Every search stops at the next opener, so no stretch of text is read more than a few times.
_OPENER = re.compile(r"\{\{(?:\{(?!\{)|(?P<name>" + NAME + r")(?::(?P<arg>[^{}]*))?\}\})")
_TRIPLE = re.compile(r"\{\{\{|\}\}\}")
_RAW_END = re.compile(r"(\{\{/)(raw\}\})", re.IGNORECASE)


class Text(NamedTuple):
    """Finished text, and how the template spelled it."""

    value: str
    source: str


class Slot(NamedTuple):
    """A ``{{NAME:arg}}``, whether or not a handler exists for it."""

    name: str
    arg: str | None
    line: int
    source: str


Piece = Text | Slot


def parse(text: str) -> list[Piece]:
    """The pieces of ``text``, whose sources joined are ``text``."""
    pieces: list[Piece] = []
    done = position = counted = 0
    line = 1
    raw_can_close = True
    while opener := _OPENER.search(text, position):
        start, end = opener.span()
        piece: Piece | None = None
        if opener["name"] is None:
            closer = _TRIPLE.search(text, end)
            if closer is None or closer[0] != "}}}":
                position = start + 1
                continue
            end = closer.end()
            piece = Text(text[start + 1 : end - 1], text[start:end])
        elif raw_can_close and opener["name"].upper() == RAW and opener["arg"] is None:
            if closer := _RAW_END.search(text, end):
                piece = Text(text[end : closer.start()], text[start : closer.end()])
                end = closer.end()
            else:
                raw_can_close = False
        if piece is None:
            line += text.count("\n", counted, start)
            counted = start
            piece = Slot(opener["name"].upper(), opener["arg"], line, opener[0])
        if start > done:
            plain = text[done:start]
            pieces.append(Text(plain, plain))
        pieces.append(piece)
        done = position = end
    if rest := text[done:]:
        pieces.append(Text(rest, rest))
    return pieces


def unparse(pieces: Sequence[Piece]) -> str:
    """Template text that reads as ``pieces``: as it was spelled, unless a value would change the reading."""
    spelled = "".join(piece.source for piece in pieces)
    meaning = _meaning(pieces)
    if _meaning(parse(spelled)) == meaning:
        return spelled
    return "".join(text if is_slot else _escape(text) for is_slot, text in meaning)


def _meaning(pieces: Iterable[Piece]) -> list[tuple[bool, str]]:
    """Runs of slots and of finished text. An unclosed ``{{raw}}`` is text: a later block would close it."""
    filled = (piece for piece in pieces if isinstance(piece, Slot) or piece.value)
    runs = groupby(filled, lambda piece: isinstance(piece, Slot) and piece.name != RAW)
    return [
        (is_slot, "".join(piece.value if isinstance(piece, Text) else piece.source for piece in run))
        for is_slot, run in runs
    ]


def _escape(text: str) -> str:
    if "{" not in text and "}" not in text:
        return text
    return "{{raw}}" + _RAW_END.sub(r"\1{{/raw}}{{raw}}\2", text) + "{{/raw}}"
