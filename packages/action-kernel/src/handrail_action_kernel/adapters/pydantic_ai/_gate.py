"""The capability, and a call's outcome in the form that pydantic-ai takes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    ModelRetry,
    RetryPromptPart,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ..._actions.action import Action
from ..._gate.callbacks import Callbacks
from ..._ledger.ledger import Ledger, StoreLike
from ..._store.errors import PrunedError
from .._bridge import Bridge, HostTool, PolicyLike
from .._call import Outcome
from .._words import PRUNED, TWIN, message, question
from ._calls import describe, sent_part
from ._identity import call_id_of, has_earlier_twin, made_by_model, numbered
from ._threads import followed

_AMBIGUOUS = (
    "Not run: the history has no run ids, and several conversations wait for this same call. "
    "Run the agent with a conversation_id."
)


class HandrailGate(AbstractCapability[Any]):
    """Sends every tool call of an agent through a policy and the ledger.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    ``on_pending`` hears of each action that comes to need a person.
    """

    def __init__(
        self, policy: PolicyLike, *, store: StoreLike = None, on_pending: Callbacks[Action] = None
    ) -> None:
        super().__init__()
        self._bridge = Bridge("pydantic-ai", policy, store, on_pending)
        self.ledger: Ledger = self._bridge.kernel
        """Where to list, approve and wait for this gate's actions."""

    @staticmethod
    def from_ledger(requests: DeferredToolRequests) -> DeferredToolResults:
        """Results that resume a run with the ledger's answers. A call that still waits pauses it again."""
        asked = {
            call.tool_call_id: requests.metadata.get(call.tool_call_id, {}) for call in requests.approvals
        }
        ours = {
            name: {"approver_id": None, "handrail_action": told["handrail_action"]}
            for name, told in asked.items()
            if "handrail_action" in told
        }
        # The history has the model's own arguments, so an edit that has to wait is made again each time.
        approvals: dict[str, Any] = {
            name: ToolApproved(override_args=asked[name]["edited"]) if "edited" in asked[name] else True
            for name in ours
        }
        return DeferredToolResults(approvals=approvals, metadata=ours)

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
        token = sent_part.set(call)
        try:
            return await handler(args)
        finally:
            sent_part.reset(token)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        return numbered(ctx, response)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # A denial or a result that is given in the host reaches no toolset. It shows in the request.
        bridge = self._bridge
        unanswered = takewhile(lambda each: each.kind == "request", reversed(request_context.messages))
        for part in [part for request in unanswered for part in request.parts]:
            if not isinstance(part, ToolReturnPart | RetryPromptPart) or not part.tool_name:
                continue
            if not (found := await call_id_of(bridge, ctx, part.tool_call_id)):
                continue
            if not await bridge.identities.shown(found):
                continue
            call_id, _ = await bridge.identities.identify(found, ctx.user_id)
            if isinstance(part, ToolReturnPart) and part.outcome == "success":
                await bridge.report(call_id, result=part.content)
            elif isinstance(part, RetryPromptPart) or part.outcome in ("failed", "retried"):
                await bridge.report(call_id, error=str(part.content))
            elif part.outcome == "denied":
                await bridge.refuse(call_id, part.answered_by or bridge.unnamed, str(part.content))
        return request_context


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    bridge: Bridge

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        async def execute(arguments: dict[str, Any]) -> Any:
            return await self.wrapped.call_tool(name, arguments, ctx, followed(tool))

        if not ctx.tool_call_approved and has_earlier_twin(ctx):
            return TWIN
        call_id = await call_id_of(self.bridge, ctx, ctx.tool_call_id)
        if call_id is None:
            raise ToolFailed(_AMBIGUOUS)
        call = await self.bridge.identify(describe(call_id, name, tool_args, ctx, tool))
        host_tool = HostTool(
            execute=execute,
            refusals=(ModelRetry, ToolFailed),
            pauses=(ApprovalRequired,),
            defers=(CallDeferred,),
        )
        try:
            outcome = await self.bridge.run(call, host_tool, approved_by=_approver(ctx, self.bridge.unnamed))
        except PrunedError:
            raise ToolFailed(PRUNED) from None
        made = made_by_model(ctx, ctx.tool_call_id)
        overridden = made is not None and made.tool_name == name and made.args_as_dict() != call.sent
        return _for_model(replace(outcome, edited=ctx.tool_call_approved and overridden), call.sent)


def _for_model(outcome: Outcome, sent: Any) -> Any:
    action = outcome.action
    if outcome.error:
        raise outcome.error
    if outcome.ran:
        return _noted(outcome.value, outcome.note)
    if action.has_result and action.observation:
        return _noted(_restore(action.observation.payload), outcome.note)
    match action.phase:
        case "completed":
            return message(action)
        case "pending_approval":
            told = {"handrail_action": action.id, "description": question(action)}
            raise ApprovalRequired(told | {"edited": sent} if outcome.edited else told)
        case "rejected" | "expired":
            return ToolDenied(message(action))
        case "approved" | "executing":  # Its work was started before, and the result is still due.
            raise CallDeferred
    raise ToolFailed(message(action))


def _approver(ctx: RunContext[Any], unnamed: str) -> str | None:
    metadata = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
    return metadata.get("approver_id", unnamed) if ctx.tool_call_approved else None


def _noted(value: Any, note: str) -> Any:
    if not note:
        return value
    if isinstance(value, ToolReturn):
        return replace(value, return_value=_noted(value.return_value, note))
    if isinstance(value, str):
        return f"{note}\n{value}"
    return [note, *value] if isinstance(value, list) else [note, value]


def _restore(payload: Any) -> Any:
    if isinstance(payload, dict) and payload.get("kind") == "tool-return":
        with suppress(ValidationError):
            return TypeAdapter(ToolReturn).validate_python(payload)
    return payload
