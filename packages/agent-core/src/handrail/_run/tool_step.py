"""Carrying the calls of one reply through middleware and the gate."""

from __future__ import annotations

import itertools

import anyio
import anyio.lowlevel

from handrail._base.errors import RunError
from handrail._base.messages import ToolCall, ToolResult
from handrail._journal.events import NewEvent
from handrail._journal.state import OpenCall
from handrail._run import closing, outcomes
from handrail._run.middleware import through
from handrail._run.scope import Scope
from handrail._tools.skills import LOAD_TOOL
from handrail._tracing import spans as traces
from handrail_action_kernel import Action, KeyConflictError, OutputSchemaError

AT_ONCE = 32
_DONE = ("completed", "failed", *outcomes.REFUSED)


class _Waits(BaseException):
    """Unwinds middleware from a call that has no outcome yet. ``except Exception`` lets it pass."""


def batches(scope: Scope) -> list[tuple[bool, list[OpenCall]]]:
    """Group the open calls: each call with effects alone, and neighbours without effects together."""
    grouped = itertools.groupby(
        scope.state.open_calls.values(), lambda c: scope.toolbox.has_effects(c.call.name)
    )
    return [
        (effects, batch)
        for effects, calls in grouped
        for batch in ([[call] for call in calls] if effects else [list(calls)])
    ]


async def run_batch(scope: Scope, batch: list[OpenCall], *, execute: bool) -> None:
    if len(batch) == 1:
        return await _run(scope, batch[0], execute)
    slots = anyio.Semaphore(AT_ONCE)

    async def run(call: OpenCall) -> None:
        async with slots:
            try:
                await _run(scope, call, execute)
            except Exception as error:
                # Its neighbours finish first, so that none is cut off.
                scope.failure = scope.failure or error

    async with anyio.create_task_group() as group:
        for call in batch:
            group.start_soon(run, call)
    if group.cancel_scope.cancel_called:
        # The group swallows a CancelledError that a call raised by itself, and the loop would try for ever.
        await anyio.lowlevel.checkpoint_if_cancelled()
        names = ", ".join(dict.fromkeys(call.call.name for call in batch))
        raise RunError(f"A tool ({names}) raised CancelledError by itself. Have it raise ToolError.")


async def _run(scope: Scope, opened: OpenCall, execute: bool) -> None:
    action: Action | None = None

    async def gate(call: ToolCall) -> ToolResult:
        nonlocal action
        with traces.tool_span(call.name, call.id) as span:
            try:
                action = await _through_kernel(scope, opened, call, execute)
            except OutputSchemaError as error:
                action = error.action
            traces.note_action(span, action)
        if action.phase not in _DONE:
            raise _Waits
        if action.phase in outcomes.REFUSED:
            return await closing.end_call(scope.control, scope.state.id, call, action)
        return outcomes.result_of(call, action)

    try:
        result = await through(scope.tool_hooks, gate, opened.call, scope.info, ToolResult)
    except _Waits:
        return
    if action is not None and action.phase not in _DONE:
        return  # Middleware swallowed the wait. The action still stands, so the run waits for it.
    loaded: list[NewEvent] = []
    if scope.blueprint.library and action and (action.tool, action.phase) == (LOAD_TOOL, "completed"):
        if action.inputs["name"] not in scope.state.conversation.skills:
            loaded.append(("skill_loaded", {"name": action.inputs["name"]}))
    else:
        result = outcomes.clipped(result, scope.limits.result_chars)
    await scope.journal.write(outcomes.returned(opened, result, action), *loaded)


async def _through_kernel(scope: Scope, opened: OpenCall, call: ToolCall, execute: bool) -> Action:
    try:
        return await scope.call(call.name, call.arguments, opened.key, execute=execute)
    except KeyConflictError:
        # Middleware changed the call in another way this time. What the gate first saw stands.
        extras = scope.extras((await scope.kernel.get(opened.action_id)).tool, opened.key)
        return await scope.kernel.advance(
            opened.action_id, deps=scope.order.deps, extras=extras, execute=execute
        )
