"""Reading a call, and who makes it where, from a LangChain request."""

from __future__ import annotations

import uuid
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from .._arguments import aliases_of_model
from .._call import Call, digest
from ._tools import schema_of, validate

_runs: OrderedDict[str | None, str] = OrderedDict()
"""For each of the latest replies outside a thread, its run."""
_MOST_RUNS = 10_000


def task_of(request: ToolCallRequest) -> str:
    """A name for the run of the node that makes the call."""
    settings = request.runtime.config.get("configurable", {})
    return digest(str(settings.get("thread_id")), settings.get("checkpoint_ns"))


def describe(request: ToolCallRequest, *, format_1: bool) -> Call:
    """The call. With ``format_1``, its id is the one that a store of that format has for it."""
    config = request.runtime.config
    settings = config.get("configurable", {})
    thread, user = settings.get("thread_id"), settings.get("user_id")
    messages = _messages(request.state)
    call_id = _call_id(request, messages, format_1)
    # A graph that runs inside a tool is prompted by a model.
    in_tool = any(part.startswith("tools:") for part in settings.get("checkpoint_ns", "").split("|")[:-1])
    return Call(
        id=call_id,
        tool=request.tool_call["name"],
        inputs=request.tool_call["args"],
        agents=(config.get("metadata", {}).get("lc_agent_name") or "agent",),
        user_id=None if user is None else str(user),
        run_id=_run_without_thread(messages) if thread is None else str(thread),
        session_id=None if thread is None else str(thread),
        turn=None if thread is None else _turn(str(thread), messages),
        said=[] if in_tool else [message.text for message in messages if _is_the_users(message)],
        schema=schema_of(request.tool),
        aliases=aliases_of_model(request.tool and request.tool.args_schema),
        validate=partial(validate, request),
    )


def has_earlier_twin(request: ToolCallRequest) -> bool:
    """Whether the same call stands before this one among the last reply's open calls."""
    call, answered = request.tool_call, set()
    calls: list[Any] = []
    for message in reversed(_messages(request.state)):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            calls = [each for each in message.tool_calls if each["id"] not in answered]
            break
    equal = [
        n for n, each in enumerate(calls) if (each["name"], each["args"]) == (call["name"], call["args"])
    ]
    own = [n for n in equal if calls[n]["id"] == call["id"]]
    if len(own) > 1:  # They share their id too, so only the object or its task tells which this is.
        own = [n for n in own if calls[n] is call] or [n for n in own if n == _task_number(request)]
    return bool(own) and own[0] != equal[0]


def _messages(state: Any) -> list[Any]:
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return messages if isinstance(messages, list) else []


def _run_without_thread(messages: list[Any]) -> str | None:
    """The id of the conversation's first message, also after a summary has taken its place."""
    named = [message for message in messages if getattr(message, "id", None)]
    if not named:
        return None
    replies = [message.id for message in named if isinstance(message, AIMessage)]
    is_summary = "lc_source" in named[0].additional_kwargs
    known = [_runs.get(reply) for reply in reversed(replies)] if is_summary else []
    run: str = next(filter(None, known), named[0].id)
    if replies:
        _runs[replies[-1]] = run
    if len(_runs) > _MOST_RUNS:
        _runs.popitem(last=False)
    return run


def _turn(thread: str, messages: list[Any]) -> str | None:
    prompt = next((message.id for message in reversed(messages) if _is_the_users(message)), None)
    return prompt and digest(thread, prompt)


def _is_the_users(message: Any) -> bool:
    """Middleware marks the messages that it writes, such as a summary, with ``lc_source``."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def _call_id(request: ToolCallRequest, messages: list[Any], format_1: bool) -> str:
    """A checkpoint keeps the ids of messages, so a replay or a fork of the graph meets the same ones."""
    settings, call = request.runtime.config.get("configurable", {}), request.tool_call
    thread, node = str(settings.get("thread_id")), settings.get("checkpoint_ns") or uuid.uuid4().hex
    for position in reversed(range(len(messages))):
        reply = messages[position]
        twins = [c for c in reply.tool_calls if c["id"] == call["id"]] if isinstance(reply, AIMessage) else []
        if not twins:
            continue
        if format_1:
            return f"{digest(thread, reply.id or node)}/{call['id']}"
        # A cached reply comes with its first id. The message before it is new.
        before = getattr(messages[position - 1], "id", None) if position else None
        twin = _which_twin(request, twins) if len(twins) > 1 else None
        return f"{digest(thread, reply.id or node, before, twin)}/{call['id']}"
    content = () if format_1 else (call["name"], call["args"])
    return f"{digest(thread, node, *content)}/{call['id']}"


def _which_twin(request: ToolCallRequest, twins: list[Any]) -> Any:
    """What tells apart the calls of one reply that have the same id."""
    call = request.tool_call
    if (number := _task_number(request)) is not None:
        return number, call["name"], call["args"]
    return next((n for n, twin in enumerate(twins) if twin is call), (call["name"], call["args"]))


def _task_number(request: ToolCallRequest) -> Any:
    """The place of the call's task, if each call was sent to one of its own."""
    kind, *path = request.runtime.config.get("metadata", {}).get("langgraph_path") or [None]
    return path[0] if kind == "__pregel_push" else None
