"""Carrying the calls of one reply through middleware and the gate."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable

import anyio
import anyio.lowlevel

from handrail._base.errors import RunError
from handrail._base.messages import ToolCall, ToolResult
from handrail._journal.events import JournalEvent, SkillLoaded
from handrail._journal.state import OpenCall
from handrail._run import outcomes
from handrail._run.calls import Call
from handrail._run.middleware import through
from handrail._run.scope import Scope
from handrail._tools.skills import LOAD_TOOL
from handrail._tracing import spans as traces
from handrail_action_kernel import (
    Action,
    ConflictError,
    KeyConflictError,
    OutputSchemaError,
    RecordExistsError,
    Transaction,
)

AT_ONCE = 32


class Signalled(Exception):
    """Someone has paused or cancelled the run, and no call of the batch has started."""


class _Waits(BaseException):
    """Unwinds middleware from a call that has no outcome yet. ``except Exception`` lets it pass."""


def batches(scope: Scope) -> list[tuple[bool, list[OpenCall]]]:
    """Group the open calls: each call with effects alone, and neighbours without effects together."""
    toolbox = scope.equipment.toolbox
    grouped = itertools.groupby(scope.state.open_calls.values(), lambda c: toolbox.keeps_order(c.call.name))
    return [
        (effects, batch)
        for effects, calls in grouped
        for batch in ([[call] for call in calls] if effects else [list(calls)])
    ]


async def run_batch(scope: Scope, batch: list[OpenCall], *, execute: bool) -> None:
    # The run's events can join a call's commits only if nothing else writes them, or acts, in between.
    if len(batch) == 1 and not scope.equipment.tool_hooks:
        return await _Step(scope, batch[0], execute, joins=True).run()
    if await scope.journal.write():
        raise Signalled
    if len(batch) == 1:
        return await _Step(scope, batch[0], execute).run()
    slots = anyio.Semaphore(AT_ONCE)
    errors = []

    async def run(call: OpenCall) -> None:
        async with slots:
            try:
                await _Step(scope, call, execute).run()
            except Exception as error:
                errors.append(error)  # Its neighbours finish first, so that none is cut off.

    async with anyio.create_task_group() as group:
        for call in batch:
            group.start_soon(run, call)
    if group.cancel_scope.cancel_called:
        # The group swallows a CancelledError that a call raised by itself, and the loop would try for ever.
        await anyio.lowlevel.checkpoint_if_cancelled()
        names = ", ".join(dict.fromkeys(call.call.name for call in batch))
        raise RunError(f"A tool ({names}) raised CancelledError by itself. Have it raise ToolError.")
    if errors:
        raise errors[0]


class _Step:
    """Takes one open call as far as it goes, and records its result if it has one."""

    def __init__(self, scope: Scope, opened: OpenCall, execute: bool, *, joins: bool = False) -> None:
        self._scope, self._opened, self._execute, self._joins = scope, opened, execute, joins
        self._call = Call(scope, opened.key)
        self._action: Action | None = None

    async def run(self) -> None:
        scope, opened = self._scope, self._opened
        result = None
        with contextlib.suppress(_Waits):
            if hooks := scope.equipment.tool_hooks:
                result = await through(hooks, self._gate, opened.call, scope.info, ToolResult)
            else:
                result = await self._gate(opened.call)
        if self._call.interruption:
            raise self._call.interruption
        # Middleware may have swallowed a wait. The action still stands, so the run waits for it.
        is_over = result is not None and (self._action is None or self._action.phase in outcomes.OVER)
        if result and is_over and opened.position in scope.state.open_calls:
            scope.journal.stage(*self._events(result, self._action))
        await scope.journal.write()

    async def _gate(self, call: ToolCall) -> ToolResult:
        scope = self._scope
        effects = scope.equipment.toolbox.keeps_order(call.name)
        why = await scope.repeats.why_not(scope.kernel, scope.state, self._opened, call, has_effects=effects)
        if why:
            return ToolResult(call.id, call.name, why)
        with traces.tool_span(call.name, call.id) as span:
            action = self._action = await self._through_kernel(call)
            traces.note_action(span, action, scope.state.conversation.secrets)
        scope.journal.hide(action.secrets)
        if action.phase not in outcomes.OVER or self._opened.position not in scope.state.open_calls:
            raise _Waits
        return await scope.runs.closer.end_call(scope.state.id, call, action)

    async def _through_kernel(self, call: ToolCall) -> Action:
        scope, execute = self._scope, self._execute
        try:
            try:
                return await self._call.make(
                    call.name,
                    call.arguments,
                    execute=execute,
                    join=self._join if self._joins else None,
                    is_new=scope.journal.has_staged,
                )
            except KeyConflictError:
                # Middleware changed the call in another way this time. What the gate first saw stands.
                return await self._call.take_on(
                    await scope.kernel.get(self._opened.action_id), execute=execute
                )
        except OutputSchemaError as error:
            return error.action
        except RecordExistsError:
            await scope.journal.write()
            raise Signalled from None

    def _join(self, tx: Transaction, action: Action | None) -> Callable[[], None] | None:
        """Store the reply with the call's claim, and the result with its outcome."""
        journal = self._scope.journal
        if action is None:
            return journal.join(tx) if journal.has_staged else None
        if action.phase not in ("completed", "failed"):
            return None
        journal.hide(action.secrets)
        try:
            return journal.join(tx, *self._events(outcomes.result_of(self._opened.call, action), action))
        except (ConflictError, RecordExistsError):
            return None  # The outcome goes in alone, and the result after it.

    def _events(self, result: ToolResult, action: Action | None) -> list[JournalEvent]:
        library = self._scope.blueprint.library
        if library and action and (action.tool, action.phase) == (LOAD_TOOL, "completed"):
            name = action.inputs["name"]
            loaded = SkillLoaded(name=name, digest=library.digest(name))
            return [outcomes.returned(self._opened, result, action), loaded]
        result = outcomes.clipped(result, self._scope.limits.result_chars)
        return [outcomes.returned(self._opened, result, action)]
