"""What every host needs: its tool calls tied to actions in the ledger."""

from __future__ import annotations

import getpass
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from .. import (
    Action,
    ActionKernel,
    ActionNotFoundError,
    ApprovalError,
    ConflictError,
    DeclarationError,
    KeyConflictError,
    OutcomeUnknown,
    OutputSchemaError,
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
Execute = Callable[[Any, bool], Awaitable[Any]]
"""Runs the host's tool. It gets the inputs that the gate saw, and whether they differ from the call's."""

# SHOWN: a host's call -> the action that it was last told about. PARKED: a tool and its inputs -> an action
# that waits although its call was answered, for the next such call to take up.
_SHOWN, _PARKED, _SALT = "host-call", "host-parked", "host-salt"

_running: ContextVar[tuple[Call, ...]] = ContextVar("handrail_running", default=())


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
    version: str | None = None
    """An approval holds for one version of the tool."""
    hints: Mapping[str, Any] = field(default_factory=dict)
    place: str | None = None
    """Where the call acts. With one, an ask is parked: its approval serves the next such call there."""
    parks: bool = True
    """False if the call only takes up what others have parked, because its own ask pauses the host."""
    sent: Any = None
    """The arguments before the host validated them, as validation may fill in new values each time."""

    @cached_property
    def content(self) -> str:
        """What the call asks for."""
        return digest(self.tool, self.inputs if self.sent is None else self.sent)

    @property
    def request(self) -> str:
        """That, with who asks and where."""
        return digest(self.place, self.user_id, self.agents, self.content)


@dataclass
class Outcome:
    """The action, and the tool's own value if it returned one just now."""

    action: Action
    ran: bool = False
    value: Any = None


class Bridge:
    """Takes one host's calls through a kernel."""

    def __init__(self, host: str, gate: Gate, store: str | Store | None, tools: Iterable[Tool] = ()) -> None:
        self.host = host
        self._salt: str | None = None
        gate = Policy.from_file(gate) if isinstance(gate, str | os.PathLike) else gate
        # The commands' store, so that a bare `handrail-gate approve` finds what waits.
        self.kernel = ActionKernel(gate, tools=tools, store=default_store() if store is None else store)

    async def decide(self, call: Call) -> Action:
        """The call's action, recorded and decided but not run."""
        key = await self._key(call)
        action = await self._advance(call, key, None)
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
        ``approved_by`` said yes in the host. ``pauses`` are how the host lets a tool stop and start again.
        """
        if any(outer.id == call.id for outer in _running.get()):
            raise DeclarationError(
                f"Two gates stand before {call.tool!r}. Keep one; strictest(a, b) joins two policies."
            )
        values: list[Any] = []
        errors: list[Exception] = []

        async def body(inputs: Any, changed: bool) -> Any:
            token = _running.set((*_running.get(), call))
            try:
                values.append(await execute(inputs, changed))
            except OutcomeUnknown:
                raise
            except Exception as error:
                errors.append(error)
                if isinstance(error, pauses):
                    raise ToolSuspended("The tool paused its host.") from error
                raise
            finally:
                _running.reset(token)
            return record(values[-1])

        key = await self._key(call)
        try:
            action = await self._advance(call, key, body)
            # A yes counts only for the very action that the host was shown, not for other or edited inputs.
            if await self._show(call, key, action) and approved_by and action.phase == "pending_approval":
                with suppress(ApprovalError, PhaseError):
                    await self.kernel.approve(action.id, approver_id=approved_by, reason=f"in {self.host}")
                action = await self._advance(call, key, body)
                await self._show(call, key, action)
        except OutputSchemaError as error:  # What the ledger cannot keep reaches no model.
            return Outcome(error.action)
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
        value = {"action": action.id, "key": key, "request": call.request}
        name = digest(self.host, call.id)
        await self.kernel.store.put(
            _SHOWN, name, value, expected_version=None, user_id=call.user_id, durable=False
        )

    async def _advance(self, call: Call, key: str, body: Execute | None) -> Action:
        first = action_id(key, call.user_id)
        tool: Tool | str = call.tool
        with suppress(DeclarationError):  # A name that no tool can have is recorded as that of a missing one.
            tool = declare(call)

        async def propose(inputs: Any) -> Action:
            return await self.kernel.call(
                tool,
                inputs,
                key=key,
                proposed_by=call.agents[-1],
                agents=[name for each in (*_running.get(), call) for name in each.agents],
                user_id=call.user_id,
                labels={"host": self.host, "call": call.id},
                deps=lambda seen, id: body and body(seen, id != first or inputs is not call.inputs),
                execute=body is not None,
            )

        try:
            return await propose(call.inputs)
        except KeyConflictError:  # Only what validation filled in can differ, and the first values hold.
            return await propose((await self.kernel.get(first)).inputs)

    async def _own_key(self, call: Call) -> str:
        """Keys are shown, so without the salt one could confirm a guess at a secret input."""
        if self._salt is None:
            store = self.kernel.store
            while (found := await store.get(_SALT, "keys")) is None:
                with suppress(ConflictError):
                    await store.put(_SALT, "keys", os.urandom(16).hex(), expected_version=0)
            self._salt = found.value
        return f"{self.host}/{digest(self._salt, call.id, call.content)}"

    async def _key(self, call: Call) -> str:
        """Other inputs make another key, so they meet the gate afresh."""
        store = self.kernel.store
        shown = await store.get(_SHOWN, digest(self.host, call.id))
        if shown and shown.value["key"] and shown.value["request"] == call.request:
            return str(shown.value["key"])
        own = await self._own_key(call)
        parked = await store.get(_PARKED, call.request) if call.place is not None else None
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
        if before and not again and before.value["key"] not in (key, None):
            await self.kernel.cancel(before.value["action"], by=self.host, reason="Its inputs were changed")
        if not again and (waits or before):
            await self.remember(call, action, key)
        if call.place is not None and (waits or again):
            parked = await store.get(_PARKED, call.request)
            with suppress(ConflictError):
                if waits and call.parks and parked is None:
                    await store.put(
                        _PARKED, call.request, {"key": key}, expected_version=0, user_id=call.user_id
                    )
                elif not waits and parked and parked.value["key"] == key:
                    await store.delete(_PARKED, parked.key, expected_version=parked.version)
        return again


def enclosing_call() -> str | None:
    """The id of the gated call inside which this code runs."""
    return next((call.id for call in reversed(_running.get())), None)


def declare(call: Call) -> Tool:
    """A foreign tool: assumed to have effects, and timed only by its host."""
    schema = json.dumps(call.schema, default=str) if isinstance(call.schema, Mapping) else call.schema
    return _declare(
        call.tool,
        call.description,
        call.version,
        json.dumps(to_json(call.hints) if call.hints else {}),
        schema,
    )


@lru_cache(maxsize=1024)
def _declare(name: str, description: str, version: str | None, hints: str, schema: Any) -> Tool:
    async def execute(inputs: Any, ctx: Any) -> Any:
        return await ctx.deps(inputs, ctx.action_id)

    known: dict[str, Any] = {"name": name, "description": description, "version": version, "execute": execute}
    inputs = json.loads(schema) if isinstance(schema, str) else schema
    if inputs is not None:
        try:
            Tool(
                **known, inputs=inputs, sandbox="read", effects=()
            )  # Only a declared tool checks its schema.
        except DeclarationError:  # A schema that we cannot read is left to the tool to enforce.
            inputs = None
    return Tool(**known, inputs=inputs, hints=json.loads(hints), undeclared=True)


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
            f"It is not known whether this call took effect ({action.reason}). Do not repeat it. "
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
