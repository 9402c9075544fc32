"""Everything that is asked before a claim: the gate, earlier equal calls, the sandbox, the preconditions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from .._actions import events as on
from .._actions.history import History, found_said
from .._base.json import parse
from .._base.threads import in_thread
from .._gate.asking import event_for
from .._gate.callbacks import failure
from .._gate.facts import Facts
from .._gate.preconditions import Checker, check
from .._gate.protocol import Gate
from .._ledger import repeats
from .._ledger.histories import Histories
from .._ledger.judging import judge
from .._sandbox.config import Sandbox
from .._tools.proposal import Job, fill_defaults, is_for, redeclare, restore_inputs, validate_edit
from .._tools.registry import output_shape
from .._tools.tool import Tool
from .sandboxing import ToolSandbox

_FRESH = timedelta(seconds=60)  # For this long, `execute` trusts the allow that `arbitrate` has just had.
_MOVED = "What it would change has changed since it was proposed. Read it again and make a new call."


@dataclass
class Checks:
    """Each check adds its events to a history and saves none, so that one commit can take them all."""

    histories: Histories
    gate: Gate | None
    checkers: Sequence[Checker]
    sandbox: Callable[[], Sandbox]
    timeout: float

    async def decide(self, history: History, job: Job, *, host_decides: bool = False) -> History:
        """The action after the gate."""
        tool, now = job.tool, self.histories.now()
        if tool is None:
            name = history.declaration.name
            return self.reject(history, f"The tool {name} is no longer there, so the call did not run.")
        if history.declaration is not tool._declaration or history.saved:
            if changed := tool_change(history, tool):
                return self.reject(history, changed)
            history = fill_defaults(redeclare(history, tool, now), tool, now)
        if history.phase == "unknown" and not tool.idempotent:
            return self.reject(history, f"{tool.name} is no longer idempotent.")
        if history.phase == "proposed" and history.proposal.replaces:
            history = validate_edit(history, job, tool, now)
            if history.phase == "rejected":
                return history
        elif job.allowed_at_seq == len(history.events) and self._still_holds(history.last(on.Allowed), now):
            return history
        said = job.said or history.said
        if not said and history.saved:  # It was started at once, so the messages were not kept.
            said = found_said(history.events)
        facts, tracker = Facts(now=now, said=said), self.histories.tracker
        decision = await judge(self.histories, self.gate, tracker, history, facts, self.timeout)
        texts = tracker.texts if tracker else ()
        return history.then(
            event_for(decision, history, self.histories.now(), texts, host_decides=host_decides)
        )

    async def why_void(self, history: History, tool: Tool) -> str | None:
        """Why the action can no longer run. An unchanged policy may deny only for now, so it is not asked."""
        if changed := tool_change(history, tool):
            return changed
        tracker, asked = self.histories.tracker, history.snapshot().decision
        if not (tracker and asked) or {book.digest for book in tracker.rulebooks} <= set(asked.policies):
            return None
        present = History.of([replace(history.proposal, declaration=tool._declaration), *history.events[1:]])
        facts = Facts(now=self.histories.now(), said=history.said)
        decision = await judge(self.histories, self.gate, tracker, present, facts, self.timeout)
        if decision.verdict != "deny":
            return None
        return f"The policy has changed, and denies it. {decision.reason}"

    async def before_claim(
        self, history: History, job: Job, *, host_decides: bool = False
    ) -> tuple[History, bool]:
        """The action after every check that comes before a claim, and whether it passed them all."""
        history = await self.decide(history, job, host_decides=host_decides)
        tool = job.tool
        latest = next(event for event in reversed(history.events) if not isinstance(event, on.Noted))
        if tool is None or not isinstance(latest, on.Allowed):
            return history, False
        if problem := await self._obstacle(history, job, tool):
            return self.reject(history, problem), False
        for precondition in history.contract.preconditions:
            if not precondition.must_revalidate_at_execution:
                continue
            checkers = self.checkers
            if tool.precondition_checker and precondition not in history.proposal.added:
                checkers = [tool.precondition_checker]
            problem, found = await check(checkers, precondition, history, self.timeout)
            now, check_id = self.histories.now(), precondition.check_id
            history = history.then(
                on.Checked(at=now, reason=problem, check_id=check_id, holds=not problem, found=found)
            )
            if problem:
                return self.reject(history, problem), False
        if not self.histories.is_overdue(history):
            return history, True
        return (history if history.phase == "unknown" else self.histories.expire(history)), False

    async def before_waiting(self, history: History, job: Job) -> History:
        """An action that will not run at once, with what its approver and its later caller must know."""
        if history.phase not in ("pending_approval", "approved"):
            return history
        history = await repeats.question(self.histories, history)
        said = tuple(job.said)
        watched = None
        if job.tool and job.tool._watches and _watched(history) is None:
            watched = await self._state(history, job.tool)
        if watched is None and said in ((), history.said):
            return history
        return history.then(on.Noted(at=self.histories.now(), said=said, watched=watched))

    def reject(self, history: History, reason: str) -> History:
        """The action once the kernel has refused it."""
        if history.phase == "unknown":
            reason = f"The outcome of an earlier try is unknown, and it cannot run again. {reason}"
        return history.then(on.Rejected(at=self.histories.now(), reason=reason))

    def _still_holds(self, allowed: on.Allowed | None, now: datetime) -> bool:
        """Whether an allow is fresh, and rests on nothing that another call could have changed."""
        if allowed is None or now - allowed.at >= _FRESH:
            return False
        return not (allowed.decision and (allowed.decision.facts or allowed.decision.budgets))

    async def _obstacle(self, history: History, job: Job, tool: Tool) -> str | None:
        output_shape(tool)
        if not restore_inputs(history, job, tool):
            return (
                f"Validation no longer gives {tool.name} the inputs that the gate saw. Make the call again."
            )
        if tool._watches and not history.last(on.Claimed) and await self._has_moved(history, tool):
            return _MOVED
        return await ToolSandbox(tool, self.sandbox).obstacle() if tool.isolate else None

    async def _has_moved(self, history: History, tool: Tool) -> bool:
        """Whether the target has changed since this action, or one edited into it, began to wait."""
        # A process without the tool cannot look at the target of its edit, which may be another one.
        is_unseen = history.proposal.replaces and _watched(history) is None
        unseen = await self._state(history, tool) if is_unseen else ""
        while True:
            before = _watched(history)
            if before is not None and before != await self._state(history, tool):
                return True
            if before == unseen:
                unseen = ""
            if not history.proposal.replaces:
                return bool(unseen) and before is not None
            history = await self.histories.load(history.proposal.replaces)

    async def _state(self, history: History, tool: Tool) -> str:
        watches = tool._watches
        assert watches
        try:
            return await in_thread(lambda: watches(parse(history.inputs.text), self.sandbox()))
        except Exception as error:
            return failure("Looking at it", error, history)


def tool_change(history: History, tool: Tool) -> str | None:
    """Why no approval of the action holds for this tool, if none does."""
    if is_for(history, tool):
        return None
    return f"The declaration of {tool.name} has changed since this call was made. Make the call again."


def _watched(history: History) -> str | None:
    notes = (event.watched for event in history.events if isinstance(event, on.Noted))
    return next((state for state in notes if state is not None), None)
