"""What a caller brings to a call that the ledger does not record."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._actions.action import Action
from .._base.blocking import CallerThread
from .._store.transaction import Transaction

Join = Callable[[Transaction, Action | None], Callable[[], object] | None]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """What a host gives ``submit`` beside the request. The ledger records none of it."""

    deps: Any = None
    extras: Mapping[str, Any] | None = None
    """More attributes for the tool's context."""
    execute: bool = True
    """If False, the call stops after the gate."""
    is_new: bool = False
    """Whether the key is thought to be unused, which saves a read. A wrong guess only asks the gate again."""
    join: Join | None = None
    """Adds the caller's own writes to each commit of the call. It is given the action only with an outcome.

    It may be run again, and what it returns is called once the commit is made. If it raises before the tool
    has started, nothing is written or run and the caller gets the error. An outcome is written without it.
    """
    thread: CallerThread | None = None
    """Where a plain tool runs, if not on a thread of its own. The ``_sync`` methods set it."""
    restore: Callable[[Any], Any] | None = None
    """Gives the tool's typed inputs back what JSON could not carry of the caller's own. ``guard`` sets it."""
