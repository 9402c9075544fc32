"""The gate as a Claude Code hook. That host runs its tools itself, so here we decide and record."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from .. import Action, ApprovalError, InputError, KernelError, PhaseError, Store, printable
from ._bridge import Bridge, Call, Gate, declare, digest, local_user, may_answer, message

__all__ = ["handle"]

EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")

_NO_PROMPTS = ("bypassPermissions", "dontAsk")


async def handle(event: Any, policy: Gate, *, store: str | Store | None = None) -> dict[str, Any]:
    """The hook's output for one event's input. If this raises, the caller must block the tool.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    """
    # Settings at two levels may each name a policy. Both must see the call, so each has its own action.
    path = getattr(policy, "path", None) if callable(policy) else os.path.abspath(policy)
    call = _describe(event, digest(str(path))[:8])
    before = event["hook_event_name"] == "PreToolUse"
    bridge = Bridge("claude-code", _gate(policy, event, lazy=not before), store, [declare(call)])
    try:
        return await (_before if before else _after)(bridge, call, event)
    finally:
        await bridge.kernel.aclose()


def _gate(policy: Gate, event: dict[str, Any], *, lazy: bool) -> Gate:
    """Most outcomes are recorded without the policy, which is slow to load and may have broken meanwhile."""
    if callable(policy):
        return policy

    @cache
    def load() -> Any:
        from .. import Policy

        return Policy.from_file(policy, root=os.environ.get("CLAUDE_PROJECT_DIR") or event.get("cwd"))

    async def decide(action: Action) -> Any:  # A plain function would cost the hook a thread.
        return load()(action)

    return decide if lazy else load()


def _describe(event: Any, scope: str) -> Call:
    if not isinstance(event, dict) or event.get("hook_event_name") not in EVENTS:
        raise InputError(
            f"The input must be a JSON object whose hook_event_name is one of {', '.join(EVENTS)}."
        )
    name, inputs = event.get("tool_name"), event.get("tool_input")
    if not isinstance(name, str) or not name or not isinstance(inputs, dict):
        raise InputError("The input needs a tool_name, and a tool_input that is an object.")
    sub_agent = [str(event.get("agent_type") or "sub-agent")] if event.get("agent_id") else []
    return Call(
        id=f"{event.get('session_id')}/{event.get('tool_use_id') or digest(name, inputs)}/{scope}",
        tool=name,
        inputs=inputs,
        agents=("claude-code", *sub_agent),
        place=f"{scope}/{event.get('cwd')}",
    )


async def _before(bridge: Bridge, call: Call, event: dict[str, Any]) -> dict[str, Any]:
    # With no id from the host, nothing tells a replay from a new call.
    action = await bridge.decide(call if event.get("tool_use_id") else replace(call, id=os.urandom(16).hex()))
    if action.phase == "approved":
        action = await _hand_off(bridge, action)
    if action.phase in ("executing", "pending_approval") and await _is_new(bridge, call, action):
        await bridge.remember(call, action)
    if action.phase == "pending_approval" and _prompts(action, event):
        return _answer("ask", printable(f"{action.reason} (Handrail action {action.id})"))
    if action.phase != "executing":
        return _answer("deny", message(action))
    if action.decision and action.decision.observed:
        return {}  # An allow would skip Claude Code's own prompts.
    edited = {"updatedInput": action.inputs} if action.inputs != call.inputs else {}
    return _answer("allow", action.reason or "Allowed", **edited)


async def _hand_off(bridge: Bridge, action: Action) -> Action:
    try:
        return await bridge.kernel.hand_off(action)
    except PhaseError as error:  # The hook is listed twice, and the other process came first.
        return error.action


def _prompts(action: Action, event: dict[str, Any]) -> bool:
    """Whether Claude Code's own prompt can answer the ask."""
    return may_answer(action) and event.get("permission_mode") not in _NO_PROMPTS


async def _is_new(bridge: Bridge, call: Call, action: Action) -> bool:
    shown = await bridge.shown(call.id)
    return shown is None or shown.id != action.id


async def _after(bridge: Bridge, call: Call, event: dict[str, Any]) -> dict[str, Any]:
    kernel = bridge.kernel
    outcome = {"result": event.get("tool_response")}
    if event["hook_event_name"] == "PostToolUseFailure":
        outcome = {"error": str(event.get("error") or "The tool failed")}
    action = await bridge.shown(call.id)
    # The tool ran, so the person said yes to the host's prompt.
    if action and action.phase == "pending_approval" and _prompts(action, event):
        with suppress(ApprovalError, PhaseError):
            action = await kernel.approve(action.id, approver_id=local_user(), reason="in claude-code")
    if action and action.phase == "approved":
        action = await _hand_off(bridge, action)
    if action and action.phase in ("executing", "unknown"):
        await kernel.report(action.id, **outcome)
        if action.inputs != call.inputs:
            await _note(bridge, "inputs_changed_by_host", call, action)
    elif action and action.phase in ("completed", "failed"):
        await _note(bridge, "ran_again", call, action)
    else:
        await _note(bridge, "ran_without_approval", call, action)
        raise KernelError(f"{call.tool} ran although the gate had not let it through. This is now recorded.")
    return {}


async def _note(bridge: Bridge, kind: str, call: Call, action: Action | None) -> None:
    """Record what the host did outside an action."""
    proposal = bridge.kernel.propose(tool=declare(call), inputs=call.inputs, proposed_by=bridge.host)
    data = {"tool": call.tool, "inputs": proposal.shown_inputs, "action": action.id if action else None}
    stream = f"claude-code/{call.id}"
    await bridge.kernel.store.append(stream, [(kind, data)], expected_seq=None, by=bridge.host)


def _answer(decision: str, reason: str, **more: Any) -> dict[str, Any]:
    output = {
        "hookEventName": "PreToolUse",
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
    }
    return {"hookSpecificOutput": output | more}
