"""The events of a run, as they are stored. docs/runs.md says what each means.

Stored events must stay readable, so a field is never renamed or given another meaning.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from typing import Any, Literal

from handrail._base.messages import Image, Message, Reply, ToolCall, ToolResult, Usage, UserMessage

Json = dict[str, Any]
EventType = Literal[
    "run_started",
    "instructions_set",
    "instructions_updated",
    "tools_changed",
    "model_replied",
    "tool_returned",
    "skill_loaded",
    "answer_rejected",
    "history_compacted",
    "run_waiting",
    "run_paused",
    "run_interrupted",
    "run_continued",
    "run_finished",
]
NewEvent = tuple[EventType, Json]


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def new_run_id(key: str | None, user_id: str | None) -> str:
    return "run_" + (secrets.token_hex(10) if key is None else _digest(user_id, key))


def child_run_id(parent_id: str, action_id: str) -> str:
    """A child's id starts with its parent's, so one prefix finds a whole tree."""
    return f"{parent_id}.{_digest(action_id)[:12]}"


def root_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def stream_of(run_id: str) -> str:
    """The name of the run's stream, and of the lease under which it is written."""
    return f"run/{run_id}"


def call_key(run_id: str, step: int, position: int) -> str:
    return f"{run_id}/{step}/{position}"


def inner_key(key: str, number: int) -> str:
    """The key of a call made from inside another. Audits count on numbers from 1, with no gaps."""
    return f"{key}/{number}"


def dump(message: Message) -> Json:
    if isinstance(message, Reply):
        return {
            "role": "model",
            "text": message.text,
            "calls": [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls],
            "stop": message.stop,
            "usage": dict(vars(message.usage)),
            "model": message.model,
            "output": message.output,
            "echo": message.echo,
        }
    data = {"role": "user", "text": message.text, "images": [image.url for image in message.images]}
    if isinstance(message, ToolResult):
        return {
            **data,
            "role": "tool",
            "call_id": message.call_id,
            "name": message.name,
            "is_error": message.is_error,
        }
    return data


def load_reply(data: Json) -> Reply:
    calls = tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in data["calls"])
    usage = Usage(**data["usage"])
    return Reply(data["text"], calls, data["stop"], usage, data["model"], data["output"], data["echo"])


def load_result(data: Json) -> ToolResult:
    images = tuple(map(Image, data["images"]))
    return ToolResult(data["call_id"], data["name"], data["text"], data["is_error"], images)


def load(data: Json) -> Message:
    if data["role"] == "model":
        return load_reply(data)
    if data["role"] == "tool":
        return load_result(data)
    return UserMessage(data["text"], tuple(map(Image, data["images"])))
