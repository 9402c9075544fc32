"""Recording what a form decides."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from handrail._web.access import Person
from handrail._web.asking import CHANGED
from handrail._web.inbox import edits
from handrail._web.inbox.steward import Steward
from handrail._web.inbox.verdicts import WAITING, verdicts_of
from handrail._web.inbox.waker import Waker
from handrail_action_kernel import Action, ApprovalError, InputError, Ledger, PhaseError
from handrail_action_kernel.internal import times_asked

MAX_REASON_CHARS = 2000
# A form's decision -> the events that record it.
RECORDED_AS = {
    "approve": ("approved", "signed"),
    "edit": ("replaced", "approved", "signed"),
    "deny": ("denied",),
    "happened": ("settled_happened",),
    "not-happened": ("settled_not_happened",),
}


class NotRecorded(Exception):
    """Why a decision changed nothing, and the HTTP status that says so."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def reason_in(form: Mapping[str, str]) -> str | None:
    reason = form.get("reason", "").strip()
    if len(reason) > MAX_REASON_CHARS:
        raise NotRecorded(422, f"A reason can have {MAX_REASON_CHARS:,} characters. Shorten it.")
    return reason or None


class Decider:
    def __init__(self, ledger: Ledger, steward: Steward, waker: Waker) -> None:
        self._ledger, self._steward, self._waker = ledger, steward, waker

    async def decide(self, person: Person, action: Action, form: Mapping[str, str]) -> None:
        """Record a decision, or raise ``NotRecorded``. To repeat one's own is no error."""
        if form.get("decision") not in RECORDED_AS:
            raise NotRecorded(422, "Choose a decision: approve, edit, deny, happened or not-happened.")
        try:
            after = await self._record(person, action, form)
        except PhaseError as error:
            if await self._is_repeat(person, error.action, form):
                return
            waits = error.action.phase in WAITING
            raise NotRecorded(409, str(error) if waits else "This action no longer waits.") from None
        except ApprovalError as error:
            raise NotRecorded(403, str(error)) from None
        except InputError as error:
            raise NotRecorded(422, str(error)) from None
        if after.id != action.id or after.phase not in WAITING:
            await self._waker.decided(action)

    async def _record(self, person: Person, action: Action, form: Mapping[str, str]) -> Action:
        ledger, decision, reason = self._ledger, form["decision"], reason_in(form)
        name, groups = person.name, person.groups
        if decision == "deny":
            return await ledger.deny(action.id, approver_id=name, groups=groups, reason=reason)
        if decision not in ("approve", "edit"):
            happened = decision == "happened"
            return await ledger.settle(action.id, happened=happened, by=name, groups=groups, reason=reason)
        if void := await self._steward.why_void(action):
            raise NotRecorded(409, f"This can no longer run. {void}")
        inputs = None
        if decision == "edit":
            inputs = edits.edited_inputs(action, form)
            judge = await self._steward.judge_of(action)
            if refusal := await judge.check_edit(action.id, inputs=inputs, approver_id=name, groups=groups):
                raise NotRecorded(422, f"These inputs would be refused: {refusal}")
        # Read last, as the checks above take time, in which a run can go on and ask again.
        now = await ledger.get(action.id)
        if now.phase != "pending_approval":
            raise PhaseError(f"This action does not wait for approval. {now.reason}", now)
        if form.get("asked", str(times_asked(action))) != str(times_asked(now)):
            raise NotRecorded(409, CHANGED)
        return await ledger.approve(action.id, approver_id=name, groups=groups, reason=reason, inputs=inputs)

    async def _is_repeat(self, person: Person, action: Action, form: Mapping[str, str]) -> bool:
        events = RECORDED_AS[form["decision"]]
        if not any(each.event in events and each.by == person.name for each in verdicts_of(action)):
            return False
        if form["decision"] != "edit":
            return True
        result = await self._ledger.get(action.replaced_by or action.id)
        with contextlib.suppress(InputError):
            return bool(result.redact(edits.edited_inputs(action, form)) == result.shown_inputs)
        return False
