"""One run's calls, decided by the present gate and answered from the record."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import anyio

from handrail._rerun.recording import RecordedCall, Recording, verdict_of
from handrail._run.authority import Authority
from handrail._run.calls import Call
from handrail._run.outcomes import REFUSED
from handrail._tools.skills import SkillReader
from handrail._tools.toolbox import Delegation, Toolbox, has_effects
from handrail_action_kernel import (
    Action,
    ActionKernel,
    ApprovalError,
    Decision,
    InputError,
    OutcomeUnknown,
    Request,
    Runtime,
    Store,
    Tool,
    ToolContext,
    ToolError,
    strictest,
)

_GROUP = "group:"


@dataclass(frozen=True)
class Difference:
    """What was and what would be. ``None`` means that there is no such call, or no answer."""

    kind: Literal["call", "order", "decision", "answer"]
    was: str | None
    now: str | None


class Playback:
    """Its store is a scratch one, in which memory and budgets build up as they would have."""

    def __init__(self, recording: Recording, scratch: Store) -> None:
        self.differences: list[Difference] = []
        self.secrets = {secret for each in recording.calls for secret in each.last.secrets}
        self.secrets |= recording.state.conversation.secrets
        self.unmade = list(recording.calls)
        """The recorded calls that the model has not made again."""
        self.stopped_at: str | None = None
        """The call that has no record."""
        self.stop = anyio.CancelScope()
        self.now = recording.at
        self._recording, self._scratch = recording, scratch
        self._matched: dict[str, RecordedCall | None] = {}
        self._last_effect: RecordedCall | None = None

    def kernel(self, authority: Authority, toolbox: Toolbox) -> ActionKernel:
        """It has none of the host's checkers and listeners, which would look at the world or tell people."""
        tools = [each if _is_own(each) else each.stand_in(_recorded) for each in toolbox.tools.values()]
        gate = strictest(*authority.gates)
        kernel = _Kernel(gate, tools=tools, store=self._scratch, clock=lambda: self.now)
        kernel.playback, kernel.toolbox = self, toolbox
        return kernel

    async def play(self, kernel: _Kernel, request: Request, runtime: Runtime) -> Action:
        if self.unmade:
            self.now = max(self.now, self.unmade[0].made.created_at)
        action = await ActionKernel.submit(kernel, request, Runtime(execute=False))
        self.secrets.update(action.secrets)
        tool = kernel.toolbox.tools.get(action.tool)
        if action.id not in self._matched:
            self._matched[action.id] = self._match(request, action, tool)
        record = self._matched[action.id]
        if record is None and not isinstance(tool, SkillReader):
            await self._halt(action)
        if action.phase in REFUSED:
            return action
        if record and record.last.phase in REFUSED and not record.is_open:
            if not _is_refused_alike(record, action):
                await self._halt(action)
            await kernel.cancel(action.id, by="handrail")
            return record.last
        runs_again = tool is not None and _is_own(tool)
        if record and record.is_open and (not runs_again or action.phase == "pending_approval"):
            await self._halt(None)
        edit = record.last.inputs if record and record.last.replaces else None
        action = await _approved(kernel, action, edit)
        if runs_again or record is None:
            return await kernel.advance(action.id, runtime=replace(runtime, join=None))
        recorded = {"recorded": record.last}
        action = await kernel.advance(action.id, extras=recorded)
        if action.phase == "pending_approval":  # It repeats a call that failed halfway.
            action = await kernel.advance((await _approved(kernel, action, None)).id, extras=recorded)
        action = await _settled(kernel, action, happened=record.last.phase == "completed")
        if action.phase not in ("completed", "failed"):
            return await kernel.cancel(action.id, by="handrail", reason=action.reason)
        call: Call = (runtime.extras or {})["_call"]
        if record.answers:
            await call.run.root.journal.write(*record.answers)
        return record.last

    def _match(self, request: Request, action: Action, tool: Tool | None) -> RecordedCall | None:
        """Find a call's record. A sub-agent runs again, so its task may be worded otherwise."""
        named = [each for each in self.unmade if _place(each.made) == _place(action)]
        same = [
            each for each in named if each.made.inputs == action.inputs or each.arguments == request.inputs
        ]
        record = next(iter(same or (named if isinstance(tool, Delegation) else ())), None)
        if record is None:
            if isinstance(tool, SkillReader):
                self.differences.append(Difference("call", None, call_text(action)))
            return None
        self.unmade.remove(record)
        was, now = verdict_of(record.made), verdict_of(action)
        if not _agree(was, now, record.made, action):
            rule = f" by rule {action.decision.rule}" if action.decision and action.decision.rule else ""
            call = call_text(action)
            self.differences.append(Difference("decision", f"{call}: {was}", f"{call}: {now}{rule}"))
        if tool and has_effects(tool):
            self._note_order(record)
        return record

    def _note_order(self, record: RecordedCall) -> None:
        before, self._last_effect = self._last_effect, record
        order = self._recording.calls.index
        if before and order(record) < order(before):
            first, second = call_text(record.made), call_text(before.made)
            self.differences.append(Difference("order", f"{first}, then {second}", f"{second}, then {first}"))

    async def _halt(self, unrecorded: Action | None) -> NoReturn:
        """End the run here. To pass the end of a record that was cut short is no difference."""
        is_new = unrecorded is not None and self._matched[unrecorded.id] is None
        if unrecorded and not self.stopped_at and (self._recording.is_whole or self.unmade or not is_new):
            self.stopped_at = call_text(unrecorded)
            if is_new:
                alike = [each for each in self.unmade if each.made.tool == unrecorded.tool] or self.unmade
                was = call_text(alike[0].made) if alike else None
                self.differences.append(Difference("call", was, self.stopped_at))
        self.stop.cancel()
        await anyio.sleep_forever()
        raise AssertionError


