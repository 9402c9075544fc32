"""What every host needs: its tool calls tied to actions in the ledger."""

from __future__ import annotations

import getpass
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .. import (
    Action,
    ActionKernel,
    ActionNotFoundError,
    ApprovalError,
    ConflictError,
    DeclarationError,
    InputError,
    OutcomeUnknown,
    PhaseError,
    Policy,
    Store,
    Tool,
    ToolSuspended,
    action_id,
    default_store,
    printable,
)

Gate = str | os.PathLike[str] | Callable[[Action], Any]
Execute = Callable[[dict[str, Any]], Awaitable[Any]]

# Two kinds of record. SHOWN: a host's call -> the action that it was last told about. PARKED: a tool and its
# inputs -> an action that waits although its call was answered, for the next such call to take up.
_SHOWN, _PARKED = "host-call", "host-parked"

_callers: ContextVar[tuple[str, ...]] = ContextVar("handrail_callers", default=())


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class Call:
    """One tool call. ``id`` joins the host's run and call ids, and is the same when the host replays it."""

    id: str
    tool: str
    inputs: Any
    agents: tuple[str, ...]
    user_id: str | None = None
    schema: Any = None
    description: str = ""
    hints: Mapping[str, Any] = field(default_factory=dict)
    place: str | None = None
    """Where the call acts. With one, an ask is parked: its approval serves the next such call there."""


@dataclass
class Outcome:
    """The action, and the tool's own value if it returned one just now."""

    action: Action
    ran: bool = False
    value: Any = None


class Bridge:
    """Takes one host's calls through a kernel."""

    def __init__(self, host: str, gate: Gate, store: str | Store | None) -> None:
        self.host = host
        self.gate = Policy.from_file(gate) if isinstance(gate, str | os.PathLike) else gate
        # The commands' store, so that a bare `handrail-gate approve` finds what waits.
        self.kernel = ActionKernel(self.gate, store=default_store() if store is None else store)

    async def decide(self, call: Call) -> Action:
        """The call's action, recorded and decided but not run."""
        key = await self._key(call)
        tool = _declare(call, None)
        try:
            action = await self.kernel.get(action_id(key, call.user_id))
        except ActionNotFoundError:
            try:
                proposed = self.kernel.propose(tool=tool, inputs=call.inputs, **self._proposal(call, key))
                action = await self.kernel.arbitrate(proposed)
            except InputError:  # Only `call` records inputs that it refuses.
                action = await self.kernel.call(tool, call.inputs, **self._proposal(call, key))
        action = await self.latest(action)
        await self._show(call, key, action)
        return action

    async def run(
        self,
        call: Call,
        execute: Execute,
        record: Callable[[Any], Any],
        *,
        approved_by: str | None = None,
        pauses: tuple[type[BaseException], ...] = (),
    ) -> Outcome:
        """Take the call as far as it can go. What ``execute`` raises is recorded, then raised again.

        ``record`` gives the value as the ledger keeps it, or raises ``ToolError`` for one that means failure.
        ``approved_by`` said yes in the host. ``pauses`` are the host's ways for a tool to stop and start again.
        """
        values: list[Any] = []
        errors: list[Exception] = []

        async def body(inputs: Any, ctx: Any) -> Any:
            token = _callers.set((*_callers.get(), *call.agents))
            try:
                values.append(await execute(inputs))
            except OutcomeUnknown:
                raise
            except Exception as error:
                errors.append(error)
                if isinstance(error, pauses):
                    raise ToolSuspended("The tool paused its host.") from error
                raise
            finally:
                _callers.reset(token)
            return record(values[-1])

        key = await self._key(call)
        tool = _declare(call, body)
        action = await self.kernel.call(tool, call.inputs, **self._proposal(call, key))
        # A yes counts only for the very action that the host was shown, not for other or edited inputs.
        if await self._show(call, key, action) and approved_by and action.phase == "pending_approval":
            with suppress(ApprovalError, PhaseError):
                await self.kernel.approve(action.id, approver_id=approved_by, reason=f"in {self.host}")
            action = await self.kernel.call(tool, call.inputs, **self._proposal(call, key))
            await self._show(call, key, action)
        if errors:
            raise errors[-1]
        return Outcome(action, bool(values), values[-1] if values else None)

    async def refuse(self, call_id: str, by: str, reason: str | None) -> None:
        """Record a no that was given in the host."""
        if action := await self.shown(call_id):
            reason = reason or f"Refused in {self.host}"
            try:
                await self.kernel.deny(action.id, approver_id=by, reason=reason)
            except (ApprovalError, PhaseError):  # Anyone who can stop the host can stop its call.
                await self.kernel.cancel(action.id, by=by, reason=reason)

    async def shown(self, call_id: str) -> Action | None:
        """The action that a call has waited on, or that a host runs itself."""
        found = await self.kernel.store.get(_SHOWN, digest(self.host, call_id))
        return await self.latest(await self.kernel.get(found.value["action"])) if found else None

    async def latest(self, action: Action) -> Action:
        """The action, or what an approver's edits have made of it."""
        while action.replaced_by:
            action = await self.kernel.get(action.replaced_by)
        return action

    async def remember(self, call: Call, action: Action, key: str | None = None) -> None:
        """Let ``shown`` find the action."""
        value = {"action": action.id, "key": key, "request": _request(call)}
        name = digest(self.host, call.id)
        await self.kernel.store.put(
            _SHOWN, name, value, expected_version=None, user_id=call.user_id, durable=False
        )

    def _proposal(self, call: Call, key: str) -> dict[str, Any]:
        return {
            "key": key,
            "proposed_by": call.agents[-1],
            "agents": (*_callers.get(), *call.agents),
            "user_id": call.user_id,
            "labels": {"host": self.host, "call": call.id},
        }

    async def _key(self, call: Call) -> str:
        """Other inputs make another key, so they meet the gate afresh."""
        store = self.kernel.store
        shown = await store.get(_SHOWN, digest(self.host, call.id))
        if shown and shown.value["key"] and shown.value["request"] == _request(call):
            return str(shown.value["key"])
        own = f"{self.host}/{digest(call.id, call.tool, call.inputs)}"
        parked = await store.get(_PARKED, _request(call)) if call.place is not None else None
        if parked is None or await self._exists(own, call.user_id):
            return own
        key = str(parked.value["key"])
        action = await self.latest(await self.kernel.get(action_id(key, call.user_id)))
        if action.phase == "pending_approval":
            return key
        with suppress(ConflictError):  # Of the calls that race for one approval, one takes it.
            taken = await store.delete(_PARKED, parked.key, expected_version=parked.version)
            if taken and action.phase in ("approved", "rejected"):
                await self.remember(call, action, key)
                return key
        return own

    async def _exists(self, key: str, user_id: str | None) -> bool:
        with suppress(ActionNotFoundError):
            return bool(await self.kernel.get(action_id(key, user_id)))
        return False

    async def _show(self, call: Call, key: str, action: Action) -> bool:
        """Note what the host is about to be told. True if it has been told of this action before."""
        store = self.kernel.store
        before = await store.get(_SHOWN, digest(self.host, call.id))
        again = before is not None and before.value["action"] == action.id
        waits = action.phase == "pending_approval"
        if before and not again:
            await self.kernel.cancel(before.value["action"], by=self.host, reason="Its inputs were changed")
        if not again and (waits or before):
            await self.remember(call, action, key)
        if call.place is not None and (waits or again):
            parked = await store.get(_PARKED, _request(call))
            with suppress(ConflictError):
                if waits and parked is None:
                    await store.put(
                        _PARKED, _request(call), {"key": key}, expected_version=0, user_id=call.user_id
                    )
                elif not waits and parked and parked.value["key"] == key:
                    await store.delete(_PARKED, parked.key, expected_version=parked.version)
        return again


