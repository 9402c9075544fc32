"""The one loop. It takes each step from the run's events alone, so a restart is just another turn."""

from __future__ import annotations

import time

import anyio
import anyio.lowlevel

from handrail._journal.events import RunContinued, RunFinished, RunPaused, RunWaiting
from handrail._journal.signals import Signal
from handrail._run import tool_step
from handrail._run.answers import judge
from handrail._run.model_step import ask_model, update_tools
from handrail._run.scope import Scope

_HOLD_POLL_SECONDS = 0.05


async def loop(scope: Scope) -> Signal | None:
    """Go on until the run has finished or waits, or a signal stops it."""
    state, journal = scope.state, scope.journal
    while state.status == "running":
        if signal := await _boundary(scope):
            return signal
        if state.open_calls:
            if signal := await _run_calls(scope):
                return signal
        elif state.answer is not None:
            retries_left = scope.limits.answer_retries - state.rejected_answers
            await journal.write_unless_signalled(
                judge(state.answer, scope.blueprint.answer_type, retries_left)
            )
        elif reason := _limit_reached(scope):
            await journal.write(RunFinished(status="limit_reached", reason=reason))
        else:
            await ask_model(scope)
    return None


async def _run_calls(scope: Scope) -> Signal | None:
    """Effects keep the model's order: behind one that waits, the next ones are decided but not run."""
    state, blocked = scope.state, False
    for index, (effects, batch) in enumerate(tool_step.batches(scope)):
        if index and (signal := await _boundary(scope)):
            return signal
        try:
            await tool_step.run_batch(scope, batch, execute=not (effects and blocked))
        except tool_step.Signalled:
            return None
        blocked = blocked or (effects and batch[0].position in state.open_calls)
    if state.open_calls:
        if pending := await scope.runs.pending(state):
            await update_tools(scope)  # Else a skill that this reply loaded would later pass for a change.
            await scope.journal.write(RunWaiting(ids=[item.id for item in pending]))
        else:  # Someone decided in the meantime, or a sub-agent is paused.
            await anyio.sleep(_HOLD_POLL_SECONDS)
    return None


def _limit_reached(scope: Scope) -> str | None:
    count, tool = scope.state.most_refused
    if count and count >= scope.limits.refusals:
        return f"The model made the same refused call to {tool} {count} times."
    return scope.spending.exhausted()


async def _boundary(scope: Scope) -> Signal | None:
    """Hold here while the run is paused, and return the signal that stops it, if any."""
    journal, signals, root = scope.journal, scope.runs.signals, scope.root
    # What is staged is written before anything else happens, and that write looks for a signal.
    if journal.has_staged and not signals.paused:
        return None
    await anyio.lowlevel.checkpoint_if_cancelled()
    if not journal.may_be_signalled() and not signals.paused:
        return None
    signal = await signals.get(root.state.id)
    if signal != Signal("pause"):
        return signal
    await journal.write(RunPaused())
    root.timer.held_since = root.timer.held_since or time.monotonic()
    until = root.timer.held_since + (root.limits.hold if root.request.hold is None else root.request.hold)
    with scope.timer.stopped():
        while (signal := await signals.get(root.state.id)) == Signal("pause"):
            if time.monotonic() >= until:
                return signal
            await anyio.sleep(_HOLD_POLL_SECONDS)
    root.timer.held_since = None
    await journal.write(RunContinued())
    return signal
