"""Calls that must not start, because the same call is already made or waits."""

from __future__ import annotations

import itertools
import json
from typing import Any

from handrail._base.messages import ToolCall
from handrail._journal.ids import call_key
from handrail._journal.state import OpenCall, RunState
from handrail._run.outcomes import OVER
from handrail_action_kernel import Action, ActionKernel, InputError, Ledger, action_id

Identity = tuple[str, str]


class Repeats:
    def __init__(self, ledger: Ledger, parent: Repeats | None) -> None:
        self._ledger = ledger
        self._waiting: set[Identity] = parent._waiting if parent else set()
        """The calls of the session's other runs that have not come to an end."""
        self._step = 0
        self._read = 0
        self._first: dict[Identity, ToolCall] = {}
        """The first of each call among the first ``_read`` of that step's reply."""

    def note_waiting(self, actions: list[Action]) -> None:
        """Take in another run's actions, oldest first. One that waits stands for those edited into it too."""
        replaced: set[str | None] = set()
        for action in reversed(actions):
            if action.phase not in OVER or action.id in replaced:
                self._waiting.add(_identity(action.tool, action.inputs))
                replaced.add(action.replaces)

    async def why_not(
        self, kernel: ActionKernel, state: RunState, opened: OpenCall, call: ToolCall, *, has_effects: bool
    ) -> str | None:
        """Return what to tell the model instead of making this call, if it repeats another."""
        earlier = await self._earlier(state, opened.position) if has_effects and opened.position else {}
        if not any(tool == call.name for tool, _ in itertools.chain(earlier, self._waiting)):
            return None
        forms = {_identity(call.name, call.arguments)}
        try:
            validated = kernel.propose(tool=call.name, inputs=call.arguments, proposed_by="handrail")
            forms.add(_identity(call.name, validated.inputs))
        except InputError:
            return None  # The kernel refuses it, and says why.
        first = next((earlier[form] for form in forms if form in earlier), None)
        if (first is None and not forms & self._waiting) or await self._ledger.find(opened.action_id):
            return None
        if first is None:
            return (
                "Not run: the same call was made earlier in this conversation and is still waiting. It goes "
                "on by itself once that wait is over, so do not make it again."
            )
        return (
            f"Not run again: this call is identical to an earlier one in the same reply ({first.id}). "
            "Identical calls run only once, so the result of that one stands for both."
        )

    async def _earlier(self, state: RunState, end: int) -> dict[Identity, ToolCall]:
        """Return the reply's calls before one, by what the ledger has of them: what the gate saw."""
        assert state.reply is not None
        if self._step != state.step or self._read > end:
            self._step, self._read, self._first = state.step, 0, {}
        for position in range(self._read, end):
            id = action_id(call_key(state.id, state.step, position), state.user_id)
            if action := await self._ledger.find(id):
                call = state.reply.calls[position]
                self._first.setdefault(_identity(action.tool, action.inputs), call)
                # Validation may add a value that is new each time, such as a date.
                self._first.setdefault(_identity(call.name, call.arguments), call)
        self._read = end
        return self._first


def _identity(tool: str, inputs: Any) -> Identity:
    whole = json.loads(json.dumps(inputs, default=str), parse_float=_number)
    return tool, json.dumps(whole, sort_keys=True)


def _number(text: str) -> float:
    """7.0 is the same input as 7."""
    value = float(text)
    return int(value) if value.is_integer() else value
