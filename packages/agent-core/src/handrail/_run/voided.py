"""The open calls of a run that the present code can no longer carry out."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio

from handrail._base.errors import HandrailError
from handrail._journal.state import RunState
from handrail._journal.waits import ForActions, ForRun, wait_of
from handrail._run.blueprint import Blueprint
from handrail._run.lineage import Lineage
from handrail._run.outcomes import OVER
from handrail._run.runs import Runs
from handrail_action_kernel import Action, DeclarationError, PhaseError, Tool, ToolRegistry

_ASK_SECONDS = 5


@dataclass(frozen=True)
class Voided:
    action: Action
    reason: str


async def voided(blueprint: Blueprint, runs: Runs, root: RunState) -> list[Voided]:
    """Return the void calls of a run and of those below it, each before the calls that it led to."""
    return [each async for each in _of_run(Lineage(blueprint, runs), runs, root, None)]


async def why_void(blueprint: Blueprint, runs: Runs, action: Action) -> str | None:
    """Return why one of an agent's calls, or an undo of one, could not run if it were approved."""
    # If the agent's servers are out of reach, the run itself finds out later.
    with anyio.move_on_after(_ASK_SECONDS), contextlib.suppress(HandrailError):
        if action.undoes:
            return await _why_undo_is_void(Lineage(blueprint, runs), action)
        for each in await voided(blueprint, runs, await runs.root(action.labels["run_id"])):
            if each.action.id == action.id:
                return each.reason
    return None


async def voided_undos(blueprint: Blueprint, runs: Runs) -> list[Voided]:
    """Return the void ones among the undos that wait. Their runs are over, so no run lists them."""
    found = []
    for action in await runs.ledger.actions(phase=("pending_approval", "approved"), limit=None):
        is_ours = action.undoes and action.agents[:1] == (blueprint.name,) and "run_id" in action.labels
        if is_ours and (reason := await _why_undo_is_void(Lineage(blueprint, runs), action)):
            found.append(Voided(action, reason))
    return found


async def withdraw(runs: Runs, calls: list[Voided]) -> None:
    """Have nobody asked about these calls any more. The model is told why when its run goes on."""
    for each in calls:
        await runs.ledger.cancel(each.action.id, by="handrail", reason=each.reason)


async def _of_run(
    lineage: Lineage, runs: Runs, state: RunState, inherited: str | None
) -> AsyncIterator[Voided]:
    for call in state.open_calls.values():
        action = await runs.ledger.latest(call.action_id)
        if action is None or action.phase in (*OVER, "unknown", "executing"):
            continue
        reason = inherited or await _why_void(lineage, state.id, action)
        if reason:
            yield Voided(action, reason)
        below = inherited or (reason and f"It is part of a call to {action.tool}, which is void.")
        match wait_of(action):
            case ForRun(child_id) if child := await runs.find(child_id):
                async for each in _of_run(lineage, runs, child, below):
                    yield each
            case ForActions(ids) if below:
                for inner in await runs.ledger.get_many(ids):
                    if inner.phase in ("pending_approval", "approved"):
                        yield Voided(inner, below)


async def _why_void(lineage: Lineage, run_id: str, action: Action) -> str | None:
    member = await lineage.member(run_id)
    if member is None or action.tool not in member.toolbox.tools:
        return _gone(action)
    return await member.kernel.why_void(action)


async def _why_undo_is_void(lineage: Lineage, undo: Action) -> str | None:
    member = await lineage.member(undo.labels["run_id"])
    if member is None:
        return _gone(undo)
    try:
        tool = (await member.kernel.undo_request(undo.undoes or "", by=undo.proposed_by)).tool
    except (DeclarationError, PhaseError) as error:
        return str(error)
    if not isinstance(tool, Tool) or tool.name != undo.tool:
        return _gone(undo)
    return await member.authority.kernel(ToolRegistry([tool]), member.kernel.store).why_void(undo)


def _gone(action: Action) -> str:
    return f"The tool {action.tool} is no longer there, so the call did not run."