def _request(call: Call) -> str:
    return digest(call.place, call.user_id, call.agents, call.tool, call.inputs)


def _declare(call: Call, execute: Any) -> Tool:
    """A foreign tool: assumed to have effects, and timed only by its host."""
    known: dict[str, Any] = {"name": call.tool, "description": call.description, "hints": call.hints}
    if call.schema is not None:
        with suppress(DeclarationError):  # A schema that we cannot read is left to the tool to enforce.
            return Tool(**known, inputs=call.schema, execute=execute, undeclared=True, timeout=None)
    return Tool(**known, execute=execute, undeclared=True, timeout=None)


def to_json(value: Any) -> Any:
    """Any value as JSON, so that a tool which has run is never failed for what it returned."""
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    except ValueError:
        return str(value)


def recorded(action: Action) -> Any:
    """What a completed action returned."""
    return action.observation.payload if action.observation else None


def question(action: Action) -> str:
    """What an approver reads."""
    inputs = json.dumps(action.shown_inputs, ensure_ascii=False)
    return printable(f"{action.reason}. Run {action.tool} with {inputs}? (Handrail action {action.id})")


def message(action: Action) -> str:
    """What the model reads when there is no result to give it."""
    if action.phase == "pending_approval":
        return (
            f"Not run yet: this call needs a person's approval ({action.reason}). Ask the user to run "
            f"`handrail-gate approve {action.id}`, then make the same call again."
        )
    if action.phase in ("unknown", "executing"):
        return (
            "This call was started, and it is not known whether it took effect. Do not repeat it. "
            f"A person can record what happened with `handrail-gate settle {action.id}`."
        )
    if action.phase == "completed":
        return "This call has already run, so it was not run again."
    start = {"failed": "The call failed", "expired": "Not run, as its approval expired"}
    return f"{start.get(action.phase, 'Denied, and not run')}: {action.reason}"


def local_user() -> str:
    """The person at a host that runs on their own machine, as the commands name them."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "local-user"


def may_answer(action: Action) -> bool:
    """Whether that person's yes would count."""
    approvers = action.decision.approvers if action.decision else None
    return approvers is None or local_user() in approvers