class _Kernel(ActionKernel):
    playback: Playback
    toolbox: Toolbox

    async def submit(self, request: Request, runtime: Runtime | None = None) -> Action:
        return await self.playback.play(self, request, runtime or Runtime())


def call_text(action: Action) -> str:
    chain = "".join(f"{agent} / " for agent in action.agents[1:])
    return f"{chain}{action.tool} {json.dumps(action.shown_inputs, ensure_ascii=False)}"


def _is_own(tool: Tool) -> bool:
    """Sub-agents and skills' texts are part of the agent that is being tried."""
    return isinstance(tool, Delegation | SkillReader)


def _place(action: Action) -> tuple[str, ...]:
    return (*action.agents[1:], action.tool)


def _agree(was: str, now: str, old: Action, new: Action) -> bool:
    """Observe mode does not record who would have been asked."""
    observes = any(each.decision and each.decision.observed for each in (old, new))
    return was == now or (observes and was.split()[0] == now.split()[0])


def _is_refused_alike(record: RecordedCall, action: Action) -> bool:
    """Whether what refused the call after the gate, such as a person or a precondition, still would."""
    if verdict_of(record.made) in ("deny", "invalid"):
        return False
    if record.last.repeats:  # Such a call asks whatever the gate says.
        return True
    asked_in_vain = record.last.decision is not None and record.last.decision.verdict == "ask"
    is_approved = any(event.type == "approved" for event in record.last.events)
    return not asked_in_vain or is_approved or action.phase == "pending_approval"


async def _approved(kernel: ActionKernel, action: Action, edit: Any) -> Action:
    """A call that ran counts as approved, by whoever it takes now."""
    people, groups = _deciders(action)
    for person in people:
        if action.phase == "pending_approval":
            with contextlib.suppress(ApprovalError, InputError):
                action = await kernel.approve(action.id, approver_id=person, groups=groups, inputs=edit)
    return action


async def _settled(kernel: ActionKernel, action: Action, *, happened: bool) -> Action:
    people, groups = _deciders(action)
    for person in people:
        if action.phase == "unknown":
            with contextlib.suppress(ApprovalError):
                action = await kernel.settle(action.id, happened=happened, by=person, groups=groups)
    return action


def _deciders(action: Action) -> tuple[list[str], list[str]]:
    """Return enough people to decide on an action, and the groups that they need."""
    decision = action.decision or Decision.ask()
    named = [*(decision.approvers or ()), *(name for ask in decision.asks for name in ask.approvers or ())]
    groups = [name.removeprefix(_GROUP) for name in named if name.startswith(_GROUP)]
    return [*named, *(f"approver {number}" for number in range(decision.quorum))], groups


async def _recorded(inputs: Any, ctx: ToolContext) -> Any:
    action: Action = ctx.recorded
    # Memory and budgets tell a lost result, a failure halfway and a sure failure apart.
    if action.settled_by:
        raise OutcomeUnknown(action.reason)
    if action.partial:
        raise RuntimeError(action.reason)
    if action.observation is None:
        raise ToolError(action.reason)
    return action.observation.payload
