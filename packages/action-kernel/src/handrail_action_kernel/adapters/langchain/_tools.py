"""Validating a call as its LangChain tool would, and running the tool once with those very values.

LangChain validates inside ``run`` and has no public way to do it before. Hence the private names.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from ..._base.errors import DeclarationError
from ..._tools.schemas import TypeShape
from .._arguments import by_schema, to_json, validated
from .._call import Arguments
from .._following import follow

_INJECTOR = ToolNode([])
if not (hasattr(_INJECTOR, "_inject_tool_args") and hasattr(BaseTool, "_to_args_and_kwargs")):
    raise ImportError("This LangChain validates tools' inputs in a way that the gate does not know. Use 1.x.")


@dataclass(frozen=True)
class Prepared:
    """A call's arguments as they are sent to the tool, and as its function gets them."""

    sent: dict[str, Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None


def schema_of(tool: BaseTool | None) -> Any:
    """The JSON Schema of the tool's inputs, if it has one."""
    schema = tool.tool_call_schema if tool and tool.args_schema else None
    return _model_schema(schema) if isinstance(schema, type) else schema


@lru_cache(maxsize=1024)
def _model_schema(model: type) -> Any:
    try:
        return TypeShape(model).schema if issubclass(model, BaseModel) else None
    except DeclarationError:
        return None


def validate(request: ToolCallRequest, sent: dict[str, Any]) -> Arguments:
    """What the tool's function would get from the model."""
    tool = request.tool
    if tool is None:  # Its node tells the model so.
        return Arguments(sent, Prepared(sent))
    if isinstance(tool.args_schema, dict):
        read = by_schema(tool.args_schema, sent)
        return Arguments(read, Prepared(read.prepared))
    # LangGraph adds the state, the store and the runtime, and drops what the model sent under their names.
    given = _INJECTOR._inject_tool_args({**request.tool_call, "args": dict(sent)}, request.runtime, tool)
    args, kwargs = tool._to_args_and_kwargs(dict(given["args"]), request.tool_call["id"])
    values = tool._filter_injected_args({**dict(zip(sent, args, strict=False)), **kwargs})
    injected = {name for name, value in given["args"].items() if value is not sent.get(name, ...)}
    own = {name: value for name, value in values.items() if name not in injected}
    return validated(own, sent, Prepared(sent, args, kwargs))


def _as_message(value: Any) -> dict[str, Any]:
    """A function's late value, as the ledger keeps the message that its node would have made of it."""
    data = to_json(value)
    return {"content": data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}


class OneRun:
    """Holds a tool to one run with the prepared values, and keeps the error, which its node may reword."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._started = False

    def request(self, request: ToolCallRequest, prepared: Prepared) -> ToolCallRequest:
        """The request to hand on."""
        call: Any = {**request.tool_call, "args": dict(prepared.sent)}
        if request.tool is None:
            return request.override(tool_call=call)
        return request.override(tool_call=call, tool=self._held(request.tool, prepared))

    def _held(self, tool: BaseTool, prepared: Prepared) -> BaseTool:
        def arguments(given: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
            shown = tool._filter_injected_args(prepared.sent)
            if any(given.get(name, ...) != value for name, value in shown.items()):
                raise ToolException("Middleware changed the call after the gate. List the gate last.")
            if prepared.kwargs is None:
                return tool._to_args_and_kwargs(given, tool_call_id)
            return prepared.args, dict(prepared.kwargs)

        @wraps(tool._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            with self._once():
                return follow(partial(tool._run, *args, **kwargs), _as_message)

        @wraps(tool._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            with self._once():
                return await tool._arun(*args, **kwargs)

        held = copy.copy(tool)  # The tool's own methods run, so it keeps any state that it has.
        vars(held).update(_to_args_and_kwargs=arguments, _run=run)
        if type(tool)._arun is not BaseTool._arun:  # That one only hands `_run` to a thread.
            vars(held).update(_arun=arun)
        return held

    @contextmanager
    def _once(self) -> Iterator[None]:
        if self._started:
            raise self.error or ToolException(
                "Middleware ran the call again after the gate. List the gate last."
            )
        self._started = True
        try:
            yield
        except Exception as error:
            self.error = error
            raise
