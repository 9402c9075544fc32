"""What people decide: approve, edit, deny, settle, cancel. These need the ledger, and no gate or tool."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._actions.action import Action, action_id
from .._actions.history import Entry, describe_inputs, fold, then, wrong_phase
from .._actions.phases import MOVES
from .._actions.secrets import unmask
from .._actions.values import freeze
from .._base.errors import ApprovalError, ConflictError, InputError
from .._base.json import canonical
from .._store.rows import stamp
from .._tools.proposal import Checked, added_by_caller, check_against, check_inputs
from .._tools.tool import Tool
from .ledger import Ledger


async def approve(ledger: Ledger, id: str, by: str, reason: str | None) -> Action:
    """Approve a pending action."""
    return await _decide(ledger, id, "approved", by, _told(f"Approved by {by}", reason))


async def deny(ledger: Ledger, id: str, by: str, reason: str | None) -> Action:
    """Deny a pending action."""
    return await _decide(ledger, id, "denied", by, _told(f"Denied by {by}", reason))


async def settle(ledger: Ledger, id: str, happened: bool, by: str, reason: str | None) -> Action:
    """Close an action whose outcome is unknown."""
    if not isinstance(happened, bool):
        raise ApprovalError(f"happened is True or False, not {happened!r}.")
    event, finding = (
        ("settled_happened", "happened") if happened else ("settled_not_happened", "did not happen")
    )
    return await _decide(
        ledger, id, event, by, _told(f"Its outcome was lost. {by} found that it {finding}", reason)
    )


async def cancel(ledger: Ledger, id: str, by: str, reason: str | None) -> Action:
    """Withdraw an action that would otherwise run."""
    _check_named(by)

    def step(action: Action) -> Action:
        why = _told(f"Cancelled by {by}", reason)
        if action.phase in MOVES["cancelled"]:
            return then(action, "cancelled", ledger.now(), by, why)
        if action.phase == "unknown" and action.declaration.idempotent:
            return then(
                action, "abandoned", ledger.now(), by, f"{why} An earlier try may have had its effect."
            )
        return action

    action = await _change(ledger, id, step)
    return await cancel(ledger, action.replaced_by, by, reason) if action.replaced_by else action


async def edit(
    ledger: Ledger,
    id: str,
    by: str,
    reason: str | None,
    inputs: Any,
    find_tool: Callable[[Action], Tool | None],
) -> Action:
    """Replace a pending action with a proposal that has other inputs, and that ``by`` approves."""
    while True:
        action = await ledger.get(id)
        _check_may_decide(action, "approved", by)
        edited = unmask(json.loads(freeze(inputs, [])), action.shown_inputs, action.inputs)
        if canonical(edited) == canonical(action.inputs):
            return await approve(ledger, id, by, reason)
        checked = _check_edit(action, edited, find_tool(action))
        if checked.problem:
            raise InputError(checked.problem)
        new = _replacement(ledger, action, checked, by)
        why = _told(f"{by} edited the inputs, which made action {new.id}", reason)
        old = then(action, "replaced", ledger.now(), by, why, replaced_by=new.id)
        try:
            return await ledger.save(new, also=ledger.appending(old))
        except ConflictError:
            continue


def _check_edit(action: Action, edited: Any, tool: Tool | None) -> Checked:
    if tool and tool.fingerprint == action.declaration.fingerprint:
        secret = action.contract.data_sensitivity == "secret"
        return check_inputs(
            tool.name, tool._input, edited, marked=tool._has_secrets, all_secret=secret, known=action._secrets
        )
    schemas = [entry.data["input_schema"] for entry in action._entries if "input_schema" in entry.data]
    return check_against(schemas[-1] if schemas else None, action, edited)


def _replacement(ledger: Ledger, action: Action, checked: Checked, by: str) -> Action:
    first = action._entries[0]
    # The tool's own preconditions were made from the old inputs. Validation makes them anew.
    terms = replace(action.contract, preconditions=added_by_caller(action))
    data, sealed = describe_inputs(checked.inputs, checked.shown, terms, checked.given)
    if "added" in first.sealed:
        sealed["added"] = first.sealed["added"]
    kept = {name: value for name, value in first.data.items() if name != "sealed"}
    expires = action.expires_at and stamp(action.expires_at)
    data = {**kept, **data, "replaces": action.id, "edited_by": by, "expires_at": expires}
    return fold(action_id(None), action.user_id, [Entry("proposed", first.by, ledger.now(), data, sealed)], 0)


async def _decide(ledger: Ledger, id: str, event: str, by: str, reason: str) -> Action:
    def step(action: Action) -> Action:
        _check_may_decide(action, event, by)
        return then(action, event, ledger.now(), by, reason)

    return await _change(ledger, id, step)


async def _change(ledger: Ledger, id: str, step: Callable[[Action], Action]) -> Action:
    while True:
        before = await ledger.get(id)
        after = step(before)
        try:
            return before if after is before else await ledger.save(after)
        except ConflictError:
            continue


def _check_may_decide(action: Action, event: str, by: str) -> None:
    _check_named(by)
    if action.phase not in MOVES[event]:
        raise wrong_phase(action, event.partition("_")[0], *MOVES[event])
    if event != "denied" and by in (action.proposed_by, *action.agents):
        raise ApprovalError(f"{by!r} made this call, and no agent decides its own action. Ask a person.")
    approvers = action.decision.approvers if action.decision else None
    if approvers is not None and by not in approvers:
        raise ApprovalError(
            f"{by!r} may not decide action {action.id}. Its approvers: {', '.join(approvers)}."
        )


def _check_named(by: str) -> None:
    if not isinstance(by, str) or not by.strip():
        raise ApprovalError(f"Say who decides, as text, not {by!r}. The ledger records it.")


def _told(what: str, reason: str | None) -> str:
    return f"{what}: {reason}" if reason else f"{what}."
