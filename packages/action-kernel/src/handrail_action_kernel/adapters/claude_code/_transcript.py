"""The user's own messages, from the transcript that Claude Code keeps of a session."""

from __future__ import annotations

import json
from typing import Any


def user_messages(path: str | None) -> list[str]:
    """What the user typed or sent. A transcript that cannot be read holds none."""
    try:
        with open(path or "", "rb") as file:
            rows = [line for line in file if b'"promptSource"' in line and line.endswith(b"\n")]
        return [text for entry in map(json.loads, rows) if _is_the_users(entry) for text in _texts(entry)]
    except (OSError, ValueError):
        return []


def _is_the_users(entry: dict[str, Any]) -> bool:
    """Tool results, summaries, notifications and a parent's words to a sub-agent have the user's role too."""
    if entry.get("isMeta") or entry.get("isSidechain") or entry.get("isCompactSummary"):
        return False
    is_human = (entry.get("origin") or {}).get("kind", "human") == "human"
    return (
        entry.get("type") == "user" and is_human and entry.get("promptSource") in ("typed", "queued", "sdk")
    )


def _texts(entry: dict[str, Any]) -> list[str]:
    content = entry["message"]["content"]
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content if block.get("type") == "text"]
