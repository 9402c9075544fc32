"""What Claude Code sends to a hook, and what it takes back."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ... import InputError, OutcomeUnknown, PartlyFailed

BLOCKING_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
"""The events of one tool call. If the hook fails in one, Claude Code must hear of it."""
EVENTS = (*BLOCKING_EVENTS, "PostToolBatch", "UserPromptSubmit", "SessionEnd")

_SHELLS = ("Bash", "Monitor", "PowerShell")
_NO_ANSWER = r'MCP server ".*" tool ".*" timed out|(MCP error -\d+: )?(Connection closed|Request timed out)$'
_NOTIFICATION = r"(?s)<task-notification>.*?<tool-use-id>([\w-]+)</tool-use-id>.*?<status>(\w+)</status>"


class Call(NamedTuple):
    """One tool call."""

    id: str | None
    session: str | None
    tool: str
    inputs: dict[str, Any]
    agents: tuple[str, ...]
    cwd: str | None
    mode: str | None

    @property
    def effective_inputs(self) -> dict[str, Any]:
        """The inputs without a command's caption, which a model words anew each time."""
        if self.tool not in _SHELLS:
            return self.inputs
        return {name: value for name, value in self.inputs.items() if name != "description"}

    @property
    def context(self) -> dict[str, str]:
        """What a policy's conditions see as ``context``."""
        known = {"cwd": self.cwd, "permission_mode": self.mode}
        return {name: value for name, value in known.items() if value is not None}


def kind_of(event: Any) -> str:
    """The name of the event, or ``InputError``."""
    if not isinstance(event, dict) or event.get("hook_event_name") not in EVENTS:
        raise InputError(
            f"The input must be a JSON object whose hook_event_name is one of {', '.join(EVENTS)}."
        )
    return str(event["hook_event_name"])


def call_of(event: dict[str, Any]) -> Call:
    """The call that an event is about, or ``InputError``."""
    tool, inputs = event.get("tool_name"), event.get("tool_input")
    if not isinstance(tool, str) or not tool or not isinstance(inputs, dict):
        raise InputError("The input needs a tool_name, and a tool_input that is an object.")
    sub_agent = [text_of(event, "agent_type") or "sub-agent"] if event.get("agent_id") else []
    return Call(
        id=text_of(event, "tool_use_id"),
        session=text_of(event, "session_id"),
        tool=tool,
        inputs=inputs,
        agents=("claude-code", *sub_agent),
        cwd=text_of(event, "cwd"),
        mode=text_of(event, "permission_mode"),
    )


def text_of(event: dict[str, Any], name: str) -> str | None:
    return str(event[name]) if event.get(name) else None


def goes_on(call: Call, response: Any) -> bool:
    """Whether the response only says that the work has started, in the background."""
    if call.tool.startswith("mcp__") or not isinstance(response, dict):
        return False
    is_launched = response.get("status") in ("async_launched", "remote_launched")
    return is_launched or call.tool == "Monitor" or bool(response.get("backgroundTaskId"))


def finished_tasks(prompt: str) -> list[tuple[str, str]]:
    """The id and status of each background call whose end Claude Code announces in place of a prompt."""
    return re.findall(_NOTIFICATION, prompt) if prompt.startswith("<task-notification>") else []


def failure_without_output(event: dict[str, Any]) -> str:
    """Why a call failed, in words that quote nothing of what it printed."""
    if event.get("is_interrupt"):
        return "It was interrupted."
    status = re.match(r"Exit code \d+", str(event.get("error")))
    return status[0] if status else "The tool failed."


def failure_of(call: Call, event: dict[str, Any], reason: str) -> str | Exception:
    """What a failure says about the call's effect. Text is a sure failure."""
    if not call.tool.startswith("mcp__"):
        return reason
    from .._errors import reported_error  # Few events need it, and each pays for the hook's imports.

    said = str(event.get("error"))
    if re.match(_NO_ANSWER, said):
        return OutcomeUnknown(f"{call.tool} got no answer, so whether its effect happened is unknown.")
    return PartlyFailed(reason) if isinstance(reported_error(said), PartlyFailed) else reason


def answer(decision: str | None, reason: str, inputs: Any = None) -> dict[str, Any]:
    """The output for ``PreToolUse``. With no ``decision``, Claude Code decides as it would without us."""
    output: dict[str, Any] = {} if inputs is None else {"updatedInput": inputs}
    if decision:
        output |= {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}} if output else {}
