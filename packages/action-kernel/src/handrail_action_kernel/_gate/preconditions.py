"""Asking precondition checkers. Whatever goes wrong with one, the precondition does not hold."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._actions.contract import Precondition
from .._actions.history import History
from .._base.threads import invoke
from .callbacks import failure, within

Checker = Callable[[Precondition], Any]


async def check(
    checkers: Sequence[Checker], precondition: Precondition, history: History, timeout: float
) -> tuple[str, Any]:
    """Why the precondition does not hold, or "" if it does for every checker, and what the last one saw."""
    name = f"The precondition {precondition.check_id!r}"
    if not checkers:
        return f"{name} cannot be checked. Give the kernel or the tool a precondition_checker.", None
    for checker in checkers:
        try:
            answer = await within(timeout, partial(invoke, checker, replace(precondition)))
            holds, found, reason = (_part(answer, part) for part in ("holds", "observed", "reason"))
            if not isinstance(holds, bool):
                raise TypeError(
                    f"it returned {type(answer).__name__}, not {{'holds': True or False, 'observed': ...}}"
                )
        except (Exception, SystemExit) as error:
            return failure(f"{name} cannot be checked. The checker", error, history), None
        if not holds:
            return str(reason or "") or f"{name} does not hold.", _as_json(found)
    return "", _as_json(found)


def _part(answer: Any, name: str) -> Any:
    return answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)


def _as_json(found: Any) -> Any:
    try:
        return json.loads(json.dumps(found, default=str, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return f"<{type(found).__name__}>"
