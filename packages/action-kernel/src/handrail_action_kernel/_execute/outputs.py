"""A tool's return value as the event that records it. A tool that returned has run, whatever it returned."""

from __future__ import annotations

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import anyio

from .._actions import events as on
from .._actions.history import History
from .._actions.secrets import error_text
from .._actions.values import plain_value
from .._base.errors import StoreError
from .._base.json import MAX_DEPTH, dumps, parse, too_deep
from .._store.database import PATIENCE, pauses
from .._tools.schemas import JsonShape, Mismatch, Shape

MAX_OUTPUT_BYTES = 64_000_000
Encode = Callable[[Any], Awaitable[Any]]


class Unfit(ValueError):
    """A value cannot be stored."""


class BadOutput(Exception):
    """A value breaks its schema. The ``outcome`` neither keeps nor quotes it, and fails no effect."""

    def __init__(self, outcome: on.Outcome) -> None:
        self.outcome = outcome


async def of_value(
    history: History, done: on.Completed, value: Any, shape: Shape | None = None, encode: Encode | None = None
) -> on.Outcome:
    """``done`` with ``value`` as its payload, or ``BadOutput`` if that breaks its schema."""
    name = history.declaration.name
    try:
        if shape and not isinstance(shape, JsonShape):
            value = _validated(shape, value)
        if encode and type(value) is not str:
            value = await _patiently(encode, value)
        payload = to_json(value)
        if isinstance(shape, JsonShape):
            shape.validate(payload)
    except Mismatch as mismatch:
        reason = f"{name} ran, but its output breaks its schema ({mismatch.describe(None)})."
        if history.has_effects:
            raise BadOutput(replace(done, reason=reason)) from None
        raise BadOutput(on.Failed(at=done.at, claim=done.claim, reason=reason, bad_output=True)) from None
    except Unfit as unfit:
        return replace(done, reason=f"{name} ran, but its output {unfit}.")
    except Exception as error:
        return replace(done, reason=f"{name} ran, but its output cannot be kept ({error_text(error)}).")
    allowed = history.last(on.Allowed)
    if allowed and allowed.decision and allowed.decision.keep_output is False:
        return replace(done, payload=payload, reason="The policy does not keep its output.")
    return replace(done, payload=payload)


def to_json(value: Any) -> Any:
    """A copy of ``value`` made of JSON's types. An object that has no JSON form becomes its ``str``."""
    try:
        text = _text_of(value)
        size = len(text) if text.isascii() else len(json.dumps(text))
        if size > MAX_OUTPUT_BYTES:
            raise Unfit(f"takes {size:,} bytes, and the limit is {MAX_OUTPUT_BYTES:,}")
        if type(value) is str:
            return value
        has_constants = "NaN" in text or "Inf" in text
        copy = json.loads(text, parse_constant=lambda _: None) if has_constants else parse(text)
        if text.count("{") + text.count("[") <= MAX_DEPTH or not too_deep(copy):
            return copy
    except RecursionError:
        pass
    raise Unfit(f"nests more than {MAX_DEPTH} levels deep")


def _text_of(value: Any) -> str:
    try:
        return dumps(value)
    except (TypeError, ValueError):
        from pydantic_core import to_json as encode

        return encode(value, inf_nan_mode="null", fallback=plain_value).decode()


def _validated(shape: Shape, value: Any) -> Any:
    try:
        return shape.validate(value)
    except Mismatch:
        return shape.validate(to_json(value))  # A numpy array is a list of numbers, for one.


async def _patiently(encode: Encode, value: Any) -> Any:
    """The caller's ``encode`` may put files in the store, which gets the same patience as the outcome."""
    deadline = time.monotonic() + PATIENCE
    waits = pauses(0.05, 2.0)
    with anyio.CancelScope(shield=True):
        while True:
            try:
                return await encode(value)
            except StoreError:
                if time.monotonic() > deadline:
                    raise
            await anyio.sleep(next(waits))
