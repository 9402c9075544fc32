"""Calls that must not start, because the same call is already made or waits."""

from __future__ import annotations

import json
from typing import Any

from handrail._base.messages import ToolCall
from handrail._journal.ids import call_key
from handrail._journal.reading import actions_of, fold, read_tree
from handrail._journal.state import OpenCall, RunState
from handrail._run.outcomes import OVER
from handrail_action_kernel import Action, ActionKernel, InputError, Ledger, Tool, action_id
from handrail_action_kernel.internal import digest_of_call

Identity = tuple[str, str]
STILL_WAITING = (
    "Not run: the same call was made earlier in this conversation and is still waiting. It goes "
    "on by itself once that wait is over, so do not make it again."
)


class Repeats:
    def __init__(self, ledger: Ledger, parent: Repeats | None) -> None:
        self._ledger = ledger
        self._waiting: set[Identity] = parent._waiting if parent else set()
        """The actions of the session's other runs that wait, or have happened unknown to their model."""
        self._asked_for: list[ToolCall] = parent._asked_for if parent else []
        """Those runs' open calls as their models wrote them. Some may not have reached the gate."""
        self._step = 0
        self._read = 0
        self._first: dict[Identity, ToolCall] = {}
        """The first of each call among the first ``_read`` of that step's reply."""

    async def note_waiting(self, run_id: str) -> None:
        """Take in another run that is unfinished. An action stands for those that were edited into it too."""
        standing: set[str | None] = set()
        for each, stored in (await read_tree(self._ledger.store, run_id)).items():
            for opened in fold(each, stored).open_calls.values():
                latest = await self._ledger.latest(opened.action_id)
                if latest is None or latest.phase == "completed" or latest.phase not in OVER:
                    self._asked_for.append(opened.call)
                    standing.add(latest.id if latest else None)
        for action in reversed(await actions_of(self._ledger, run_id)):
            if action.phase not in OVER or action.id in standing:
                self._waiting |= _identities(action)
                standing.add(action.replaces)

    async def why_not(
        self, kernel: ActionKernel, state: RunState, opened: OpenCall, call: ToolCall, *, has_effects: bool
    ) -> str | None:
        """Return what to tell the model instead of making this call, if it repeats another."""
        earlier = await self._earlier(state, opened.position) if has_effects and opened.position else {}
        if not (earlier or self._waiting or self._asked_for):
            return None
        # Middleware may add a value that is new each time, such as a trace's id.
        written = _identity(opened.call.name, opened.call.arguments)
        if any(tool == call.name for tool, _ in earlier) and (
            forms := _forms(kernel, call.name, call.arguments)
        ):
            forms.add(written)
            first = next((earlier[form] for form in forms if form in earlier), None)
            if first and not await self._ledger.find(opened.action_id):
                return (
                    "Not run again: this call is identical to an earlier one in the same reply "
                    f"({first.id}). Identical calls run only once, so the result of that one stands for both."
                )
        if has_effects and any(_identity(each.name, each.arguments) == written for each in self._asked_for):
            return None if await self._ledger.find(opened.action_id) else STILL_WAITING
        waits = await self.is_waiting(kernel, call.name, call.arguments, opened.action_id, has_effects)
        return STILL_WAITING if waits else None

    async def is_waiting(
        self, kernel: ActionKernel, tool: str | Tool, inputs: Any, own_id: str, has_effects: bool
    ) -> bool:
        """Say whether a call that is not yet recorded is one that another run of the session has open."""
        name = tool if isinstance(tool, str) else tool.name
        others = {form for form in self._waiting if form[0] == name}
        for call in self._asked_for:
            if has_effects and call.name == name:
                others |= _forms(kernel, tool, call.arguments)
        return bool(others and others & _forms(kernel, tool, inputs)) and not await self._ledger.find(own_id)

    async def _earlier(self, state: RunState, end: int) -> dict[Identity, ToolCall]:
        """Return the reply's calls before one, by what the ledger has of them: what the gate saw."""
        assert state.reply is not None
        if self._step != state.step or self._read > end:
            self._step, self._read, self._first = state.step, 0, {}
        for position in range(self._read, end):
            id = action_id(call_key(state.id, state.step, position), state.user_id)
            if action := await self._ledger.find(id):
                call = state.reply.calls[position]
                for form in (*_identities(action), _identity(call.name, call.arguments)):
                    self._first.setdefault(form, call)
        self._read = end
        return self._first


def _forms(kernel: ActionKernel, tool: str | Tool, inputs: Any) -> set[Identity]:
    """Return all by which a call may equal another. An invalid one has none, so the kernel refuses it."""
    try:
        action = kernel.propose(tool=tool, inputs=inputs, proposed_by="handrail")
    except InputError:
        return set()
    # A validator may add a value that is new each time, such as a date.
    return {*_identities(action), _identity(action.tool, inputs)}


def _identities(action: Action) -> set[Identity]:
    """The kernel's digest leaves out the defaults that are made anew, and the zeros that end a Decimal."""
    return {(action.tool, digest_of_call(action)), _identity(action.tool, action.inputs)}


def _identity(tool: str, inputs: Any) -> Identity:
    whole = json.loads(json.dumps(inputs, default=str), parse_float=_number)
    return tool, json.dumps(whole, sort_keys=True)


def _number(text: str) -> float:
    """7.0 is the same input as 7."""
    value = float(text)
    return int(value) if value.is_integer() else value
