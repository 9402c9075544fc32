"""A run's limit on time, which does not count the time that it holds still."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import anyio


class Timer:
    def __init__(self, seconds: float | None, parent: Timer | None) -> None:
        self.scope = anyio.move_on_after(seconds)
        """What cuts the run off."""
        self.held_since: float | None = None
        """When a pause first held a run of this tree, on the monotonic clock."""
        self._parent = parent

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Keep the block from counting against this limit, or one above it."""
        left = self.scope.deadline - anyio.current_time()
        self.scope.deadline = math.inf
        try:
            with self._parent.stopped() if self._parent else contextlib.nullcontext():
                yield
        finally:
            self.scope.deadline = anyio.current_time() + left
