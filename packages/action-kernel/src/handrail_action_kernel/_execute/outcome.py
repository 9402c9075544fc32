"""What became of one try at an action, and getting that into the ledger whatever happens."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import anyio

from .._actions.action import Action
from .._actions.history import then
from .._actions.phases import MOVES
from .._actions.secrets import error_text
from .._base.errors import ConflictError, OutcomeUnknown, StoreError, ToolError, ToolSuspended
from .._base.json import MAX_DEPTH, dumps, parse, too_deep
from .._base.threads import in_background
from .._ledger.ledger import PREFIX, Ledger, has_effects, is_safe_to_repeat
from .._store import leases
from .._store.database import PATIENCE, pauses
from .._store.rows import Lease
from .._tools.schemas import JsonShape, Mismatch, Shape

logger = logging.getLogger("handrail_action_kernel")
MAX_OUTPUT_BYTES = 64_000_000


class Outcome(NamedTuple):
    """The event that ends a try."""

    type: str
    reason: str = ""
    data: Mapping[str, Any] = {}


def cut_off(action: Action, cause: str, *, timed_out: bool) -> Outcome:
    """The outcome of a tool that was stopped in the middle."""
    if has_effects(action):
        return Outcome("interrupted", f"{cause}, so whether its effect happened is unknown.")
    if is_safe_to_repeat(action) and not timed_out:
        return Outcome("released", f"{cause}. It has no effects, and can run again.")
    return Outcome("failed", f"{cause}.")


def of_error(action: Action, error: BaseException) -> Outcome:
    """The outcome of a tool that raised."""
    error = cause_of(error)
    if isinstance(error, ToolSuspended):
        try:
            return Outcome("suspended", str(error.reason), {"details": to_json(error.details)})
        except ValueError as problem:
            return Outcome("failed", f"The details of ToolSuspended must be JSON: {problem}.")
    if isinstance(error, OutcomeUnknown):
        return Outcome("interrupted", str(error) or "The tool cannot tell whether its effect happened.")
    if not isinstance(error, Exception):
        return cut_off(action, f"{action.tool} was stopped by {type(error).__name__}", timed_out=False)
    if _hit_a_cap(error):
        return cut_off(action, str(error).rstrip("."), timed_out=True)
    return Outcome("failed", failure_text(error))


def cause_of(error: BaseException) -> BaseException:
    """The error that counts, among those of a task group in the tool. Doubt outweighs failure."""
    while isinstance(error, BaseExceptionGroup):
        error = next((e for e in error.exceptions if _is_doubt(e)), error.exceptions[0])
    return error


def failure_text(error: BaseException) -> str:
    if isinstance(error, ToolError):
        return str(error)
    return error_text(error)


async def of_value(
    action: Action,
    value: Any,
    shape: Shape | None,
    encode: Callable[[Any], Awaitable[Any]] | None = None,
    **data: Any,
) -> Outcome:
    """The outcome of a tool that returned. Output that breaks its schema is not kept, and not quoted."""
    try:
        if shape and not isinstance(shape, JsonShape):
            value = shape.validate(value)
        if encode:
            with anyio.CancelScope(shield=True):  # The effect is done, so its result must not be lost now.
                value = await encode(value)
        payload = to_json(value)
        if isinstance(shape, JsonShape):
            shape.validate(payload)
    except Mismatch as mismatch:
        problem = f"breaks its schema ({mismatch.describe(None)})"
    except _Unfit as unfit:
        problem = str(unfit)
    except Exception as error:
        problem = f"cannot be kept ({error_text(error)})"
    else:
        return Outcome("completed", "", {"payload": payload, **data})
    return Outcome("failed", f"{action.tool} ran, but its output {problem}.", {"bad_output": True})


class _Unfit(ValueError):
    """A value cannot be stored."""


def to_json(value: Any) -> Any:
    """A copy of ``value`` made of JSON's types."""
    try:
        try:
            text = dumps(value)
        except (TypeError, ValueError):
            from pydantic_core import to_json as encode

            text = encode(value, inf_nan_mode="null").decode()
        size = len(text) if text.isascii() else len(json.dumps(text))
        if size > MAX_OUTPUT_BYTES:
            raise _Unfit(f"takes {size:,} bytes, and the limit is {MAX_OUTPUT_BYTES:,}")
        if type(value) is str:
            return value
        copy = (
            json.loads(text, parse_constant=lambda _: None) if "NaN" in text or "Inf" in text else parse(text)
        )
        if text.count("{") + text.count("[") <= MAX_DEPTH or not too_deep(copy):
            return copy
    except RecursionError:
        pass
    raise _Unfit(f"nests more than {MAX_DEPTH} levels deep")


async def record(ledger: Ledger, claimed: Action, lease: Lease, outcome: Outcome) -> tuple[Action, bool]:
    """Write the outcome, and say whether it moved the action. Only the write is ever tried again.

    If the caller cannot wait any longer, a thread goes on trying for as long as the process lives.
    """

    async def keep_trying(patience: float) -> tuple[Action, bool]:
        deadline = time.monotonic() + patience
        waits = pauses(0.05, 2.0)
        while True:
            try:
                result = await _write(ledger, claimed, lease, outcome)
            except StoreError as error:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Action {claimed.id} ran, but its outcome is not recorded yet. Do not run it again: "
                        f"the write is retried while this process lives. {error}"
                    ) from error
                await anyio.sleep(next(waits))
                continue
            except Exception:
                ledger.store._renewer.drop(lease)
                raise
            ledger.store._renewer.drop(lease)
            return result

    try:
        with anyio.CancelScope(shield=True):
            result = await keep_trying(PATIENCE)
    except BaseException as error:
        if isinstance(error, StoreError) or not isinstance(error, Exception):
            in_background(lambda: keep_trying(float("inf")))
        raise
    return result


async def _write(ledger: Ledger, action: Action, lease: Lease, outcome: Outcome) -> tuple[Action, bool]:
    data = {**outcome.data, "claim": lease.token}
    while True:
        ends = [e for e in action._entries if e.data.get("claim") == lease.token and e.type != "claimed"]
        if any(outcome.type in (entry.type, entry.data.get("outcome")) for entry in ends):
            return action, False  # An earlier try at this write went through after all.
        moves = action._claim == lease.token and action.phase in MOVES[outcome.type]
        if moves:
            after = then(action, outcome.type, ledger.now(), "kernel", outcome.reason, **data)
        elif outcome.type in ("completed", "failed"):
            after = then(
                action, "late_outcome", ledger.now(), "kernel", outcome.reason, outcome=outcome.type, **data
            )
        else:
            return action, False
        try:
            after = await ledger.save(after, also=lambda sql: leases.release(sql, lease))
        except ConflictError:
            action = await ledger.load(action.id)
            continue
        if not moves:
            logger.warning(
                "Action %s is %s, but a late outcome says: %s.", after.id, after.phase, outcome.type
            )
        return after, moves


def lease_of(action: Action) -> Lease:
    """The lease of the action's last claim, for an outcome that another process reports."""
    return Lease(PREFIX + action.id, action._claim or "", 0)


def _is_doubt(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_doubt, error.exceptions))
    return isinstance(error, OutcomeUnknown) or _hit_a_cap(error)


def _hit_a_cap(error: BaseException) -> bool:
    from .._sandbox.result import SandboxLimitError

    return isinstance(error, SandboxLimitError)
