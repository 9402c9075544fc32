"""The gate as a pydantic-ai capability."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .. import Store
from ._bridge import Bridge, Call, Gate, enclosing_call, message, question, recorded, to_json

__all__ = ["HandrailGate"]

_HOST_USER = "pydantic-ai-user"

_part: ContextVar[ToolCallPart | None] = ContextVar("handrail_part", default=None)


class HandrailGate(AbstractCapability[Any]):
    """Sends every tool call of an agent through a policy and the ledger.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    """

    def __init__(self, policy: Gate, *, store: str | Store | None = None) -> None:
        super().__init__()
        self._bridge = Bridge("pydantic-ai", policy, store)

    @staticmethod
    def from_ledger(requests: DeferredToolRequests) -> DeferredToolResults:
        """Results that resume a run with the ledger's answers. A call that still waits pauses it again."""
        ours = [
            call.tool_call_id
            for call in requests.approvals
            if "handrail_action" in requests.metadata.get(call.tool_call_id, {})
        ]
        return DeferredToolResults(
            approvals=dict.fromkeys(ours, True), metadata={name: {"approver_id": None} for name in ours}
        )

    def get_ordering(self) -> CapabilityOrdering:
        # Other capabilities may change the arguments, so the gate is the last to see them.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GatedToolset(toolset, self._bridge)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: Any,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        # A toolset sees only validated arguments, so hand ours the call as it was sent.
        token = _part.set(call)
        try:
            return await handler(args)
        finally:
            _part.reset(token)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # A call that is denied in the host never reaches a toolset. Its trace is the result for the model.
        for part in request_context.messages[-1].parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                by = part.answered_by or _HOST_USER
                await self._bridge.refuse(_call_id(ctx, part.tool_call_id), by, str(part.content))
        return request_context


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    bridge: Bridge

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        # A function's arguments come validated. Those of an MCP or JSON Schema tool come as they were sent.
        definition, part = tool.tool_def, _part.get()
        validated = _is_validated(tool)
        is_ours = part is not None and (part.tool_call_id, part.tool_name) == (ctx.tool_call_id, name)
        call = Call(
            id=_call_id(ctx, ctx.tool_call_id),
            tool=name,
            inputs=_as_the_model_sees(tool_args, definition.parameters_json_schema)
            if validated
            else tool_args,
            sent=part.args_as_dict() if part and is_ours else to_json(tool_args),
            schema=None if validated else definition.parameters_json_schema,
            agents=((ctx.agent and ctx.agent.name) or "agent",),
            user_id=ctx.user_id,
            hints=(definition.metadata or {}).get("annotations") or {},
            # A tool that runs a sub-agent starts a new run when it is resumed, with new call ids.
            place=enclosing_call(),
        )

        async def execute(inputs: dict[str, Any], changed: bool) -> Any:
            arguments = tool.args_validator.validate_json(json.dumps(inputs)) if changed else tool_args
            return await self.wrapped.call_tool(name, arguments, ctx, tool)

        outcome = await self.bridge.run(
            call, execute, to_json, approved_by=_approver(ctx), pauses=(ApprovalRequired, CallDeferred)
        )
        action = outcome.action
        if outcome.ran:
            return outcome.value
        if action.phase == "completed":
            return _restore(recorded(action))
        if action.phase == "pending_approval":
            raise ApprovalRequired({"handrail_action": action.id, "description": question(action)})
        if action.phase in ("rejected", "expired"):
            return ToolDenied(message(action))
        raise ToolFailed(message(action))


def _call_id(ctx: RunContext[Any], call_id: str | None) -> str:
    """A resumed run gets a new id, so use that of the run that made the call. Some models reuse call ids."""
    runs = [
        reply.run_id or ctx.conversation_id
        for reply in ctx.messages
        if isinstance(reply, ModelResponse) and any(c.tool_call_id == call_id for c in reply.tool_calls)
    ] or [ctx.run_id]
    return f"{runs[-1]}/{runs.count(runs[-1])}/{call_id}"


def _is_validated(tool: ToolsetTool[Any]) -> bool:
    """Whether the host has checked the arguments. For a bare JSON Schema, its validator takes anything."""
    return getattr(tool.args_validator, "title", None) not in ("any", "dict[str,any]")


def _as_the_model_sees(arguments: dict[str, Any], schema: Mapping[str, Any]) -> Any:
    """A function's only parameter, if it is an object, is offered to the model as that object's fields."""
    if len(arguments) == 1:
        ((name, value),) = arguments.items()
        if name not in schema.get("properties", {name}) and not schema.get("additionalProperties"):
            return value
    return arguments


def _approver(ctx: RunContext[Any]) -> str | None:
    metadata = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
    return metadata.get("approver_id", _HOST_USER) if ctx.tool_call_approved else None


def _restore(payload: Any) -> Any:
    if isinstance(payload, dict) and payload.get("kind") == "tool-return":
        with suppress(ValidationError):
            return TypeAdapter(ToolReturn).validate_python(payload)
    return payload
