"""Taking an action as far as it can go: gate, preconditions, claim, tool."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from .._actions.action import Action, Observation
from .._actions.history import then
from .._base.errors import ConflictError, DeclarationError, SandboxError
from .._base.threads import in_thread
from .._gate import protocol as _gate
from .._ledger.ledger import Ledger
from .._store.database import pauses
from .._store.store import Store
from .._tools.context import ToolContext
from .._tools.proposal import Job, added_by_caller, check_same, restore_inputs, validate_edit
from .._tools.registry import output_shape
from .._tools.tool import Tool
from .attempt import Attempt, claim

if TYPE_CHECKING:
    from .._sandbox import Sandbox

logger = logging.getLogger("handrail_action_kernel")
_FRESH = timedelta(seconds=60)  # For this long, `execute` trusts the allow that `arbitrate` has just had.
_warned: weakref.WeakSet[Store] = weakref.WeakSet()


@dataclass
class Driver:
    """The kernel's steps. Those that only decide leave their events unsaved, for one write to save."""

    store: Store
    clock: Callable[[], datetime]
    gate: _gate.Gate | None
    checker: _gate.Checker | None
    sink: Callable[[Observation], Any] | None
    on_pending: Callable[[Action], Any] | None
    own_sandbox: Sandbox | None
    root: Path
    timeout: float

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.clock, self.announce)

    async def drive(
        self, action: Action, job: Job, *, execute: bool, deps: Any, extras: Mapping[str, Any] | None
    ) -> Action:
        """Go on until the action has an outcome or waits for somebody. If another runs it, wait for that."""
        waits = pauses(0.005, 0.25)
        while True:
            try:
                if action.replaced_by:
                    action = await self.ledger.get(action.replaced_by)
                elif action.phase == "executing" and execute:
                    await anyio.sleep(next(waits))
                    action = await self.ledger.get(action.id)
                elif action.phase == "proposed" and not execute:
                    return await self.commit(await self.decide(action, job))
                elif execute and self.may_run(action):
                    return await self.run(action, job, deps, extras)
                else:
                    return await self.commit(action)
            except Overtaken:
                action = await self.catch_up(action)

    async def catch_up(self, action: Action) -> Action:
        """The ledger's version of an action that somebody else wrote first."""
        recorded = await self.ledger.load(action.id)
        if not action._saved:
            check_same(recorded, action)
        return await self.ledger.refresh(recorded)

    async def decide(self, action: Action, job: Job) -> Action:
        """The action after the gate."""
        tool = job.tool
        if tool is None:
            return self._reject(
                action, f"The tool {action.tool} is no longer there, so the call did not run."
            )
        if tool.fingerprint != action.declaration.fingerprint:
            return self._reject(
                action,
                f"The declaration of {tool.name} has changed since this call was made. Make the call again.",
            )
        if action.phase == "proposed" and action.replaces:
            action = validate_edit(action, job, tool, self.clock())
            if action.phase == "rejected":
                return action
        elif job.allowed_at_seq == len(action._entries) and self.clock() - action._entries[-1].at < _FRESH:
            return action
        decision = await _gate.decide(self.gate, action, self.timeout)
        return _gate.after_decision(action, decision, self.clock(), tool.input_schema)

    async def clear(self, action: Action, job: Job) -> tuple[Action, bool]:
        """The action after every check that comes before a claim, and whether it passed them all."""
        action = await self.decide(action, job)
        if action._entries[-1].type != "allowed" or job.tool is None:
            return action, False
        if problem := await self._obstacle(action, job, job.tool):
            return self._reject(action, problem), False
        for precondition in action.contract.preconditions:
            if precondition.must_revalidate_at_execution:
                own = None if precondition in added_by_caller(action) else job.tool.precondition_checker
                problem, found = await _gate.check(own or self.checker, precondition, action, self.timeout)
                result = {"check_id": precondition.check_id, "holds": not problem, "found": found}
                action = then(action, "checked", self.clock(), "kernel", problem, **result)
                if problem:
                    return self._reject(action, problem), False
        if self.ledger.is_overdue(action):
            return action if action.phase == "unknown" else self.ledger.expire(action), False
        return action, True

    async def run(self, action: Action, job: Job, deps: Any, extras: Mapping[str, Any] | None) -> Action:
        """Check, claim and run the action, or record why not."""
        if job.tool and job.tool.execute is None:
            raise DeclarationError(
                f"Tool {job.tool.name!r} has no execute=. Only its host runs it: see hand_off."
            )
        action, cleared = await self.clear(action, job)
        if not cleared or job.tool is None:
            return await self.commit(action)
        ctx = ToolContext(
            tool=job.tool,
            action_id=action.id,
            user_id=action.user_id,
            deps=deps,
            extras=extras,
            sandbox=self.sandbox,
        )
        await anyio.lowlevel.checkpoint()  # Others get a turn, and a cancelled caller claims nothing.
        try:
            action, lease = await claim(self.ledger, action)
        except ConflictError:
            raise Overtaken from None
        return await Attempt(self.ledger, action, lease, job, ctx, self.announce).run()

    async def hand_off(self, action: Action, job: Job, seconds: float) -> Action:
        """Check and claim the action for a host that runs the tool itself, or record why not."""
        action, cleared = await self.clear(action, job)
        if not cleared:
            return await self.commit(action)
        try:
            return (await claim(self.ledger, action, for_host=seconds))[0]
        except ConflictError:
            raise Overtaken from None

    async def commit(self, action: Action) -> Action:
        """Save what is unsaved, and tell the listeners if the action now waits for a person."""
        if action._saved == len(action._entries):
            return action
        try:
            action = await self.ledger.save(action)
        except ConflictError:
            raise Overtaken from None
        if action.phase == "pending_approval":
            await self.announce(action)
        return action

    async def announce(self, action: Action) -> None:
        """Tell the listeners of a phase that is already in the ledger."""
        if action.phase in ("pending_approval", "unknown"):
            if self.store.url is None and self.store not in _warned:
                _warned.add(self.store)
                logger.warning(
                    "Action %s waits for a person, but the store is in memory and ends with this process. "
                    "Pass store='sqlite:///ledger.db' to keep it.",
                    action.id,
                )
            if self.on_pending:
                await _gate.notify("on_pending", self.on_pending, action, action, self.timeout)
        elif action.observation and self.sink:
            from copy import deepcopy

            copy = replace(action.observation, payload=deepcopy(action.observation.payload))
            await _gate.notify("The observation sink", self.sink, copy, action, self.timeout)

    def sandbox(self) -> Sandbox:
        """The caller's sandbox, with the store hidden and the policy read-only."""
        from .._sandbox import Sandbox

        base = self.own_sandbox or Sandbox(root=self.root)
        file = self.store.path and self.store.path.resolve()
        hidden = [Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")] if file else []
        return replace(
            base, hidden=(*base.hidden, *hidden), protected=(*base.protected, *_gate.files_of(self.gate))
        )

    async def _obstacle(self, action: Action, job: Job, tool: Tool) -> str | None:
        output_shape(tool)
        if not restore_inputs(action, job, tool):
            return (
                f"Validation no longer gives {tool.name} the inputs that the gate saw. Make the call again."
            )
        if tool.isolate:
            from .._sandbox import check

            try:
                await in_thread(lambda: check(self.sandbox(), tool))
            except SandboxError as error:
                return str(error)
        return None

    def may_run(self, action: Action) -> bool:
        """Whether a call would go on to the gate and the tool."""
        if action.phase == "unknown":
            return action.declaration.idempotent and not self.ledger.is_overdue(action)
        return action.phase in ("proposed", "approved")

    def _reject(self, action: Action, reason: str) -> Action:
        if action.phase == "unknown":
            reason = f"The outcome of an earlier try is unknown, and it cannot run again. {reason}"
        return then(action, "rejected", self.clock(), "kernel", reason)


class Overtaken(Exception):
    """Another writer changed the action first, and no tool has started here."""
