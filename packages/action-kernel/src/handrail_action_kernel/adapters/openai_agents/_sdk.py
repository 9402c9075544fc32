"""What the gate needs of the SDK that has no public form. ``check`` fails if any of it has moved."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    RunState,
    UserError,
    function_tool,
    handoff,
)
from agents.tool_context import ToolContext

from ..._base.threads import is_async
from .._arguments import validated
from .._call import Arguments
from .._following import follow

_MARK = "handrail:"


@cache
def check() -> None:
    """Raise ``UserError`` unless this release of the SDK works as the gate expects."""

    def sample(text: str, count: int = 1) -> None: ...

    try:
        from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result  # noqa: F401
        from agents.tool import maybe_invoke_function_tool_failure_error_function  # noqa: F401
        from agents.util._approvals import evaluate_function_tool_approval  # noqa: F401

        tool, agent, ctx = function_tool(sample), Agent("sample"), RunContextWrapper(None)
        in_tool = ToolContext(None, tool_name="sample", tool_call_id="1", tool_arguments="{}")
        mark(ctx, ["a", "b"])
        works = (
            validate(raising(tool), {"text": "a"}) == {"text": "a", "count": 1}
            and in_tool._function_tool_arguments is None
            and mcp_server(tool) is None
            and [agent_behind(agent.as_tool("a", "b")), agent_behind(handoff(agent))] == [agent, agent]
            and marked(context_of(RunState(ctx, "", agent))) == ["a", "b"]
            and not (has_answers(ctx) or call_ids(ctx))
            and inspect.iscoroutinefunction(Agent.get_all_tools)
        )
    except (AttributeError, ImportError, TypeError):
        works = False
    if not works:
        raise UserError(
            f"HandrailGate cannot gate openai-agents {version('openai-agents')}, which has changed inside. "
            "Install the version that handrail-action-kernel[openai-agents] asks for."
        )


def mark(ctx: RunContextWrapper[Any], names: list[str]) -> None:
    """Keep ``names`` with the run, which has no id, as an empty entry among its saved approvals."""
    from agents.run_context import _ApprovalRecord

    ctx._approvals[_MARK + json.dumps(names)] = _ApprovalRecord()


def marked(ctx: RunContextWrapper[Any]) -> list[str] | None:
    """The names that ``mark`` kept."""
    marks = (str(key).removeprefix(_MARK) for key in ctx._approvals if str(key).startswith(_MARK))
    return next(map(json.loads, marks), None)


def call_ids(ctx: RunContextWrapper[Any]) -> list[str]:
    """The ids of the run's calls."""
    return list(ctx._tool_invocations)


def context_of(state: RunState[Any, Any]) -> RunContextWrapper[Any]:
    assert state._context
    return state._context


def has_answers(ctx: RunContextWrapper[Any]) -> bool:
    """Whether any call of the run was approved or rejected in the host."""
    return any(entry.approved or entry.rejected for entry in ctx._approvals.values())


def agent_behind(item: Any) -> Any:
    """The agent that a tool or a handoff leads to, if that can be told."""
    if isinstance(item, Handoff):
        return item._agent_ref() if item._agent_ref else None
    return item._agent_instance if isinstance(item, FunctionTool) else item


def mcp_server(tool: FunctionTool) -> Any:
    """The MCP server that has the tool, if any."""
    return tool._mcp_server_ref() if tool._mcp_server_ref else None


def raising(tool: FunctionTool) -> FunctionTool:
    """A copy that raises where the tool would turn an error into text."""
    from agents.tool import set_function_tool_failure_error_function

    return set_function_tool_failure_error_function(copy.copy(tool), None)


async def error_text(tool: FunctionTool, ctx: ToolContext[Any], error: Exception) -> str | None:
    """What the tool tells the model of an error, or ``None`` if it lets the error end the run."""
    from agents.tool import maybe_invoke_function_tool_failure_error_function as handle

    return await handle(function_tool=tool, context=ctx, error=error)


async def asks_by_itself(tool: FunctionTool, ctx: RunContextWrapper[Any], inputs: Any, call_id: str) -> bool:
    """Whether the tool's own ``needs_approval`` pauses the call."""
    from agents.util._approvals import evaluate_function_tool_approval

    return (await evaluate_function_tool_approval(tool, ctx, json.dumps(inputs), call_id)).outcome != "invoke"


def sub_agent_waits(ctx: ToolContext[Any]) -> bool:
    """Whether the agent that this call ran as a tool has paused."""
    from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result

    scope = get_agent_tool_state_scope(ctx)
    nested = peek_agent_tool_run_result(ctx.tool_call, scope_id=scope) if ctx.tool_call else None
    return nested is not None and bool(nested.interruptions)


def is_validated(tool: FunctionTool) -> bool:
    """Whether the SDK validates the tool's arguments, as it does for ``function_tool``."""
    return _preparer(tool) is not None


def validate(tool: FunctionTool, sent: dict[str, Any]) -> Arguments:
    """What the function of a ``function_tool`` would get."""
    prepared = _preparer(tool)(json.dumps(sent), tool.name)
    bound = _signature(tool)[0].bind(*prepared.args, **prepared.kwargs)
    return validated(bound.arguments, sent, prepared)


def schema_of(tool: FunctionTool) -> Any:
    """The schema that the SDK holds a call to."""
    return _as_enforced(tool.params_json_schema) if tool.strict_json_schema else tool.params_json_schema


def aliases(tool: FunctionTool) -> dict[str, str]:
    """The parameters of a ``function_tool`` that the model knows by another name."""
    names = zip(_signature(tool)[0].parameters, tool.params_json_schema.get("properties", ()), strict=False)
    return {name: alias for name, alias in names if name != alias}


async def invoke(tool: FunctionTool, ctx: ToolContext[Any], prepared: Any, sent: str) -> Any:
    """Run the tool with what ``validate`` prepared, or with JSON if it validates by itself."""
    if isinstance(prepared, dict):
        is_as_sent = json.dumps(prepared) == json.dumps(json.loads(sent or "{}"))
        return await tool.on_invoke_tool(ctx, sent if is_as_sent else json.dumps(prepared))
    if not is_async(tool.__wrapped__) and not tool.output_json_schema:
        # As the SDK runs a plain function, but in sight of the kernel if the run is cancelled.
        args = [ctx, *prepared.args] if _signature(tool)[1] else prepared.args
        return await asyncio.to_thread(follow, partial(tool.__wrapped__, *args, **prepared.kwargs))
    ctx._function_tool_arguments = prepared
    return await tool.on_invoke_tool(ctx, prepared.arguments)


def _signature(tool: FunctionTool) -> tuple[inspect.Signature, bool]:
    """The parameters that the model fills, and whether the context comes before them."""
    parameters = list(inspect.signature(tool.__wrapped__).parameters.values())
    takes_context = len(parameters) > len(tool.params_json_schema.get("properties", ()))
    return inspect.Signature(parameters[takes_context:]), takes_context


def _preparer(tool: FunctionTool) -> Any:
    # The SDK's own preview skips a tool that has validators, but names the function that runs them.
    preview = getattr(tool.on_invoke_tool, "prepare_arguments", lambda *_: None)("", tool.name)
    return preview and preview.owner


def _as_enforced(schema: Any) -> Any:
    """A strict schema calls every parameter required, but the SDK lets those with a default be left out."""
    if isinstance(schema, dict):
        kept = {k: v for k, v in schema.items() if k != "required" or not isinstance(v, list)}
        return {key: _as_enforced(value) for key, value in kept.items()}
    return [_as_enforced(item) for item in schema] if isinstance(schema, list) else schema
