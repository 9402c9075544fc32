"""A policy as it holds in Claude Code."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import Action, Decision, Facts, GateLike
from ..._gate.protocol import as_gate
from ..._gate.tracked import rulebooks_of

ASK_SECONDS = 24 * 3600
"""How long an ask waits if its rule does not say. A session that is killed cannot withdraw its asks."""

Source = str | os.PathLike[str] | GateLike


class HookGate:
    """The user's gate, with this host's defaults: no output is kept, and no ask waits for ever."""

    def __init__(self, source: Source, root: str | None) -> None:
        if isinstance(source, str | os.PathLike):
            from ... import Policy

            source = Policy.from_file(source, root=root)
        self._gate = as_gate(source)
        self.files: Sequence[Path] = self._gate.files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gate, name)

    def decide(self, action: Action, facts: Facts) -> Decision | Awaitable[Decision]:
        answer = self._gate.decide(action, facts)
        return _once_decided(answer) if inspect.isawaitable(answer) else _with_defaults(answer)

    def reads_said(self, tool: str) -> bool:
        """Whether deciding on the tool takes the user's messages, which are slow to find."""
        return any(book.needs(tool).said for book in rulebooks_of(self._gate))

    def remembers(self, tool: str) -> bool:
        """Whether the tool's outcome goes into the policy's memory."""
        return any(book.needs(tool).remembers for book in rulebooks_of(self._gate))


async def _once_decided(answer: Awaitable[Decision]) -> Decision:
    return _with_defaults(await answer)


def _with_defaults(decision: Decision) -> Decision:
    if decision.verdict == "ask" and decision.expires_in is None:
        decision = replace(decision, expires_in=ASK_SECONDS)
    return replace(decision, keep_output=decision.keep_output is True)
