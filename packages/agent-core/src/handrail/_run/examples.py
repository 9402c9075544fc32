"""Worked conversations that come before every real one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from handrail._journal.state import as_text

_FORMS = "Write {user: ...}, {assistant: ...}, or {tool: ..., arguments: ..., result: ...} (or error: ...)."


def parse_examples(conversations: Any, where: str = "examples") -> tuple[Message, ...]:
    if not _is_list(conversations) or not all(map(_is_list, conversations)):
        raise ConfigurationError(f"{where}: Give a list of conversations, each a list of steps. {_FORMS}")
    messages: list[Message] = []
    for number, steps in enumerate(conversations, 1):
        for index, step in enumerate(steps, 1):
            parsed = _step(step, f"example{len(messages):02d}") if isinstance(step, Mapping) else None
            if parsed is None:
                raise ConfigurationError(
                    f"{where}: Step {index} of conversation {number} is unclear. {_FORMS}"
                )
            messages += parsed
        if not steps or "user" not in steps[0] or "assistant" not in steps[-1]:
            raise ConfigurationError(
                f"{where}: Conversation {number} must start with a user step and end with an assistant step."
            )
    return tuple(messages)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _step(step: Mapping[str, Any], call_id: str) -> list[Message] | None:
    keys = set(step)
    if keys == {"user"}:
        return [UserMessage(as_text(step["user"]))]
    if keys == {"assistant"}:
        return [Reply(as_text(step["assistant"]))]
    arguments = step.get("arguments") or {}
    if keys - {"arguments"} not in ({"tool", "result"}, {"tool", "error"}) or not isinstance(
        arguments, Mapping
    ):
        return None
    call = ToolCall(call_id, str(step["tool"]), dict(arguments))
    text = as_text(step["result"]) if "result" in step else f"Refused: {step['error']}"
    return [Reply(calls=(call,), stop="tool_calls"), ToolResult(call.id, call.name, text, "error" in step)]
