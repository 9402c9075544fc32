"""A function that looks like the one it wraps, and goes through the gate."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._actions.action import Action
from .._actions.errors import ActionNotRunError
from .._actions.history import History
from .._actions.values import freeze
from .._base.blocking import CallerThread
from .._base.errors import DeclarationError, InputError
from .._base.json import parse
from .._base.threads import is_async
from .._ledger.finding import search
from .._ledger.histories import Histories
from .._store.query import Query
from .._tools.proposal import Job, is_for, is_same_call
from .._tools.request import Request
from .._tools.schemas import Mismatch, Shape
from .._tools.signature import Signature
from .._tools.tool import FunctionOptions, Tool
from .runtime import Runtime

if TYPE_CHECKING:
    from uuid import UUID

PerCall = str | Callable[..., "str | int | UUID | None"] | None
"""Text, or a function that makes it or an id from the call's arguments, which it gets by name."""
Submit = Callable[[Request, Runtime], Coroutine[Any, Any, tuple[Action, Job]]]
_SCALARS = (str, int, float, bool, type(None))


class GuardOptions(FunctionOptions, total=False):
    """A tool's options, and who makes each call."""

    proposed_by: str
    key: PerCall
    user_id: PerCall
    session_id: PerCall


def guarded(function: Callable[..., Any], options: GuardOptions, submit: Submit) -> tuple[Tool, Any]:
    """``function`` as a tool, and itself without its context parameter, as a caller of ``submit``."""
    declaration: dict[str, Any] = dict(options)
    proposed_by = declaration.pop("proposed_by", "guard")
    per_call = {name: declaration.pop(name, None) for name in ("key", "user_id", "session_id")}
    if "sandbox" in declaration or "effects" in declaration:
        tool = Tool(function=function, **declaration)
    else:
        tool = Tool.from_function(function, **declaration)
    read = Signature(function)
    returns = read.output_shape()
    vars(tool)["_output"] = None  # The caller gets what the function returns, as it would without the gate.
    whole, parameters = inspect.signature(function), read.inputs
    signature = whole.replace(parameters=parameters)
    if tool._method:
        parameters = [next(iter(whole.parameters.values())), *parameters]

    def request_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        own = tool
        if tool._method:
            own, args = tool.__get__(args[0]), args[1:]
        bound = signature.bind(*args, **kwargs)
        inputs = _by_name(bound)
        bound.apply_defaults()
        made = {name: _text(name, source, _by_name(bound)) for name, source in per_call.items()}
        labels = None if made["key"] is not None else {"guard": tool.name}
        return Request(
            tool=own, inputs=inputs, proposed_by=proposed_by, labels=labels, retry_failed=True, **made
        )

    def runtime_for(request: Request, thread: CallerThread | None = None) -> Runtime:
        objects = {name: value for name, value in request.inputs.items() if type(value) not in _SCALARS}
        restore = functools.partial(_restored, objects) if objects and tool.inputs is None else None
        return Runtime(thread=thread, restore=restore)

    async def call(*args: Any, **kwargs: Any) -> Any:
        request = request_for(args, kwargs)
        return _value(returns, *await submit(request, runtime_for(request)))

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        request, thread = request_for(args, kwargs), CallerThread()
        return _value(returns, *thread.wait_for(submit(request, runtime_for(request, thread))))

    wrapper = functools.wraps(function)(call if is_async(function) else call_sync)
    vars(wrapper).update(__signature__=whole.replace(parameters=parameters), tool=tool)
    return tool, wrapper


async def find_waiting(histories: Histories, call: History, tool: Tool) -> History | None:
    """The action of an earlier, equal call that had to wait for a person. It stands in for a key."""
    made = call.proposal
    query = Query(
        phases=("proposed", "pending_approval", "approved", "unknown"),
        tool=tool.name,
        user_id=made.user_id,
        agent=made.by,
        session_id=made.session_id,
        order="oldest",
    )
    async for waiting in search(histories, query):
        first = waiting
        while first.proposal.replaces:
            first = await histories.load(first.proposal.replaces)
        if "guard" in first.proposal.labels and is_for(waiting, tool) and is_same_call(first, call):
            return waiting
    return None


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    values = dict(bound.arguments)
    for parameter in bound.signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            values.update(values.pop(parameter.name, {}))
    return values


def _text(option: str, source: PerCall, arguments: dict[str, Any]) -> Any:
    if not callable(source):
        return source
    try:
        made = source(**arguments)
    except TypeError as error:
        raise DeclarationError(
            f"The function given as {option}= cannot take the arguments {', '.join(arguments)} ({error}). "
            "It gets them all by name, so end its parameters with **_."
        ) from error
    from uuid import UUID  # Slow to import, for a hook.

    return str(made) if type(made) in (int, UUID) else made


def _restored(objects: dict[str, Any], inputs: Any) -> Any:
    """``inputs`` with the caller's own value wherever a loose annotation left only that value's JSON."""
    fields = type(inputs).model_fields
    places = {field.alias: name for name, field in fields.items()}
    own = {}
    for name, given in objects.items():
        place = places.get(name, name)
        judged = getattr(inputs, place) if name in places else (inputs.model_extra or {}).get(name)
        is_loose = name not in places or fields[place].annotation not in (str, str | None)
        if is_loose and _is_json(judged) and not _is_json(given) and judged == parse(freeze(given, [])):
            own[place] = given
    return inputs.model_copy(update=own)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in _SCALARS


def _value(returns: Shape | None, action: Action, job: Job) -> Any:
    """What the guarded call returns, or else the error that it raises."""
    if action.observation:
        payload = action.observation.payload
        if isinstance(job.value, Iterator):  # Recording it has used it up.
            return iter(payload or ())
        if job.value is not None:
            return job.value
        if returns and action.has_result:
            with suppress(Mismatch):
                return returns.validate(payload)
        return payload
    if action.phase == "failed" and job.error:
        raise job.error
    if action.phase == "rejected" and action.decision is None:
        raise InputError(action.reason)
    raise ActionNotRunError(_why_not(action), action) from job.error


def _why_not(action: Action) -> str:
    told = f"{action.tool} is {action.phase} (action {action.id}). {action.reason}".rstrip()
    if action.phase == "pending_approval":
        return f"{told}\nApprove it with `handrail-gate approve {action.id}`, then make the same call again."
    if action.phase == "unknown":
        return f"{told}\nFind out what happened, and record it with `handrail-gate settle {action.id}`."
    if action.partial:
        return (
            f"{told}\nPart of it may have happened, so it was not run again. If it should be, use a new key."
        )
    return told
