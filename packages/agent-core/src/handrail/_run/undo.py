"""Undoing what a run did. It keeps no state: each time, the ledger says how far it has come."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from handrail._base.errors import RunError
from handrail._base.files import user_storage
from handrail._base.results import encode_result
from handrail._journal.ids import root_of
from handrail._journal.reading import actions_of, secrets_around
from handrail._journal.waits import Pending, pending_behind
from handrail._run.blueprint import Blueprint
from handrail._run.lineage import Lineage, Member
from handrail._run.middleware import RunInfo
from handrail._run.outcomes import OVER
from handrail._run.runs import Runs
from handrail_action_kernel import (
    Action,
    Ledger,
    OutputSchemaError,
    PhaseError,
    Request,
    Runtime,
    Tool,
)
from handrail_action_kernel.internal import invoke, redact

_IN_DOUBT = ("unknown", "executing")


@dataclass(frozen=True)
class UndoStep:
    """One call that had an effect, or may have, and how its undoing stands."""

    action: Action
    state: Literal["undone", "waiting", "failed", "to_do", "cannot"]
    reason: str = ""
    undo: Action | None = None
    """The action that undoes it, once there is one."""

    def to_json(self) -> dict[str, Any]:
        undo = self.undo and self.undo.to_json()
        return {"action": self.action.to_json(), "state": self.state, "reason": self.reason, "undo": undo}


@dataclass(frozen=True, kw_only=True)
class UndoResult:
    """How far the undoing of a run has come."""

    run_id: str
    steps: list[UndoStep]
    """Newest first."""
    pending: list[Pending]
    _secrets: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @property
    def status(self) -> Literal["completed", "waiting", "failed", "to_do"]:
        """``"completed"`` once all is undone that can be. Only a plan is ``"to_do"``."""
        for step in self.steps:
            if step.state in ("waiting", "failed", "to_do"):
                return step.state
        return "completed"

    @property
    def cannot_undo(self) -> list[UndoStep]:
        """The steps whose effect stands, because nothing undoes it."""
        return [step for step in self.steps if step.state == "cannot"]

    @property
    def secrets(self) -> set[str]:
        """One call may quote another's secret, or a secret answer."""
        return set(self._secrets)

    def to_json(self) -> dict[str, Any]:
        """Return the result as JSON, with secret inputs redacted."""
        lists = {
            "steps": [step.to_json() for step in self.steps],
            "pending": [item.to_json() for item in self.pending],
        }
        return {"status": self.status, "run_id": self.run_id, **redact(lists, self.secrets)}


async def plan_undo(blueprint: Blueprint, runs: Runs, run_id: str, *, only: str | None = None) -> UndoResult:
    """Return what is undone of a run, what is left to do, and what cannot be undone. Nothing runs."""
    return await _result(runs, run_id, await _plan(Lineage(blueprint, runs), runs, run_id, only))


async def undo_run(
    blueprint: Blueprint,
    runs: Runs,
    run_id: str,
    *,
    by: str,
    reason: str | None = None,
    only: str | None = None,
    deps: Any = None,
) -> UndoResult:
    """Undo a run's calls, or ``only`` one, until an undo waits or fails."""
    lineage = Lineage(blueprint, runs)
    steps = await _plan(lineage, runs, run_id, only)
    for index, step in enumerate(steps):
        if step.state in ("undone", "cannot"):
            continue
        member = await lineage.member(step.action.labels["run_id"])
        if member is None or step.action.phase != "completed":
            break
        undo = await _undo(member, step, by, reason, deps)
        steps[index] = _step_of(await runs.ledger.get(step.action.id), undo)
        if undo.phase != "completed":
            break
    return await _result(runs, run_id, steps)


async def _plan(lineage: Lineage, runs: Runs, run_id: str, only: str | None) -> list[UndoStep]:
    await runs.get(run_id)
    root = await lineage.member(root_of(run_id))
    assert root
    if not root.state.finished:
        raise RunError(
            f"Run {root.state.id} is not over, so it could build on what you undo. Cancel it first, or let "
            "it finish."
        )
    actions = [each for each in await _effects(runs.ledger, run_id) if only in (None, each.id)]
    if only is not None and not actions:
        raise RunError(f"Action {only} is no call of run {run_id} that had an effect, so nothing undoes it.")
    return [await _planned(runs, await lineage.member(each.labels["run_id"]), each) for each in actions]


