"""Naming a call by the run that made it, also in a history that has lost its run ids."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_ai import (
    ModelResponse,
    RunContext,
    ToolCallPart,
    UserPromptPart,
)

from .._bridge import Bridge
from .._call import digest

_STEP = "handrail_step"


def numbered(ctx: RunContext[Any], reply: ModelResponse) -> ModelResponse:
    """The reply with its place in the run, which a history that is trimmed or summarised no longer shows."""
    if not reply.tool_calls:
        return reply
    return replace(reply, metadata={**(reply.metadata or {}), _STEP: f"step-{ctx.run_step}"})


def _replies(ctx: RunContext[Any], call_id: str | None) -> list[int]:
    """Where in the history the model has used this call id. Some models use the same ones in each reply."""
    return [
        position
        for position, reply in enumerate(ctx.messages)
        if isinstance(reply, ModelResponse) and any(c.tool_call_id == call_id for c in reply.tool_calls)
    ]


def made_by_model(ctx: RunContext[Any], call_id: str | None) -> ToolCallPart | None:
    """The call as the history has it."""
    parts = (part for position in reversed(_replies(ctx, call_id)) for part in ctx.messages[position].parts)
    return next((p for p in parts if isinstance(p, ToolCallPart) and p.tool_call_id == call_id), None)


def has_earlier_twin(ctx: RunContext[Any]) -> bool:
    """Whether the reply that makes the call has the same one before it."""
    replies = _replies(ctx, ctx.tool_call_id)
    earlier = []
    for part in ctx.messages[replies[-1]].parts if replies else ():
        if isinstance(part, ToolCallPart):
            if part.tool_call_id == ctx.tool_call_id:
                return part.tool_name == ctx.tool_name and (part.tool_name, part.args_as_dict()) in earlier
            earlier.append((part.tool_name, part.args_as_dict()))
    return False


def _run_of(ctx: RunContext[Any], position: int) -> str | None:
    """The run that got a reply. A cached reply names the run that first got it, so its request counts too."""
    reply, request = ctx.messages[position].run_id, ctx.messages[position - 1].run_id if position else None
    return f"{request}+{reply}" if reply and request not in (None, reply) else reply


def turn_of(ctx: RunContext[Any]) -> str | None:
    """The run that got the last prompt. A request that starts with a result may hold a tool's content."""
    for request in reversed(ctx.messages):
        parts = takewhile(lambda part: part.part_kind != "tool-return", request.parts)
        if any(isinstance(part, UserPromptPart) for part in parts):
            return request.run_id and digest(ctx.conversation_id, request.run_id)
    return None


def alias_of(ctx: RunContext[Any], call_id: str | None) -> str | None:
    """What is left of a call's identity after a round trip through a browser."""
    call = made_by_model(ctx, call_id)
    if call is None:
        return None
    return digest(call_id, len(_replies(ctx, call_id)), call.tool_name, call.args_as_dict())


async def call_id_of(bridge: Bridge, ctx: RunContext[Any], call_id: str | None) -> str | None:
    """A resumed run gets a new id, so that of the run that made the call is used. None if that is unclear."""
    replies = _replies(ctx, call_id)
    runs = [_run_of(ctx, position) for position in replies] or [ctx.run_id]
    if runs[-1]:
        step = (ctx.messages[replies[-1]].metadata or {}).get(_STEP) if replies else None
        return f"{runs[-1]}/{step or runs.count(runs[-1])}/{call_id}"
    told = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
    here, unnamed = [], []
    for shown in await bridge.identities.by_alias(alias_of(ctx, call_id) or ""):
        action = await bridge.kernel.find(shown.action)
        if action is None or (ctx.user_id is not None and action.user_id not in (None, ctx.user_id)):
            continue
        if action.id == told.get("handrail_action"):
            return shown.call
        if action.session_id == ctx.conversation_id:
            here.append(shown.call)
        elif _is_made_up(action.session_id) and _is_made_up(ctx.conversation_id):
            unnamed.append(shown.call)
    if here:
        return here[0]
    if len(unnamed) > 1:
        return None
    return unnamed[0] if unnamed else f"{ctx.conversation_id}/{len(runs)}/{call_id}"


def _is_made_up(conversation_id: str | None) -> bool:
    """Whether it looks like the id that pydantic-ai gives a conversation that has none."""
    try:
        return uuid.UUID(conversation_id or "").version == 7
    except ValueError:
        return False
