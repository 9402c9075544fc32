"""One of an agent's function tools, with the gate before it."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)
from agents.tool_context import ToolContext

from ..._actions.words import CUT_OFF
from ..._base.errors import ToolSuspended
from ..._store.errors import PrunedError
from ..._tools.failures import PartlyFailed
from .._arguments import by_schema, to_json
from .._bridge import Bridge, HostTool
from .._call import Call, Outcome, Validate, digest
from .._words import PRUNED, TWIN, message
from . import _sdk, _servers

Place = Callable[[RunContextWrapper[Any], str], Call]
"""From a run and a call's id to a call that says who makes it where, and has no tool yet."""


@dataclass(frozen=True)
class GatedTool:
    bridge: Bridge
    tool: FunctionTool
    place: Place
    _first: dict[str, str] = field(default_factory=dict)
    """The id of the first call with each set of arguments. The SDK asks for its tools anew for each reply."""

    def for_sdk(self) -> FunctionTool:
        """A copy of the tool whose hooks lead through the gate."""
        if server := _sdk.mcp_server(self.tool):
            _servers.watch(server)
        gated = copy.copy(self.tool)
        gated.on_invoke_tool = self._invoke
        gated.needs_approval = self._needs_approval
        gated.timeout_error_function = self._timed_out
        guardrail = ToolInputGuardrail[Any](self._guardrail, "handrail")
        gated.tool_input_guardrails = [*(self.tool.tool_input_guardrails or ()), guardrail]
        return gated

    async def describe(self, ctx: RunContextWrapper[Any], inputs: Any, call_id: str) -> Call:
        """The call of this tool with these inputs."""
        tool = self.tool
        hints, schema = tool.mcp_annotations, tool.params_json_schema
        validate: Validate | None = None
        aliases = {}
        if _sdk.is_validated(tool):
            validate, aliases = partial(_sdk.validate, tool), _sdk.aliases(tool)
        elif not _sdk.mcp_server(tool):
            validate = partial(by_schema, schema)
        call = replace(
            self.place(ctx, call_id),
            tool=tool.qualified_name,
            inputs=inputs,
            schema=_sdk.schema_of(tool),
            validate=validate,
            aliases=aliases,
            hints=hints.model_dump(by_alias=True, exclude_none=True) if hints else {},
        )
        return await self.bridge.identify(call)

    def _has_earlier_twin(self, ctx: RunContextWrapper[Any], inputs: Any, call_id: str) -> bool:
        first = self._first.setdefault(digest(inputs), call_id)
        return first != call_id and not ctx.is_tool_approved(self.tool.qualified_name, call_id)

    async def _needs_approval(
        self, ctx: RunContextWrapper[Any], inputs: dict[str, Any], call_id: str
    ) -> bool:
        if self._has_earlier_twin(ctx, inputs, call_id):
            return False
        try:
            action = await self.bridge.decide(await self.describe(ctx, inputs, call_id))
        except PrunedError:
            return False
        if action.phase != "approved":
            return action.phase == "pending_approval"
        return await _sdk.asks_by_itself(self.tool, ctx, inputs, call_id)

    async def _guardrail(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        # It can run twice for one call, so it runs nothing. A guardrail's text needs no output schema.
        ctx = data.context
        if self._has_earlier_twin(ctx, parse(ctx.tool_arguments), ctx.tool_call_id):
            return ToolGuardrailFunctionOutput.reject_content(TWIN)
        call = await self.describe(ctx, parse(ctx.tool_arguments), ctx.tool_call_id)
        action = await self.bridge.shown(call.id)
        if action is None and ctx.is_tool_approved(self.tool.qualified_name, ctx.tool_call_id) is None:
            with suppress(PrunedError):
                action = await self.bridge.decide(call)
        if action and action.phase in ("rejected", "expired", "failed", "unknown"):
            return ToolGuardrailFunctionOutput.reject_content(message(action))
        return ToolGuardrailFunctionOutput.allow()

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        # From here the SDK cannot pause, so an ask is parked for the model to make the call again.
        call = replace(
            await self.describe(ctx, parse(arguments), ctx.tool_call_id), parks=True, can_ask=False
        )
        approved = ctx.is_tool_approved(self.tool.qualified_name, ctx.tool_call_id)

        def record(returned: tuple[Any, bool]) -> Any:
            value, is_error = returned
            if _sdk.sub_agent_waits(ctx):
                raise ToolSuspended("A sub-agent waits for approval.")
            if is_error and _sdk.mcp_server(self.tool):
                raise PartlyFailed(str(value.get("text") if isinstance(value, dict) else value))
            return to_json(value)

        async def execute(prepared: Any) -> tuple[Any, bool]:
            return await _servers.outcome_of(_sdk.invoke(_sdk.raising(self.tool), ctx, prepared, arguments))

        tool = HostTool(execute=execute, record=record)
        try:
            outcome = await self.bridge.run(call, tool, approved_by=self.bridge.unnamed if approved else None)
        except PrunedError:
            return PRUNED
        return await self._for_model(outcome, ctx)

    async def _for_model(self, outcome: Outcome, ctx: ToolContext[Any]) -> Any:
        action = outcome.action
        if outcome.error:
            value = await _sdk.error_text(self.tool, ctx, outcome.error)
            if value is None:
                raise outcome.error
        elif outcome.ran:
            value = outcome.value[0]
        elif action.has_result and action.observation:
            value = action.observation.payload
        else:
            return message(action)
        if not outcome.note or self.tool.output_json_schema:
            return value
        return _noted(value, outcome.note)

    async def _timed_out(self, ctx: RunContextWrapper[Any], error: Exception) -> str:
        own = self.tool.timeout_error_function
        text = own(ctx, error) if own else str(error)
        return f"{await text if inspect.isawaitable(text) else text}\n{CUT_OFF}"


def parse(arguments: str | None) -> Any:
    """A call's arguments, or their text if it is not JSON, for the kernel to tell the model what is wrong."""
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def _noted(value: Any, note: str) -> Any:
    """The SDK sends text, images and files as parts, and anything else as its ``str``."""
    parts = value if isinstance(value, list) else [value]
    kinds = [part.get("type") if isinstance(part, dict) else getattr(part, "type", None) for part in parts]
    if kinds and all(kind in ("text", "image", "file") for kind in kinds):
        return [{"type": "text", "text": note}, *parts]
    return f"{note}\n{value}"
