"""Calls with effects that must not start, because the same call is already made or waits."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from handrail._base.messages import ToolCall
from handrail._journal.ids import call_key
from handrail._journal.state import OpenCall, RunState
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

    def note_waiting(self, actions: Iterable[Action]) -> None:
        self._waiting.update(_identity(action.tool, action.inputs) for action in actions)

    async def why_not(
        self, kernel: ActionKernel, state: RunState, opened: OpenCall, call: ToolCall
    ) -> str | None:
        """Return what to tell the model instead of making this call, if it repeats another."""
        if not opened.position and not self._waiting:
            return None
        await self._read_reply(state, opened.position)
        forms = {_identity(call.name, call.arguments)}
        try:
            validated = kernel.propose(tool=call.name, inputs=call.arguments, proposed_by="handrail")
            forms.add(_identity(call.name, validated.inputs))
        except InputError:
            return None  # The kernel refuses it, and says why.
        first = next((self._first[form] for form in forms if form in self._first), None)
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

    async def _read_reply(self, state: RunState, end: int) -> None:
        """Learn the calls before one from the ledger, which has them as the gate saw them."""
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


def _identity(tool: str, inputs: Any) -> Identity:
    whole = json.loads(json.dumps(inputs, default=str), parse_float=_number)
    return tool, json.dumps(whole, sort_keys=True)


def _number(text: str) -> float:
    """7.0 is the same input as 7."""
    value = float(text)
    return int(value) if value.is_integer() else value
