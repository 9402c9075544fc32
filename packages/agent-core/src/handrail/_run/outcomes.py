"""An action's outcome in the form that the model reads. No I/O."""

from __future__ import annotations

import dataclasses
from typing import Any

from handrail._base.messages import Image, ToolCall, ToolResult
from handrail._journal.events import ToolReturned
from handrail._journal.state import OpenCall, as_text
from handrail._journal.waits import Pending
from handrail_action_kernel import Action, note_for_model

_IMAGE = "$image"
REFUSED = ("rejected", "expired")
OVER = ("completed", "failed", *REFUSED)
_WAITS = {
    "approval": "a person's approval",
    "unknown": "a person to find out whether it happened",
    "question": "the user's answer",
    "sign_in": "the user to sign in",
    "suspended": "something that it needs",
}


def encode_images(value: Any) -> Any:
    """Mark the images that a tool returns, alone or in a list, so that they survive as JSON."""
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        return [encode_images(item) for item in value]
    return {_IMAGE: value.url} if isinstance(value, Image) else value


def _is_image(value: Any) -> bool:
    # Only inline data counts: a tool that passes on JSON from elsewhere must not make a provider fetch a URL.
    return isinstance(value, dict) and len(value) == 1 and str(value.get(_IMAGE)).startswith("data:image/")


def result_of(call: ToolCall, action: Action | None) -> ToolResult:
    """Return what the model is told about a call that will go no further."""
    if action is None:
        return ToolResult(call.id, call.name, "Not run: the run ended first.", is_error=True)
    note = note_for_model(action)
    if not action.has_result or action.observation is None:
        return ToolResult(call.id, call.name, note, is_error=action.phase != "completed")
    payload = action.observation.payload
    if action.replaces:  # Its secrets are the approver's, which the model has never seen.
        payload = action.redact(payload)
    parts = payload if isinstance(payload, list) else [payload]
    images = tuple(Image(part[_IMAGE]) for part in parts if _is_image(part))
    if images:
        payload = "\n".join(as_text(part) for part in parts if not _is_image(part)) or "See the image."
    text = as_text(payload)
    return ToolResult(call.id, call.name, f"{note}\n{text}" if note else text, images=images)


def half_done(call: ToolCall, action: Action, effects: list[Action]) -> ToolResult:
    """Return what the model is told about a sub-agent or code that had begun, and gave no answer."""
    lines = [
        "Cut off: this call had begun, and what it did stands. Find out what is done before you repeat "
        f"any of it. ({action.reason})",
        *effects_told(effects),
    ]
    return ToolResult(call.id, call.name, "\n".join(lines), is_error=True)


def effects_told(effects: list[Action]) -> list[str]:
    """Return lines that name the calls which took effect, or may have."""
    return [
        f"{'Done' if each.phase == 'completed' else 'Perhaps done'}: {each.tool} {as_text(each.shown_inputs)}"
        for each in effects
    ]


def still_waiting(call: ToolCall, pending: list[Pending]) -> ToolResult:
    """Return what stands in for a call's result while the conversation goes on."""
    waits = "; ".join(f"{item.tool} waits for {_WAITS[item.kind]} ({item.reason})" for item in pending)
    text = (
        f"No result yet: {waits or 'this call is waiting for its turn'}. It goes on by itself, and you will "
        "be told its outcome. Do not make it again."
    )
    return ToolResult(call.id, call.name, text)


def clipped(result: ToolResult, chars: int) -> ToolResult:
    if len(result.text) <= chars:
        return result
    chars = int(chars)  # As in Limits(result_chars=1e4).
    tail = chars // 4
    note = f"\n[{len(result.text) - chars:,} characters are left out here. Ask for less to see them.]\n"
    text = result.text[: chars - tail] + note + result.text[len(result.text) - tail :]
    return dataclasses.replace(result, text=text)


def returned(opened: OpenCall, result: ToolResult, action: Action | None) -> ToolReturned:
    if result.call_id != opened.call.id:  # Middleware made its own.
        result = dataclasses.replace(result, call_id=opened.call.id)
    return ToolReturned(
        result=result,
        position=opened.position,
        action_id=action.id if action else None,
        refused=action is not None and action.phase in REFUSED,
    )
