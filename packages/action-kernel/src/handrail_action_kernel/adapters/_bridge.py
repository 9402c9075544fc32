"""Taking a host's tool calls through a kernel."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._actions.action import Action, action_id
from .._actions.errors import OutputSchemaError, PhaseError
from .._base.errors import (
    ApprovalError,
    DeclarationError,
    KeyConflictError,
    OutcomeUnknown,
    ToolSuspended,
)
from .._execute.runtime import Runtime
from .._gate.callbacks import Callbacks
from .._gate.protocol import GateLike
from .._kernel import ActionKernel
from .._ledger.ledger import StoreLike
from .._policy import Policy
from .._tools.context import ToolContext
from .._tools.failures import what_happened
from .._tools.proposal import as_given
from .._tools.request import Request
from .._tools.tool import Tool
from ._arguments import declare, to_json
from ._call import Arguments, Call, Outcome
from ._errors import reported_error
from ._following import following
from ._identity import Identities, Restart

PolicyLike = str | os.PathLike[str] | GateLike
Errors = tuple[type[BaseException], ...]
DEFERRED_SECONDS = 24 * 3600
"""How long a host has to supply a deferred result before the action is unknown. A later one still counts."""


@dataclass(frozen=True, kw_only=True)
class HostTool:
    """How a host runs a call, and what its ways of ending mean."""

    execute: Callable[[Any], Awaitable[Any]]
    """Gets the ``prepared`` form of the arguments that the gate saw."""
    record: Callable[[Any], Any] = to_json
    """Gives a value as the ledger keeps it, or raises for one that means failure."""
    refusals: Errors = ()
    """The host's own ``ToolError``."""
    pauses: Errors = ()
    """The tool has stopped, and the host will start it again."""
    defers: Errors = ()
    """The tool has started work, and the host will supply its result."""


class _Running(NamedTuple):
    call: Call
    ctx: ToolContext
    restart: Restart


_running: ContextVar[tuple[_Running, ...]] = ContextVar("handrail_running", default=())
_UNDECLARED = Tool(name="host", undeclared=True)


