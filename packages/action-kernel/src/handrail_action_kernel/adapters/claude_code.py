"""The gate as a Claude Code hook. That host runs its tools itself, so here we decide and record."""

from __future__ import annotations

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .. import Action, ApprovalError, InputError, KernelError, PhaseError, Store
from ._bridge import Bridge, Call, Gate, digest, local_user, may_answer, message, question

__all__ = ["EVENTS", "handle"]

EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")

_NO_PROMPTS = ("bypassPermissions", "dontAsk")


async def handle(event: Any, policy: Gate, *, store: str | Store | None = None) -> dict[str, Any]:
    """The hook's output for one event's input. If this raises, the caller must block the tool."""
    call = _describe(event)
    bridge = Bridge("claude-code", policy, store)
    try:
        if event["hook_event_name"] == "PreToolUse":
            return await _before(bridge, call, event)
        await _after(bridge, call, event)
        return {}
    finally:
        await bridge.kernel.aclose()


def _describe(event: Any) -> Call:
    if not isinstance(event, dict) or event.get("hook_event_name") not in EVENTS:
        raise InputError(
            f"The input must be a JSON object whose hook_event_name is one of {', '.join(EVENTS)}."
        )
    name, inputs = event.get("tool_name"), event.get("tool_input")
    if not isinstance(name, str) or not name or not isinstance(inputs, dict):
        raise InputError("The input needs a tool_name, and a tool_input that is an object.")
    sub_agent = [str(event.get("agent_type") or "sub-agent")] if event.get("agent_id") else []
    return Call(
        id=f"{event.get('session_id')}/{event.get('tool_use_id') or digest(name, inputs)}",
        tool=name,
        inputs=inputs,
        agents=("claude-code", *sub_agent),
        place=str(event.get("cwd")),
    )


async def _before(bridge: Bridge, call: Call, event: dict[str, Any]) -> dict[str, Any]:
    # With no id from the host, nothing tells a replay from a new call.
    asked = call if event.get("tool_use_id") else replace(call, id=uuid.uuid4().hex)
    action = await bridge.decide(asked)
    if action.phase == "executing":  # Another hook deferred the call, and now it is decided again.
        asked = replace(call, id=uuid.uuid4().hex)
        action = await bridge.decide(asked)
    if action.phase == "approved":
        action = await bridge.kernel.hand_off(action)
    if action.phase in ("executing", "pending_approval") and await _is_new(bridge, call, action):
        await bridge.remember(call, action)
    if action.phase == "pending_approval" and may_answer(action):
        if event.get("permission_mode") not in _NO_PROMPTS:
            return _answer("ask", question(action))
    if action.phase != "executing":
        return _answer("deny", message(action))
    if action.decision and action.decision.observed:
        return {}  # An allow would skip Claude Code's own prompts.
    edited = {"updatedInput": action.inputs} if action.inputs != call.inputs else {}
    return _answer("allow", action.reason or "Allowed", **edited)


async def _is_new(bridge: Bridge, call: Call, action: Action) -> bool:
    shown = await bridge.shown(call.id)
    return shown is None or shown.id != action.id


async def _after(bridge: Bridge, call: Call, event: dict[str, Any]) -> None:
    kernel = bridge.kernel
    outcome = {"result": event.get("tool_response")}
    if event["hook_event_name"] == "PostToolUseFailure":
        outcome = {"error": str(event.get("error") or "The tool failed")}
    action = await bridge.shown(call.id)
    if action and action.phase == "pending_approval":
        with suppress(
            ApprovalError, PhaseError
        ):  # The tool ran, so the person said yes to the host's prompt.
            action = await kernel.approve(action.id, approver_id=local_user(), reason="in claude-code")
    if action and action.phase == "approved":
        action = await kernel.hand_off(action)
    if action and action.phase in ("executing", "unknown"):
        await kernel.report(action.id, **outcome)
        if action.inputs != call.inputs:
            await _note(bridge, "inputs_changed_by_host", call, action)
    elif not action or action.phase not in ("completed", "failed"):
        await _note(bridge, "ran_without_approval", call, action)
        raise KernelError(
            f"{call.tool} ran although the gate had not let it through. This has been recorded."
        )


async def _note(bridge: Bridge, kind: str, call: Call, action: Action | None) -> None:
    shown = bridge.preview(call).shown_inputs
    data = {"tool": call.tool, "inputs": shown, "action": action.id if action else None}
    await bridge.kernel.store.append(
        f"claude-code/{call.id}", [(kind, data)], expected_seq=None, by=bridge.host
    )


def _answer(decision: str, reason: str, **more: Any) -> dict[str, Any]:
    output = {
        "hookEventName": "PreToolUse",
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
    }
    return {"hookSpecificOutput": output | more}
