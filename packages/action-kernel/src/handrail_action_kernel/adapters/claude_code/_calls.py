"""Which action each of Claude Code's calls is, from one hook process to the next."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from ... import Action, ConflictError, Ledger, action_id
from ._events import Call

# Most calls need no record, as their action's key follows from their id. LINKS has those that were asked
# about, took up an earlier ask or went on in the background. WAITING has the asks that a later call may take.
_LINKS, _WAITING = "claude-code-call", "host-parked"
READY = ("proposed", "approved")
"""The phases from which an action can be handed off. An approver's edit is a new proposal."""


class Link(NamedTuple):
    """What is noted of a call beside its action."""

    action: str
    request: str | None = None
    asked_at: str | None = None
    """When the gate asked, if Claude Code's prompt could answer."""
    in_background: bool = False


class Calls:
    """The calls that one policy sees. Settings may name two policies, and each has its own actions."""

    def __init__(self, ledger: Ledger, policy_path: str) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._scope = _digest(policy_path)[:8]

    def name(self, call: Call) -> str:
        """The same for each event of one call."""
        return self.name_of(call.session, call.id or _digest(call.tool, call.inputs))

    def name_of(self, session: str | None, tool_use_id: str) -> str:
        return f"claude-code/{session}/{tool_use_id}/{self._scope}"

    def spare_key(self, call: Call) -> str:
        """A key for a call whose own is taken, or that has no id."""
        return f"claude-code/{call.session}/{os.urandom(16).hex()}/{self._scope}"

    def request(self, call: Call, inputs: object = None) -> str:
        """What the call asks for, who asks, and where."""
        content = _digest(call.tool, inputs or call.effective_inputs)
        return _digest(f"{self._scope}/{call.cwd}", None, call.agents, content)

    async def link_of(self, name: str) -> Link:
        record = await self._store.get(_LINKS, name)
        return Link(**record.value) if record else Link(action_id(name))

    async def link(self, name: str, link: Link) -> None:
        await self._store.put(_LINKS, name, link._asdict(), expected_version=None, durable=False)

    async def note_ask(self, call: Call, action: Action, *, is_prompted: bool) -> None:
        """Let the call's outcome, or the next equal call, find the action."""
        request = self.request(call)
        asked_at = action.events[-1].at.isoformat() if is_prompted else None
        await self.link(self.name(call), Link(action.id, request, asked_at))
        with suppress(ConflictError):
            await self._store.put(_WAITING, request, {"key": action.key}, expected_version=0)

    async def take_waiting(self, call: Call) -> Action | None:
        """An earlier ask about an equal call. An answer to it serves one call."""
        for request in dict.fromkeys([self.request(call), self.request(call, call.inputs)]):
            record = await self._store.get(_WAITING, request)
            if record is None:
                continue
            action = await self._ledger.latest(action_id(record.value["key"]))
            if action and action.phase == "pending_approval":
                return action
            with suppress(ConflictError):  # Of the calls that race for one approval, one takes it.
                is_taken = await self._store.delete(_WAITING, request, expected_version=record.version)
                if is_taken and action and (action.phase in READY or _was_denied(action)):
                    return action
        return None

    async def forget_waiting(self, link: Link) -> None:
        if link.request:
            await self._store.delete(_WAITING, link.request)


def _was_denied(action: Action) -> bool:
    return action.events[-1].type == "denied"


def _digest(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
