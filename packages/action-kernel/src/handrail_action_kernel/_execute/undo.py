"""From a completed action to the request that undoes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._actions.action import Action
from .._actions.errors import PhaseError, wrong_phase
from .._actions.secrets import error_text
from .._actions.values import freeze
from .._base.errors import DeclarationError, InputError
from .._base.json import parse
from .._base.redaction import REDACTED, hidden_texts
from .._tools.request import Request
from .._tools.tool import Tool


def undo_request(
    action: Action, tool: Tool, by: str, reason: str | None, named: Callable[[str], Tool | None]
) -> Request:
    """The call that the tool's ``undo`` names for ``action``, or a ``PhaseError`` that says why not."""
    if action.observation is None:
        raise wrong_phase(action, "undone", "completed")
    refusal = f"Action {action.id} ({action.tool}) cannot be undone"
    if tool.undo is None:
        raise PhaseError(f"{refusal}: its tool does not say how. Declare it with undo=.", action)
    try:
        call = tool.undo(action.inputs, action.observation.payload)
    except Exception as error:
        cause = f"its undo= failed with {action.redact(error_text(error))}."
        if not action.has_result:
            cause = "its result was not recorded, and its undo= needs it."
        raise PhaseError(f"{refusal}: {cause} Undo it by hand.", action) from None
    if call is None:
        raise PhaseError(f"{refusal}: its undo= names no call for it.", action)
    if not isinstance(call, tuple | list) or len(call) != 2 or not isinstance(_tool(call[0]), str | Tool):
        raise DeclarationError(
            f"The undo= of {tool.name} must return a tool and its inputs, as in ('release', {{'id': 7}})."
        )
    return Request(
        tool=(named(call[0]) or call[0]) if isinstance(call[0], str) else _tool(call[0]),
        inputs=call[1],
        proposed_by=by,
        key=f"undo/{action.id}",
        undoes=action.id,
        user_id=action.user_id,
        session_id=action.session_id,
        run_id=action.run_id,
        context=action.context,
        agents=action.agents,
        intent=reason or f"Undo {action.tool} (action {action.id})",
        secrets=(*action.secrets, *_quoting(call[1], action)),
        retry_failed=True,
    )


def _tool(named: Any) -> Any:
    """A guarded function stands for its tool."""
    return getattr(named, "tool", named)


def _quoting(inputs: Any, action: Action) -> list[str]:
    """The texts among an undo's inputs that hold one of the action's secrets, and so are secrets too."""
    if not action.secrets:
        return []
    try:
        texts = list(hidden_texts(parse(freeze(inputs, [])), REDACTED))
    except InputError:  # Such inputs are refused, and not recorded.
        return []
    return [text for text, clean in zip(texts, action.redact(texts), strict=True) if text != clean]
