"""The one loop. It takes each step from the run's events alone, so a restart is just another turn."""

from __future__ import annotations

from typing import Literal

import anyio
import anyio.lowlevel

from handrail._journal.waits import pending_of
from handrail._run import tool_step as calls
from handrail._run.answers import finished, judge
from handrail._run.model_step import ask_model, update_tools
from handrail._run.scope import Scope

Stop = Literal["cancel", "pause"]
_HOLD_POLL_SECONDS = 0.05


async def loop(scope: Scope) -> Stop | None:
    """Go on until the run has finished or waits, or someone stops it."""
    state, journal = scope.state, scope.journal
    while state.status == "running":
        if stop := await _boundary(scope):
            return stop
        if state.open_calls:
            if stop := await _run_calls(scope):
                return stop
        elif state.answer is not None:
            retries_left = scope.limits.answer_retries - state.rejected_answers
            await journal.write(judge(state.answer, scope.blueprint.answer_type, retries_left))
        elif reason := _limit_reached(scope):
            await journal.write(finished("limit_reached", reason))
        else:
            for above in scope.lineage():
                above.spending.steps += 1
            await update_tools(scope)
            await ask_model(scope)
    return None


async def _run_calls(scope: Scope) -> Stop | None:
    """Effects keep the model's order: behind one that waits, the next ones are decided but not run."""
    state, blocked = scope.state, False
    for index, (effects, batch) in enumerate(calls.batches(scope)):
        if index and (stop := await _boundary(scope)):
            return stop
        await calls.run_batch(scope, batch, execute=not (effects and blocked))
        if scope.failure:
            raise scope.failure
        blocked = blocked or (effects and batch[0].position in state.open_calls)
    if state.open_calls:
        if pending := await pending_of(scope.kernel, state):
            await update_tools(scope)  # Else a skill that this reply loaded would later pass for a change.
            await scope.journal.write(("run_waiting", {"ids": [item.id for item in pending]}))
        else:  # Someone decided in the meantime, or a sub-agent is paused.
            await anyio.sleep(_HOLD_POLL_SECONDS)
    return None


def _limit_reached(scope: Scope) -> str | None:
    count, tool = scope.state.most_refused
    if count and count >= scope.limits.refusals:
        return f"The model made the same refused call to {tool} {count} times."
    return next(filter(None, (above.spending.exhausted() for above in scope.lineage())), None)


async def _boundary(scope: Scope) -> Stop | None:
    """Hold here while the run is paused, and return why it must stop, if it must."""
    control, root_id = scope.control, scope.root.state.id
    await anyio.lowlevel.checkpoint_if_cancelled()
    wish = await control.wish(root_id)
    if wish == "pause":
        await scope.journal.write(("run_paused", {}))
        with scope.off_the_clock():
            while (wish := await control.wish(root_id)) == "pause":
                if scope.hold_left() <= 0:
                    return "pause"
                await anyio.sleep(_HOLD_POLL_SECONDS)
        scope.root.paused_since = None
        await scope.journal.write(("run_continued", {}))
    return "cancel" if wish == "cancel" else None
