"""Trying a model call again: how long to wait, and what a listener hears of the second try."""

from __future__ import annotations

import random
from collections.abc import Callable

from handrail._models.failures import Failure

LONGEST_WAIT = 120


def wait_after(failure: Failure, retries_taken: int) -> float | None:
    """Return the seconds to wait before the next try, or ``None`` if there is no point in one."""
    if not failure.is_passing:
        return None
    if stated := failure.stated_delay:
        return stated if stated <= LONGEST_WAIT else None
    return min(0.5 * 2.0**retries_taken, 8) * random.uniform(0.75, 1)


class Retelling:
    """Passes on the text of a reply that may have to start again.

    What a new try repeats is not told twice. One that words things anew is told whole, as a new paragraph.
    """

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._heard: list[str] = []
        self._repeated = 0
        self._ahead = ""

    def start_again(self) -> None:
        self._ahead, self._repeated = "".join(self._heard), 0

    def __call__(self, piece: str) -> None:
        if self._ahead:
            expected = self._ahead[self._repeated : self._repeated + len(piece)]
            if expected == piece:
                self._repeated += len(piece)
                return
            if piece.startswith(expected):
                piece = piece[len(expected) :]
            else:
                self._on_text("\n\n")
                piece, self._heard = self._ahead[: self._repeated] + piece, []
            self._ahead = ""
        self._heard.append(piece)
        self._on_text(piece)
