"""A host's tool as a kernel's own, for use without its host.

As behind the host, the gate judges the validated values, an error is not turned into a result, and a plain
function is followed to its end.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from .._tools.context import ToolContext
from .._tools.tool import Tool
from ._arguments import HostShape, aliases_of_model, by_parameters, validated
from ._call import Arguments, Call, Validate
from ._following import follow, following


def from_langchain(tool: Any) -> Tool:
    """A ``BaseTool``. It needs only ``langchain-core``."""

    def validate(sent: dict[str, Any]) -> Arguments:
        args, kwargs = tool._to_args_and_kwargs(dict(sent), None)
        return validated({**dict(zip(sent, args, strict=False)), **kwargs}, sent, (sent, args, kwargs))

    async def run(prepared: Any, ctx: ToolContext) -> Any:
        held = copy.copy(tool)
        vars(held).update(handle_tool_error=False, handle_validation_error=False, _run=_followed(tool._run))
        if not is_validated:
            return await held.ainvoke(prepared)
        sent, args, kwargs = prepared
        vars(held).update(_to_args_and_kwargs=lambda *_: (args, dict(kwargs)))
        return await held.ainvoke(sent)

    schema = tool.tool_call_schema
    is_validated = not isinstance(schema, dict)
    if not is_validated:
        return _declare(tool, schema, run)
    return _declare(tool, schema.model_json_schema(), run, validate, aliases_of_model(tool.args_schema))


def from_openai_agents(tool: Any) -> Tool:
    """A ``FunctionTool``."""
    from agents.tool_context import ToolContext as TheirContext

    from .openai_agents import _sdk

    async def run(prepared: Any, ctx: ToolContext) -> Any:
        sent = json.dumps(prepared) if isinstance(prepared, dict) else prepared.arguments
        context = TheirContext(ctx.deps, tool_name=tool.name, tool_call_id=ctx.action_id, tool_arguments=sent)
        return await _sdk.invoke(_sdk.raising(tool), context, prepared, sent)

    _sdk.check()
    if not _sdk.is_validated(tool):
        return _declare(tool, tool.params_json_schema, run)
    validate = partial(_sdk.validate, tool)
    return _declare(tool, tool.params_json_schema, run, validate, _sdk.aliases(tool), _sdk.schema_of(tool))


def from_pydantic_ai(tool: Any) -> Tool:
    """A ``Tool`` that takes no context."""
    schema = tool.function_schema
    if not schema.is_async:
        schema = replace(schema, function=_followed(schema.function))

    def validate(sent: dict[str, Any]) -> Arguments:
        arguments = schema.validator.validate_json(json.dumps(sent), by_name=True)
        return by_parameters(arguments, sent, schema.json_schema)

    async def run(prepared: Any, ctx: ToolContext) -> Any:
        return await schema.call(prepared, None)

    is_validated = schema.validator.title not in ("any", "dict[str,any]")
    return _declare(tool, schema.json_schema, run, validate if is_validated else None)


def _followed(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return follow(partial(function, *args, **kwargs))

    return run


def _declare(
    tool: Any,
    schema: Any,
    run: Callable[[Any, ToolContext], Awaitable[Any]],
    validate: Validate | None = None,
    aliases: Mapping[str, str] | None = None,
    enforced: Any = None,
) -> Tool:
    async def execute(inputs: Arguments, ctx: ToolContext) -> Any:
        with following(ctx):
            return await run(inputs.prepared, ctx)

    call = Call(
        id="",
        tool=tool.name,
        inputs=None,
        agents=(),
        schema=enforced,
        validate=validate,
        aliases=aliases or {},
    )
    inputs = HostShape(json.dumps(schema, default=str), call)
    return Tool(
        name=tool.name, description=tool.description or "", inputs=inputs, execute=execute, undeclared=True
    )
