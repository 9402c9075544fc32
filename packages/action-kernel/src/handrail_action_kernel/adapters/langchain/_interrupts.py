"""Asking a person through LangGraph's ``interrupt``."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from ..._actions.action import Action
from ..._store.store import Store
from .._bridge import Bridge
from .._call import Call, digest
from .._words import question

_ASKED = "langchain-interrupts"
_ANSWERS = (
    'Resume with {"type": "approve"}, {"type": "reject", "message": ...} or '
    '{"type": "edit", "edited_action": {"args": ...}}, or invoke with None for the answer in the ledger.'
)
_LEDGER_ONLY = "Several calls of this node wait. Answer with handrail-gate, then invoke with None."


class Interrupts:
    """One call's questions. LangGraph runs the node again after each, and replays the answers by position."""

    def __init__(self, store: Store, call: Call, tool_call_id: str | None, state: dict[str, Any]) -> None:
        self._store, self._call, self._tool_call_id, self._state = store, call, tool_call_id, state

    @classmethod
    async def load(cls, store: Store, call: Call, tool_call_id: str | None, task: str) -> Interrupts:
        found = await store.get(_ASKED, digest(call.id))
        state: dict[str, Any] = dict(found.value) if found else {"open": False, "edited": None, "format": 2}
        if state.get("task") != task:  # A change to the graph's state makes a new task, with no answers.
            state |= {"task": task, "answered": 0}
        # Answers that have been acted on must reach neither a later question of ours nor one of the tool's.
        for _ in range(state["answered"]):
            with suppress(GraphInterrupt):
                interrupt(None)
        return cls(store, call, tool_call_id, state)

    @property
    def edited(self) -> bool:
        return self._state["edited"] is not None

    async def as_edited(self, bridge: Bridge) -> Call:
        """The call with the arguments of an edit. They may be secret, so only the ledger has them."""
        if not self.edited:
            return self._call
        kept = self._state["edited"]  # Store format 1 has the arguments themselves.
        return replace(self._call, inputs=await bridge.given(self._call) if kept is True else kept)

    async def open(self) -> None:
        await self._save(open=True)

    async def outstanding(self, bridge: Bridge) -> Action | None:
        return await bridge.shown(self._call.id) if self._state["open"] else None

    async def take(self, action: Action) -> dict[str, Any]:
        """The answer given in the host, or {} if the ledger has one. With neither, the graph pauses."""
        # LangGraph gives a node's answer to whichever of its calls asks first, which may be the wrong one.
        shared = len(await self._store.records(_ASKED, tag=self._state["task"], limit=2)) > 1
        try:
            value = interrupt(
                {
                    "type": "tool_approval",
                    "name": action.tool,
                    "tool_call_id": self._tool_call_id,
                    "args": action.shown_inputs,
                    "description": question(action),
                    "handrail_action": action.id,
                    "how_to_answer": _LEDGER_ONLY if shared else _ANSWERS,
                }
            )
        except GraphInterrupt:
            if action.phase == "pending_approval":
                raise
            return {}
        self._state["answered"] += 1
        return {} if shared else _read_answer(value)

    async def close(self, answer: dict[str, Any]) -> None:
        await self._save(open=False, edited=True if answer.get("type") == "edit" else self._state["edited"])

    async def _save(self, **changes: Any) -> None:
        self._state |= changes
        await self._store.put(
            _ASKED,
            digest(self._call.id),
            self._state,
            expected_version=None,
            user_id=self._call.user_id,
            tag=self._state["task"],
        )


async def asked_in_format_1(store: Store, task: str) -> bool:
    """Whether the task has waited since before its store was migrated. Its calls keep their old ids."""
    return any("format" not in record.value for record in await store.records(_ASKED, tag=task))


def _read_answer(value: Any) -> dict[str, Any]:
    """A decision of LangChain's own review middleware, or a boolean. Anything else is no answer."""
    match value:
        case True | "approve":
            return {"type": "approve"}
        case False | "reject":
            return {"type": "reject"}
        case {"decisions": [one]}:
            return _read_answer(one)
        case {"type": "approve" | "reject"} | {"type": "edit", "edited_action": {"args": dict()}}:
            return dict(value)
    return {}
