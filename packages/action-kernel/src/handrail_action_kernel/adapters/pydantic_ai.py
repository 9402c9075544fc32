"""The gate as a pydantic-ai capability."""

from __future__ import annotations

from collections.abc import Mapping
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
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .. import Store
from ._bridge import Bridge, Call, Gate, message, question, recorded, to_json

__all__ = ["HandrailGate"]

_HOST_USER = "pydantic-ai-user"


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
        definition = tool.tool_def
        call = Call(
            id=_call_id(ctx, ctx.tool_call_id),
            tool=name,
            inputs=to_json(tool_args),
            agents=((ctx.agent and ctx.agent.name) or "agent",),
            user_id=ctx.user_id,
            hints=(definition.metadata or {}).get("annotations") or {},
        )

        async def execute(inputs: dict[str, Any]) -> Any:
            edited = inputs != call.inputs
            arguments = tool.args_validator.validate_python(inputs) if edited else tool_args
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
    """A resumed run gets a new id, so use the id of the run that made the call. Some models reuse call ids."""
    runs = [
        reply.run_id or ctx.conversation_id
        for reply in ctx.messages
        if isinstance(reply, ModelResponse) and any(c.tool_call_id == call_id for c in reply.tool_calls)
    ] or [ctx.run_id]
    return f"{runs[-1]}/{runs.count(runs[-1])}/{call_id}"


def _approver(ctx: RunContext[Any]) -> str | None:
    metadata = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
    return metadata.get("approver_id", _HOST_USER) if ctx.tool_call_approved else None


def _restore(payload: Any) -> Any:
    if isinstance(payload, dict) and payload.get("kind") == "tool-return":
        try:
            return TypeAdapter(ToolReturn).validate_python(payload)
        except ValidationError:
            pass
    return payload
