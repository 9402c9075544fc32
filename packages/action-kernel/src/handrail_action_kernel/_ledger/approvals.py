"""What people decide: approve, edit, deny, settle, cancel. These need the ledger, and no gate or tool."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._actions import events as on
from .._actions.action import Action, action_id
from .._actions.decision import Decision
from .._actions.errors import PhaseError, wrong_phase
from .._actions.history import History
from .._actions.phases import MOVES
from .._actions.secrets import redact, unmask
from .._actions.values import freeze
from .._base.errors import ApprovalError, ConflictError, InputError, LeaseHeldError
from .._base.json import canonical
from .._gate import votes
from .._tools.inputs import CheckedInputs, inheriting
from .._tools.proposal import check_edit, recorded_schema
from .._tools.tool import Tool
from .histories import Histories


async def approve(
    histories: Histories, id: str, by: str, groups: tuple[str, ...], reason: str | None
) -> History:
    """Sign a pending action, which approves it if that makes its quorum. To sign again changes nothing."""

    def step(history: History) -> History:
        action = history.snapshot()
        _check_may_decide(action, on.Approved.type, by, groups)
        decision = action.decision or Decision.ask()
        people = votes.signers(action, decision, action.repeats)
        if not any(votes.is_same(by, person) for person in people):
            people.append(by)
        elif len(people) < decision.quorum:
            return history
        if len(people) < decision.quorum:
            told = _told(f"Signed by {by}, {len(people)} of {decision.quorum}", reason)
            return history.then(on.Signed(at=histories.now(), by=by, reason=told, groups=groups))
        told = _told(f"Approved by {' and '.join(people)}", reason)
        return history.then(on.Approved(at=histories.now(), by=by, reason=told, groups=groups))

    return await _change(histories, id, step)


async def deny(
    histories: Histories, id: str, by: str, groups: tuple[str, ...], reason: str | None
) -> History:
    """Deny a pending action."""
    event = on.Denied(at=histories.now(), by=by, reason=_told(f"Denied by {by}", reason))
    return await _decide(histories, id, event, groups)


async def settle(
    histories: Histories, id: str, happened: bool, by: str, groups: tuple[str, ...], reason: str | None
) -> History:
    """Close an action whose outcome is unknown."""
    if not isinstance(happened, bool):
        raise ApprovalError(f"happened is True or False, not {happened!r}.")
    kind = on.SettledHappened if happened else on.SettledNotHappened
    finding = "happened" if happened else "did not happen"
    told = _told(f"Its outcome was lost. {by} found that it {finding}", reason)
    try:
        return await _decide(histories, id, kind(at=histories.now(), by=by, reason=told), groups)
    except LeaseHeldError:
        raise PhaseError(
            f"The tool of action {id} still runs, so its effect may yet happen. Its outcome will be recorded "
            "when it ends. If it never does, stop its process and settle the action then.",
            (await histories.load(id)).snapshot(),
        ) from None


async def cancel(histories: Histories, id: str, by: str, reason: str | None) -> History:
    """Withdraw an action that would otherwise run."""
    _check_named(by)
    why = _told(f"Cancelled by {by}", reason)

    def step(history: History) -> History:
        if history.allows(on.Cancelled):
            return history.then(on.Cancelled(at=histories.now(), by=by, reason=why))
        if history.phase == "unknown" and history.declaration.idempotent:
            told = f"{why} An earlier try may have had its effect."
            return history.then(on.Abandoned(at=histories.now(), by=by, reason=told))
        return history

    history = await _change(histories, id, step)
    return await cancel(histories, history.replaced_by, by, reason) if history.replaced_by else history


async def edit(
    histories: Histories,
    id: str,
    by: str,
    groups: tuple[str, ...],
    reason: str | None,
    inputs: Any,
    find_tool: Callable[[History], Tool | None],
) -> History:
    """Replace a pending action with a proposal that has other inputs, and that ``by`` approves."""
    while True:
        history = await histories.get(id)
        new = edited(histories, history, by, groups, inputs, find_tool(history))
        if new is None:
            return await approve(histories, id, by, groups, reason)
        why = redact(_told(f"{by} edited the inputs, which made action {new.id}", reason), new.inputs.secrets)
        old = history.then(on.Replaced(at=histories.now(), by=by, reason=why, replaced_by=new.id))
        try:
            return await histories.save(new, replaced=old)
        except ConflictError:
            continue


def edited(
    histories: Histories, history: History, by: str, groups: tuple[str, ...], inputs: Any, tool: Tool | None
) -> History | None:
    """The unsaved proposal that an edit makes, or ``None`` if it changes nothing. Else ``InputError``."""
    action = history.snapshot()
    _check_may_decide(action, on.Approved.type, by, groups)
    values = unmask(json.loads(freeze(inputs, [])), action.shown_inputs, action.inputs)
    if canonical(values) == canonical(action.inputs):
        return None
    checked = check_edit(history, values, tool)
    if checked.problem:
        raise InputError(checked.problem)
    return _replacement(histories, history, checked, by, groups)


def _replacement(
    histories: Histories, old: History, checked: CheckedInputs, by: str, groups: tuple[str, ...]
) -> History:
    declaration = replace(old.declaration, input_schema=recorded_schema(old))
    proposal = replace(
        old.proposal,
        at=histories.now(),
        id=action_id(None),
        declaration=declaration,
        # The tool's own preconditions were made from the old inputs. Validation makes them anew.
        contract=replace(old.contract, preconditions=old.proposal.added),
        inputs=inheriting(old.inputs, checked.inputs),
        given=checked.given,
        replaces=old.id,
        retries=None,
        edited_by=by,
        groups=groups,
        over_budgets=votes.over_budgets(old.snapshot().decision) or None,
        expires_at=old.expires_at,
    )
    new = History.of([proposal])
    return new.then(on.Noted(at=proposal.at, said=old.said)) if old.said else new


async def _decide(histories: Histories, id: str, event: on.ActionEvent, groups: tuple[str, ...]) -> History:
    def step(history: History) -> History:
        _check_may_decide(history.snapshot(), event.type, event.by, groups)
        return history.then(event)

    return await _change(histories, id, step, evict=isinstance(event, on.SettledNotHappened))


async def _change(
    histories: Histories, id: str, step: Callable[[History], History], *, evict: bool = False
) -> History:
    while True:
        before = await histories.get(id)
        after = step(before)
        try:
            return before if after is before else await histories.save(after, evict=evict)
        except ConflictError:
            continue


def _check_may_decide(action: Action, event: str, by: Any, groups: tuple[str, ...]) -> None:
    _check_named(by)
    if action.phase not in MOVES[event]:
        raise wrong_phase(action, event.partition("_")[0], *MOVES[event])
    if problem := votes.why_not(action, action.decision, by, groups, denying=event == on.Denied.type):
        raise ApprovalError(problem)


def _check_named(by: str) -> None:
    if not isinstance(by, str) or not by.strip():
        raise ApprovalError(f"Say who decides, as text, not {by!r}. The ledger records it.")


def _told(what: str, reason: str | None) -> str:
    return f"{what}: {reason}" if reason else f"{what}."
