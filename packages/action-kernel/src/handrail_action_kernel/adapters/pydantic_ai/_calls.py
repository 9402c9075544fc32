"""Reading a call, and what its tool will get, from a pydantic-ai run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_ai import (
    ModelRequest,
    RunContext,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import ToolsetTool

from ..._actions.masking import marks_secrets, mask
from ..._actions.values import freeze
from ..._base.redaction import hidden_texts
from .._arguments import by_parameters, to_json
from .._bridge import enclosing_call
from .._call import Arguments, Call
from ._identity import alias_of, turn_of

sent_part: ContextVar[ToolCallPart | None] = ContextVar("handrail_part", default=None)
"""The call that is being carried out, before validation."""


def describe(
    call_id: str, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Call:
    """The call, with the arguments that the host has validated."""
    definition, part, outer = tool.tool_def, sent_part.get(), enclosing_call()
    schema, metadata = definition.parameters_json_schema, definition.metadata or {}
    is_ours = part is not None and (part.tool_call_id, part.tool_name) == (ctx.tool_call_id, name)
    sent = part.args_as_dict() if part and is_ours else to_json(tool_args)
    # A function's arguments come validated. Those of an MCP or JSON Schema tool come as they were sent.
    is_validated = getattr(tool.args_validator, "title", None) not in ("any", "dict[str,any]")
    is_remote = not is_validated and "annotations" in metadata
    inputs = by_parameters(tool_args, sent, schema) if is_validated else Arguments(tool_args, tool_args)
    secrets = hidden_texts(sent, mask(sent, schema)) if marks_secrets(schema) else ()
    return Call(
        id=call_id,
        alias=alias_of(ctx, ctx.tool_call_id),
        tool=name,
        inputs=inputs,
        sent=sent,
        schema=None if is_validated else schema,
        validated_by=schema if is_validated else None,
        validate=None if is_remote else partial(_validate, tool, inputs),
        secrets=tuple(secrets),
        agents=((ctx.agent and ctx.agent.name) or "agent",),
        user_id=ctx.user_id,
        run_id=call_id.split("/")[0],
        session_id=ctx.conversation_id,
        turn=turn_of(ctx),
        said=list(_said(ctx)),
        hints=metadata.get("annotations") or {},
        place=outer.id if outer else None,  # Store format 1 parked a sub-agent's ask there.
    )


def _validate(tool: ToolsetTool[Any], current: Arguments, given: dict[str, Any]) -> Arguments:
    """The host has validated this call's own arguments, and some validators must not run twice."""
    if given == json.loads(freeze(current, [])):
        return current
    # An approver edits what the gate showed, which has each parameter under its name and not its alias.
    arguments = tool.args_validator.validate_json(json.dumps(given), by_name=True)
    return by_parameters(arguments, given, tool.tool_def.parameters_json_schema)


def _said(ctx: RunContext[Any]) -> Iterator[str]:
    for request in ctx.messages:
        for part in request.parts if isinstance(request, ModelRequest) else ():
            if isinstance(part, ToolReturnPart):  # What follows a result may be that tool's own content.
                break
            if isinstance(part, UserPromptPart):
                content = [part.content] if isinstance(part.content, str) else part.content
                yield from (text for text in content if isinstance(text, str))
