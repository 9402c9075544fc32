"""An action's outcome in the form that the model reads. No I/O."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from handrail._base.messages import Image, ToolCall, ToolResult
from handrail._journal import events
from handrail._journal.events import NewEvent
from handrail._journal.state import OpenCall
from handrail_action_kernel import Action

_IMAGE = "$image"
REFUSED = ("rejected", "expired")


def encode_images(value: Any) -> Any:
    """Mark the images that a tool returns, alone or in a list, so that they survive as JSON."""
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        return [encode_images(item) for item in value]
    return {_IMAGE: value.url} if isinstance(value, Image) else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_image(value: Any) -> bool:
    # Only inline data counts: a tool that passes on JSON from elsewhere must not make a provider fetch a URL.
    return isinstance(value, dict) and len(value) == 1 and str(value.get(_IMAGE)).startswith("data:image/")


def result_of(call: ToolCall, action: Action | None) -> ToolResult:
    """Return what the model is told about a call that will go no further."""
    if action is None:
        return ToolResult(call.id, call.name, "Not run: the run ended first.", is_error=True)
    edit = f"An approver changed the inputs to {as_text(action.shown_inputs)}.\n" if action.replaces else ""
    if action.phase != "completed":
        if action.phase in REFUSED:
            text = f"Refused: {action.reason}"
        elif action.phase == "failed":
            text = f"Failed: {action.reason}"
        else:
            text = "Cut off: it is unknown whether this took effect. Do not repeat it."
        return ToolResult(call.id, call.name, edit + text, is_error=True)
    if action.observation is None:
        return ToolResult(
            call.id, call.name, f"{edit}A person confirmed that this happened. Its result is lost."
        )
    payload = action.observation.payload
    parts = payload if isinstance(payload, list) else [payload]
    images = tuple(Image(part[_IMAGE]) for part in parts if _is_image(part))
    if images:
        payload = "\n".join(as_text(part) for part in parts if not _is_image(part)) or "See the image."
    return ToolResult(call.id, call.name, edit + as_text(payload), images=images)


def half_done(call: ToolCall, action: Action) -> ToolResult:
    """Return what the model is told about a sub-agent that had begun when its call was refused."""
    text = (
        "Cut off: the sub-agent had begun, and what it did stands. Find out what is done before you repeat "
        f"any of it. ({action.reason})"
    )
    return ToolResult(call.id, call.name, text, is_error=True)


def clipped(result: ToolResult, chars: int) -> ToolResult:
    if len(result.text) <= chars:
        return result
    chars = int(chars)  # As in Limits(result_chars=1e4).
    tail = chars // 4
    note = f"\n[{len(result.text) - chars:,} characters are left out here. Ask for less to see them.]\n"
    text = result.text[: chars - tail] + note + result.text[len(result.text) - tail :]
    return dataclasses.replace(result, text=text)


def returned(call: OpenCall, result: ToolResult, action: Action | None) -> NewEvent:
    return "tool_returned", {
        **events.dump(result),
        "call_id": call.call.id,
        "position": call.position,
        "action_id": action.id if action else None,
        "refused": action is not None and action.phase in REFUSED,
    }