class Bridge:
    """Takes one host's calls through a kernel."""

    def __init__(
        self, host: str, policy: PolicyLike, store: StoreLike, on_pending: Callbacks[Action] = None
    ) -> None:
        self.host = host
        self.unnamed = f"{host}-user"
        """Who answers in the host, if it does not say."""
        gate = Policy.from_file(policy) if isinstance(policy, str | os.PathLike) else policy
        self.kernel = ActionKernel(gate, tools=(), store=store, on_pending=on_pending)
        self.identities = Identities(host, self.kernel)

    async def identify(self, call: Call) -> Call:
        """The call under the user who first made it, in the conversation of any call that it is inside."""
        if outer := enclosing_call():
            user_id = outer.user_id if call.user_id is None else call.user_id
            # A sub-agent's prompt is its parent's words, not the user's.
            call = replace(
                call, user_id=user_id, run_id=outer.run_id, session_id=outer.session_id, said=outer.said
            )
            call = replace(call, id=await _running.get()[-1].restart.id_of(call), turn=None)
        whole = await self.identities.in_its_turn(call)
        call_id, user_id = await self.identities.identify(call.id, call.user_id, if_new=whole.user_id)
        return replace(whole, id=call_id, user_id=user_id)

    async def decide(self, call: Call) -> Action:
        """The call's action, recorded and decided but not run."""
        key = await self.identities.key_of(call)
        action = await self._advance(call, key, None)
        await self.identities.show(call, key, action)
        return action

    async def run(self, call: Call, tool: HostTool, *, approved_by: str | None = None) -> Outcome:
        """Take the call as far as it can go. ``approved_by`` said yes in the host."""
        if any(outer.call.id == call.id for outer in _running.get()):
            raise DeclarationError(
                f"Two gates stand before {call.tool!r}. Keep one; strictest(a, b) joins two policies."
            )
        if tool.defers and (deferred := await self._deferred(call.id)):
            return Outcome(deferred)
        key = await self.identities.key_of(call)
        attempt = _Attempt(call, key, tool, self)
        try:
            action = await self._advance(call, key, attempt)
            # A yes counts only for the very question that the host asked: not for a later one, or an edit.
            has_asked = await self.identities.show(call, key, action)
            if has_asked and approved_by and self._counts(approved_by, action):
                with suppress(ApprovalError, PhaseError):
                    await self.kernel.approve(action.id, approver_id=approved_by, reason=f"in {self.host}")
                action = await self._advance(call, key, attempt)
                await self.identities.show(call, key, action)
        except OutputSchemaError as error:  # What the ledger cannot keep reaches no model.
            return Outcome(error.action)
        if isinstance(attempt.error, tool.defers):
            with suppress(PhaseError):
                action = await self.kernel.hand_off(action, timeout=DEFERRED_SECONDS)
        error_for_host = None if action.phase == "unknown" else attempt.error
        return Outcome(action, attempt.returned, attempt.value, error_for_host)

    async def report(self, call_id: str, *, result: Any = None, error: str | None = None) -> None:
        """Record the result that a host has supplied, if the call's tool left that to it."""
        action = await self._deferred(call_id)
        if action and action.phase in ("executing", "unknown"):
            failure = None if error is None else reported_error(error)
            await self.kernel.report(action.id, result=to_json(result), error=failure)

    async def refuse(self, call_id: str, by: str, reason: str | None) -> None:
        """Record a no that was given in the host."""
        if action := await self.shown(call_id):
            reason = reason or f"Refused in {self.host}"
            try:
                await self.kernel.deny(action.id, approver_id=by, reason=reason)
            except (ApprovalError, PhaseError):  # Anyone who can stop the host can stop its call.
                await self.kernel.cancel(action.id, by=by, reason=reason)

    async def shown(self, call_id: str) -> Action | None:
        """The action that a call has waited on, or what an approver's edits have made of it."""
        shown = await self.identities.shown(call_id)
        return await self.kernel.latest(shown.action) if shown else None

    async def given(self, call: Call) -> Any:
        """The arguments with which a call that has waited was last made."""
        shown = await self.identities.shown(call.id)
        first = shown and shown.key and await self.kernel._histories.find(action_id(shown.key, call.user_id))
        return as_given(first) if first else call.inputs

    def _counts(self, approver: str, action: Action) -> bool:
        """Somebody without a name may be the call's own user, or one who has signed already."""
        if action.phase != "pending_approval":
            return False
        asked = action.decision
        return approver != self.unnamed or asked is None or (asked.quorum == 1 and asked.self_approval)

    async def _deferred(self, call_id: str) -> Action | None:
        shown = await self.identities.shown(call_id)
        return await self.kernel.find(shown.action) if shown and shown.deferred else None

    async def _advance(self, call: Call, key: str, attempt: _Attempt | None) -> Action:
        tool: Tool | str = call.tool
        with suppress(DeclarationError):  # A name that no tool can have is recorded as that of a missing one.
            tool = declare(call)
        outer = _running.get()
        labels = {"host": self.host, "call": call.id}
        if call.turn and (call.user_id or call.session_id):
            labels["turn"] = call.turn
        request = Request(
            tool=tool,
            inputs=call.inputs,
            key=key,
            proposed_by=call.agents[-1],
            agents=[*(name for each in outer for name in each.call.agents), *call.agents],
            user_id=call.user_id,
            run_id=call.run_id,
            session_id=call.session_id,
            parent=outer[-1].ctx.action_id if outer else None,
            said=call.said,
            secrets=call.secrets,
            labels=labels,
        )
        runtime = Runtime(deps=attempt, execute=attempt is not None)
        try:
            return await self.kernel.submit(request, runtime)
        except KeyConflictError:  # Only what validation filled in can differ, and the first values hold.
            first = await self.kernel.get(action_id(key, call.user_id))
            return await self.kernel.submit(replace(request, inputs=first.inputs), runtime)


@dataclass
class _Attempt:
    """Runs the host's tool for the kernel, and keeps what it returned or raised for the host."""

    call: Call
    key: str
    tool: HostTool
    bridge: Bridge
    returned: bool = False
    value: Any = None
    error: Exception | None = None

    async def __call__(self, arguments: Arguments, ctx: ToolContext) -> Any:
        identities = self.bridge.identities
        shown = await identities.shown(self.call.id)
        if shown and shown.deferred:
            raise ToolSuspended("Its work was started by another resume of the same run.")
        inner = await self.bridge.kernel.actions(parent=ctx.action_id, limit=None) if shown else []
        token = _running.set((*_running.get(), _Running(self.call, ctx, Restart(identities, inner))))
        try:
            with following(ctx):
                self.value = await self.tool.execute(arguments.prepared)
            self.returned = True
            return self.tool.record(self.value)
        except Exception as error:
            self.error = None if self.returned else error
            if isinstance(error, self.tool.defers):
                await identities.remember(self.call, ctx.action_id, self.key, deferred=True)
                raise ToolSuspended("The host will supply its result.") from error
            if isinstance(error, self.tool.pauses):
                raise ToolSuspended("The tool paused its host.") from error
            if not isinstance(error, self.tool.refusals):
                raise
            if what_happened(error, _UNDECLARED) == "unknown":  # The host has reworded a time-out.
                raise OutcomeUnknown(f"{self.call.tool} got no answer: {error}") from error
            raise reported_error(str(error)) from None
        finally:
            _running.reset(token)


def enclosing_call() -> Call | None:
    """The gated call inside which this code runs."""
    return next((each.call for each in reversed(_running.get())), None)
