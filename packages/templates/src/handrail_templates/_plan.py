"""Calls the handlers of one phase and puts their values in place."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Literal

from ._errors import TemplateError
from ._handlers import Handlers
from ._syntax import Piece, Slot, Text

Phase = Literal["static", "dynamic", "all"]


class Plan:
    """The output as far as it is fixed, and the calls that complete it."""

    def __init__(self, handlers: Handlers, pieces: list[Piece], phase: Phase = "all") -> None:
        if phase not in ("static", "dynamic", "all"):
            raise TemplateError(f"There is no phase {phase!r}. Use 'static', 'dynamic' or 'all'.")
        self.pieces = pieces
        self.entries = handlers.entries
        self.has_static = False
        self._now = handlers.now
        self._parts = [piece.value if isinstance(piece, Text) else piece.source for piece in pieces]
        self._calls: list[tuple[int, Callable[[str | None, Any], object], str | None, bool, Slot]] = []
        for place, slot in enumerate(pieces):
            entry = self.entries.get(slot.name) if isinstance(slot, Slot) else None
            if (
                isinstance(slot, Slot)
                and entry
                and phase in ("all", "dynamic" if entry.dynamic else "static")
            ):
                self._calls.append((place, entry.handler, slot.arg, entry.reads_clock, slot))
                self.has_static |= not entry.dynamic

    def run_sync(self, context: dict[str, Any], *, skip_async: bool = False) -> list[str]:
        """The text of each piece. With ``skip_async`` an async handler's slot leaves the plan, unfilled."""
        parts = self._parts.copy()
        skipped = set()
        for place, slot, waiting in self._fill(parts, context):
            if isinstance(waiting, Coroutine):
                waiting.close()
            if not skip_async:
                raise _error(slot, "has an async handler. Use 'await process()' or 'await render()'.")
            skipped.add(place)
        if skipped:
            self._calls = [call for call in self._calls if call[0] not in skipped]
        return parts

    async def run(self, context: dict[str, Any]) -> list[str]:
        """The text of each piece."""
        parts = self._parts.copy()
        for place, slot, waiting in self._fill(parts, context):
            try:
                parts[place] = _text(await waiting)
            except Exception as error:
                raise _failure(slot, error) from error
        return parts

    def filled(self, parts: list[str]) -> list[Piece]:
        """The pieces, with each slot that was called turned into its value."""
        pieces = self.pieces.copy()
        for place, *_ in self._calls:
            pieces[place] = Text(parts[place], parts[place])
        return pieces

    def _fill(
        self, parts: list[str], context: dict[str, Any]
    ) -> Iterator[tuple[int, Slot, Awaitable[object]]]:
        """Write each value into ``parts``, and yield those that must be awaited first."""
        now = None
        for place, handler, arg, reads_clock, slot in self._calls:
            try:
                if reads_clock:
                    now = now or self._now(context)
                    value = handler(arg, now)
                else:
                    value = handler(arg, context)
                if type(value) is str:
                    parts[place] = value
                elif isinstance(value, Awaitable):
                    yield place, slot, value
                else:
                    parts[place] = _text(value)
            except Exception as error:
                raise _failure(slot, error) from error


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _failure(slot: Slot, error: Exception) -> TemplateError:
    return _error(slot, f"failed with {type(error).__name__}: {error}")


def _error(slot: Slot, problem: str) -> TemplateError:
    shown = slot.name if slot.arg is None else f"{slot.name}:{slot.arg[:60]}"
    return TemplateError(f"line {slot.line}: {{{{{shown}}}}} {problem}", command=slot.name, line=slot.line)
