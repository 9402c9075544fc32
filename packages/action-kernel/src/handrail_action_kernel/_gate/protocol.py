"""Asking gates and precondition checkers. Whatever goes wrong with one, the answer is no."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import anyio

from .._actions.action import Action
from .._actions.contract import NEEDS_A_PERSON, NEVER, Precondition
from .._actions.decision import Decision
from .._actions.history import changed, then
from .._actions.secrets import error_text, scrub
from .._base.errors import DeclarationError
from .._base.json import dumps, parse
from .._base.printable import printable
from .._base.threads import invoke, is_async
from .._store.rows import stamp

logger = logging.getLogger("handrail_action_kernel")

Gate = Callable[[Action], Any]
Checker = Callable[[Precondition], Any]


def strictest(*gates: Gate) -> Gate:
    """One gate from several: deny beats ask beats allow, approvers intersect, the shortest expiry holds."""
    if not gates or not all(map(callable, gates)):
        raise DeclarationError(
            "strictest takes one or more gates, each a function from an action to a decision."
        )
    if len(gates) == 1:
        return gates[0]

    def at_once(action: Action) -> Decision:
        return _strictest([_to_decision(gate(action)) for gate in gates])

    async def in_turn(action: Action) -> Decision:
        return _strictest([_to_decision(await invoke(gate, action)) for gate in gates])

    inline = all(map(_is_inline, gates))
    combined: Gate = at_once if inline else in_turn
    vars(combined).update(_inline=inline, _paths=[path for gate in gates for path in files_of(gate)])
    return combined


def files_of(gate: Gate | None) -> list[Any]:
    """The policy files behind a gate, which no sandbox may change."""
    path = getattr(gate, "path", None)
    return [path] if path else getattr(gate, "_paths", [])


async def decide(gate: Gate | None, action: Action, timeout: float) -> Decision:
    """The gate's decision, under the trust levels that override every gate."""
    level = action.contract.required_level
    if level >= NEVER:
        return Decision.deny("Trust level 5: this action may never run.")
    if gate is None:
        return Decision.deny("This kernel has no gate, so it allows nothing.")
    view = changed(action, inputs=parse(action._text))
    try:
        decision = _to_decision(await _within(timeout, gate, view))
        if dumps(view.inputs) != action._text:
            return Decision.deny("The gate changed the inputs. A gate only decides; the call is denied.")
    except (Exception, SystemExit) as error:
        return Decision.deny(_failure("The gate", error, action))
    if decision.verdict == "abstain":
        decision = replace(decision, verdict="ask")
    if level == NEEDS_A_PERSON and decision.verdict == "allow":
        return replace(decision, verdict="ask", reason="Trust level 4: this action always needs a person.")
    return decision


def after_decision(action: Action, decision: Decision, now: datetime, schema: Mapping[str, Any]) -> Action:
    """The action once ``decision`` is noted. An ask that a fitting person has already answered is met."""
    data: dict[str, Any] = {"decision": replace(decision, reason="").to_json(short=True)}
    by = printable(decision.approver_id or "gate")[:200]
    if decision.verdict == "deny":
        return then(action, "rejected", now, by, decision.reason or "The gate denied it.", **data)
    if decision.verdict == "allow":
        return then(action, "allowed", now, by, decision.reason, **data)
    if action._person and (decision.approvers is None or action._person in decision.approvers):
        data["gate_reason"] = scrub(decision.reason, action._secrets)
        return then(action, "allowed", now, by, f"Approved by {action._person}.", **data)
    expires = None if decision.expires_in is None else stamp(now + timedelta(seconds=decision.expires_in))
    # With the schema, a process that lacks the tool can check an approver's edit and find its secrets.
    return then(action, "asked", now, by, decision.reason, expires_at=expires, input_schema=schema, **data)


