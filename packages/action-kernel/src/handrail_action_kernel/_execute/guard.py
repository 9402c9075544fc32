"""A function that looks like the one it wraps, and goes through the gate."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from .._actions.action import Action
from .._base.errors import ActionNotRunError, InputError
from .._base.json import canonical
from .._base.threads import is_async, run_blocking
from .._ledger.ledger import Ledger
from .._tools.proposal import Job, as_given
from .._tools.signature import Signature


def guarded(
    function: Callable[..., Any], call: Callable[[dict[str, Any]], Awaitable[tuple[Action, Job]]]
) -> Any:
    """``function`` without its context parameter, as a caller of ``call``."""
    signature = inspect.signature(function).replace(parameters=Signature(function).inputs)
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), None)

    async def run(*args: Any, **kwargs: Any) -> Any:
        inputs = dict(signature.bind(*args, **kwargs).arguments)
        inputs.update(inputs.pop(rest, {}) if rest else {})
        action, job = await call(inputs)
        if action.observation:
            if isinstance(job.value, Iterator):  # Recording it has used it up.
                return iter(action.observation.payload)
            return action.observation.payload if job.value is None else job.value
        if action.phase == "failed" and job.error:
            raise job.error
        if action.phase == "rejected" and action.decision is None:
            raise InputError(action.reason)
        raise ActionNotRunError(_why_not(action), action)

    def run_sync(*args: Any, **kwargs: Any) -> Any:
        return run_blocking(lambda: run(*args, **kwargs))

    wrapper = functools.wraps(function)(run if is_async(function) else run_sync)
    vars(wrapper)["__signature__"] = signature
    return wrapper


async def find_waiting(ledger: Ledger, call: Action) -> Action | None:
    """The action of an earlier, equal call that had to wait for a person. A guarded call has no key."""
    wanted = canonical(as_given(call))
    phases = ("proposed", "pending_approval", "approved", "unknown")
    for action in reversed(
        await ledger.search(phases, tool=call.tool, user_id=call.user_id, labels=call.labels)
    ):
        first = action
        while first.replaces:
            first = await ledger.load(first.replaces)
        if action.proposed_by == call.proposed_by and canonical(as_given(first)) == wanted:
            return action
    return None


def _why_not(action: Action) -> str:
    told = f"{action.tool} is {action.phase} (action {action.id}). {action.reason}".rstrip()
    if action.phase == "pending_approval":
        return f"{told}\nApprove it with `handrail-gate approve {action.id}`, then make the same call again."
    return told