async def _effects(ledger: Ledger, run_id: str) -> list[Action]:
    """The last to start comes first. An approver's edit is proposed later than the calls that it precedes."""
    started = {}
    for action in await actions_of(ledger, run_id):
        declared = action.declaration
        changes = action.contract.effects or declared.undoable or declared.sandbox != "read"
        if changes and not action.undoes and (action.phase in ("completed", *_IN_DOUBT) or action.partial):
            claims = [event.position for event in await ledger.history(action.id) if event.type == "claimed"]
            started[max(claims)] = action
    return [started[position] for position in sorted(started, reverse=True)]


async def _planned(runs: Runs, member: Member | None, action: Action) -> UndoStep:
    undo = await runs.ledger.latest(action.undone_by) if action.undone_by else None
    if undo and undo.phase == "completed":
        return _step_of(action, undo)
    tool = member.toolbox.tools.get(action.tool) if member else None
    if member is None or tool is None:
        return UndoStep(action, "cannot", f"The agent no longer has {action.tool}.", undo)
    if action.phase == "failed":
        return UndoStep(action, "cannot", "It failed, and part of it may have happened.")
    if tool.undo is None:
        doubt = " Whether it happened is unknown." if action.phase in _IN_DOUBT else ""
        return UndoStep(action, "cannot", f"{tool.name} does not say how it is undone.{doubt}", undo)
    if action.phase in _IN_DOUBT:
        return UndoStep(action, "waiting", "Whether it happened is unknown. Settle it first.")
    try:
        await member.kernel.undo_request(action.id, by="handrail")
    except PhaseError as error:
        return UndoStep(action, "cannot", str(error), undo)
    return _step_of(action, undo) if undo else UndoStep(action, "to_do")


def _step_of(action: Action, undo: Action) -> UndoStep:
    if undo.phase == "completed":
        return UndoStep(action, "undone", "", undo)
    return UndoStep(action, "failed" if undo.phase in OVER else "waiting", undo.reason, undo)


async def _undo(member: Member, step: UndoStep, by: str, reason: str | None, deps: Any) -> Action:
    action, kernel = step.action, member.kernel
    request = replace(
        await kernel.undo_request(action.id, by=by, reason=reason),
        labels=action.labels,
        said=member.root.state.conversation.said,
    )
    runtime = Runtime(deps=await _deps(member, deps), extras=_extras(member, request))
    try:
        return await kernel.submit(request, runtime)
    except OutputSchemaError as error:
        return error.action


async def _deps(member: Member, given: Any) -> Any:
    """As in the run: the caller's for the root, else each agent's own, else its parent's."""
    own = member.blueprint.deps
    if own is None or (given is not None and member.parent is None):
        return await _deps(member.parent, given) if member.parent else given
    if not callable(own):
        return own
    state = member.state
    info = RunInfo(
        run_id=state.id,
        user_id=state.user_id,
        agents=member.authority.agents,
        step=state.step,
        deps=None,
        session_id=member.root.state.start.session_id,
        context=state.start.context,
    )
    return await invoke(own, info)


def _extras(member: Member, request: Request) -> dict[str, Any]:
    if not isinstance(request.tool, Tool):
        return {}
    storage = user_storage(member.kernel.store, member.state.user_id)
    return {
        "connector_registry": member.authority.connectors._for_call(request.tool, member.root.state.id),
        "storage": storage,
        "encode_result": lambda value: encode_result(storage, value),
    }


async def _result(runs: Runs, run_id: str, steps: list[UndoStep]) -> UndoResult:
    pending = []
    for step in steps:
        if step.state == "waiting":
            waiting = step.undo or step.action
            pending += await pending_behind(runs.ledger, step.action.labels["run_id"], waiting.id)
    actions = [each for step in steps for each in (step.action, step.undo) if each]
    secrets = frozenset(await secrets_around(runs.store, actions))
    return UndoResult(run_id=run_id, steps=steps, pending=pending, _secrets=secrets)
