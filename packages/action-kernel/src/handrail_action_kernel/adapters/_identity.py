"""Which action a host's call is: the same one when the call is replayed, and never somebody else's."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from .._actions.action import Action, action_id
from .._base.errors import ConflictError
from .._gate.votes import times_asked
from .._ledger.ledger import Ledger
from ._call import Call, digest

# SHOWN: a host's call -> the action that it was last told about. PARKED: a tool and its inputs -> an action
# that waits although its call was answered, for the next such call to take up.
_SHOWN, _PARKED, _SALT = "host-call", "host-parked", "host-salt"


@dataclass(frozen=True)
class Shown:
    """What a host was last told about one of its calls."""

    action: str
    key: str | None
    request: str
    call: str | None = None
    deferred: bool = False
    """Whether the tool has started work whose result the host will supply."""
    question: int = 1
    """Which of the action's questions the host was given to ask, or 0. An approved action may ask again."""


class Identities:
    """Ties one host's calls to actions."""

    def __init__(self, host: str, ledger: Ledger) -> None:
        self._host, self._ledger, self._store = host, ledger, ledger.store
        self._salt: str | None = None

    async def identify(
        self, call_id: str, user_id: str | None, *, if_new: str | None = None
    ) -> tuple[str, str | None]:
        """A call's id and user. A resume may leave the user out, but two users never share a call."""
        if record := await self._store.get(_SHOWN, digest(self._host, call_id)):
            owner = record.user_id
        elif earlier := await self._ledger.actions(labels={"call": call_id}, limit=1):
            owner = earlier[0].user_id
        else:
            return call_id, if_new if user_id is None else user_id
        if None in (owner, user_id) or owner == user_id:
            return call_id, owner
        return f"{call_id}/{digest(user_id)}", user_id

    async def in_its_turn(self, call: Call) -> Call:
        """The call with its turn's user and session, if a resume has left them out.

        As nobody's call, it would escape that user's budgets, memory and unknown outcomes.
        """
        if call.turn is None or None not in (call.user_id, call.session_id):
            return call
        for earlier in await self._ledger.actions(labels={"turn": call.turn}, limit=1):
            if call.user_id in (None, earlier.user_id):
                return replace(
                    call, user_id=earlier.user_id, session_id=call.session_id or earlier.session_id
                )
        return call

    async def shown(self, call_id: str) -> Shown | None:
        """What the host was told, if the call has ever waited."""
        record = await self._store.get(_SHOWN, digest(self._host, call_id))
        return Shown(**record.value) if record else None

    async def by_alias(self, alias: str) -> list[Shown]:
        """The calls with this alias that have waited."""
        return [Shown(**record.value) for record in await self._store.records(_SHOWN, tag=alias)]

    async def remember(
        self, call: Call, action: str, key: str, *, deferred: bool = False, question: int = 0
    ) -> None:
        """Let ``shown`` and ``by_alias`` find the action."""
        await self._store.put(
            _SHOWN,
            digest(self._host, call.id),
            vars(Shown(action, key, call.request, call.id, deferred, question)),
            expected_version=None,
            user_id=call.user_id,
            tag=call.alias,
            durable=deferred,
        )

    async def key_of(self, call: Call) -> str:
        """The key of the call's action. Other inputs make another key, so they meet the gate afresh."""
        shown = await self.shown(call.id)
        if shown and shown.key and shown.request == call.request:
            return shown.key
        own = await self._own_key(call)
        parked = await self._store.get(_PARKED, call.request) if call.place is not None else None
        if parked is None or await self._ledger.find(action_id(own, call.user_id)):
            return own
        key = str(parked.value["key"])
        action = await self._ledger.latest(action_id(key, call.user_id))
        if action and action.phase == "pending_approval":
            return key
        with suppress(ConflictError):  # Of the calls that race for one approval, one takes it.
            taken = await self._store.delete(_PARKED, parked.key, expected_version=parked.version)
            if taken and action and action.phase in ("approved", "rejected"):
                await self.remember(call, action.id, key)
                return key
        return own

    async def show(self, call: Call, key: str, action: Action) -> bool:
        """Note what the host is about to be told. True if it has asked the action's latest question."""
        before = await self.shown(call.id)
        again = before is not None and before.action == action.id
        waits = action.phase == "pending_approval"
        replaced = before and not again and before.key not in (key, None)
        if before and replaced and (old := await self._ledger.latest(before.action)):
            await self._ledger.cancel(old.id, by=self._host, reason="Its inputs were changed")
        question = times_asked(action)
        has_asked = before is not None and again and before.question == question
        if waits and call.can_ask and not has_asked:
            await self.remember(call, action.id, key, question=question)
        elif not again and (waits or before or action.suspended is not None):
            await self.remember(call, action.id, key)
        if call.place is not None and (waits or again):
            await self._park(call, key, waits=waits)
        return has_asked

    async def _park(self, call: Call, key: str, *, waits: bool) -> None:
        parked = await self._store.get(_PARKED, call.request)
        with suppress(ConflictError):
            if waits and call.parks and parked is None:
                value = {"key": key}
                await self._store.put(_PARKED, call.request, value, expected_version=0, user_id=call.user_id)
            elif not waits and parked and parked.value["key"] == key:
                await self._store.delete(_PARKED, parked.key, expected_version=parked.version)

    async def is_behind(self, call: Call, action: Action) -> bool:
        """Whether the action was made for a call with the same tool and arguments."""
        same = replace(call, id=action.labels.get("call", ""))
        return action.agents[-1:] == call.agents[-1:] and action.key == await self._own_key(same)

    async def _own_key(self, call: Call) -> str:
        """Keys are shown, so without the salt one could confirm a guess at a secret input."""
        if self._salt is None:
            while (found := await self._store.get(_SALT, "keys")) is None:
                with suppress(ConflictError):
                    await self._store.put(_SALT, "keys", os.urandom(16).hex(), expected_version=0)
            self._salt = found.value
        return f"{self._host}/{digest(self._salt, call.id, call.content)}"


class Restart:
    """The calls that were made inside a tool before it paused.

    A sub-agent that keeps no state makes them again under new ids, and must meet the same actions.
    """

    def __init__(self, identities: Identities, earlier: list[Action]) -> None:
        self._identities = identities
        self._earlier = {each.id: each for each in reversed(earlier) if "call" in each.labels}
        self._ids: dict[str, str] = {}

    async def id_of(self, call: Call) -> str:
        """The id that the call had the first time."""
        earlier = list(self._earlier.values())
        if any(action.labels["call"] == call.id for action in earlier):
            self._earlier.clear()  # The sub-agent goes on where it was, so its further calls are new.
            return call.id
        for action in earlier:
            is_same = call.id not in self._ids and await self._identities.is_behind(call, action)
            if is_same and self._earlier.pop(action.id, None) is not None:
                self._ids[call.id] = action.labels["call"]
        return self._ids.get(call.id, call.id)