async def check(
    checker: Checker | None, precondition: Precondition, action: Action, timeout: float
) -> tuple[str, Any]:
    """Why the precondition does not hold, or "" if it does, and what the checker saw."""
    name = f"The precondition {precondition.check_id!r}"
    if checker is None:
        return f"{name} cannot be checked. Give the kernel or the tool a precondition_checker.", None
    try:
        answer = await _within(timeout, checker, replace(precondition))
        holds, found, reason = (_part(answer, part) for part in ("holds", "observed", "reason"))
        if not isinstance(holds, bool):
            raise TypeError(
                f"it returned {type(answer).__name__}, not {{'holds': True or False, 'observed': ...}}"
            )
    except (Exception, SystemExit) as error:
        return _failure(f"{name} cannot be checked. The checker", error, action), None
    try:
        found = json.loads(json.dumps(found, default=str, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        found = f"<{type(found).__name__}>"
    return "" if holds else str(reason or "") or f"{name} does not hold.", found


async def notify(
    what: str, callback: Callable[[Any], Any], value: Any, action: Action, timeout: float
) -> None:
    """Tell a listener. Its failure is logged, and changes nothing."""
    try:
        await _within(timeout, callback, value)
    except (Exception, SystemExit) as error:
        logger.warning("Action %s stays %s. %s", action.id, action.phase, _failure(what, error, action))


async def _within(timeout: float, callback: Callable[[Any], Any], value: Any) -> Any:
    deadline = time.monotonic() + timeout
    inline = getattr(callback, "_inline", False) is True
    answer = callback(value) if inline else invoke(callback, value)
    if hasattr(answer, "__await__"):
        with anyio.move_on_after(timeout) as scope:
            try:
                answer = await answer
            except BaseException as error:
                if _is_stray_cancellation(error):
                    raise RuntimeError("something that it awaited was cancelled") from None
                raise
        if scope.cancelled_caught:
            deadline = 0
    if time.monotonic() > deadline:
        raise TimeoutError(f"it timed out after {timeout:g} s")
    return answer


def _is_stray_cancellation(error: BaseException) -> bool:
    """Whether a callback raised asyncio's ``CancelledError`` although nobody cancelled its caller."""
    import asyncio

    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and not task.cancelling()


def _is_inline(callback: object) -> bool:
    """Whether a callback promises not to block, and so needs no thread and no timer."""
    return getattr(callback, "_inline", False) is True and not is_async(callback)


def _failure(who: str, error: BaseException, action: Action) -> str:
    return str(scrub(f"{who} failed with {error_text(error)}", action._secrets))


def _part(answer: Any, name: str) -> Any:
    return answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)


def _to_decision(answer: Any) -> Decision:
    if isinstance(answer, Decision):
        return answer
    if not isinstance(answer, Mapping) or not isinstance(answer.get("approved"), bool):
        raise TypeError(
            f"it returned {type(answer).__name__}, not a Decision or {{'approved': True or False}}"
        )
    verdict = Decision.allow if answer["approved"] else Decision.deny
    return verdict(answer.get("reason") or "", approver_id=answer.get("approver_id"))


def _strictest(decisions: Sequence[Decision]) -> Decision:
    for decision in decisions:
        if decision.verdict == "deny":
            return decision
    asks = [decision for decision in decisions if decision.verdict == "ask"]
    if not asks:
        return max(decisions, key=lambda d: (d.observed == "deny", d.observed == "ask"))
    lists = [ask.approvers for ask in asks if ask.approvers is not None]
    approvers = tuple(name for name in lists[0] if all(name in other for other in lists)) if lists else None
    if approvers == ():
        return Decision.deny("The gates that ask have no approver in common.", rule=asks[0].rule)
    return replace(
        asks[0],
        reason=" ".join(dict.fromkeys(ask.reason for ask in asks if ask.reason)),
        approvers=approvers,
        expires_in=min((ask.expires_in for ask in asks if ask.expires_in is not None), default=None),
    )
