"""Noticing what other processes decide. A look reads the actions' rows, and only changed ones' events."""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio
import anyio.lowlevel

from .._actions.action import Action
from .._actions.history import History
from .._actions.phases import NEED_A_PERSON
from .._base.errors import ActionNotFoundError, StoreError
from .._store.query import Listed, Query
from .._store.transaction import Reader
from .finding import PAGE
from .histories import Histories
from .streams import PREFIX, read_many

logger = logging.getLogger("handrail_action_kernel")
_OPEN = Query(phases=(*NEED_A_PERSON, "executing"), order="oldest")
_ROWS = 500
_REST = 5  # A long queue is looked at less often, so that looking takes a small share of the time.
_LONGEST_REST = 3.0


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What one look at the ledger found."""

    waiting: frozenset[str]
    """The id of every action that needs a person now."""
    asked: list[Action]
    """Those of them that are new or have changed since the last look, oldest first."""
    decided: list[Action]
    """Those that needed a person at the last look, and no longer do."""


async def watch(histories: Histories, ids: Collection[str] | None, every: float) -> AsyncIterator[Changes]:
    """Look again and again, at all actions or only at ``ids``. An outage is logged once, and outlasted."""
    seen = dict.fromkeys(ids or (), 0)
    failing = False
    while True:
        began = time.monotonic()
        try:
            seen, changes = await _look(histories, ids, seen)
        except StoreError as error:
            if not failing:
                logger.warning("The store cannot be watched for decisions, and is tried again. %s", error)
            failing, rest = True, every
        else:
            failing, rest = False, max(every, min(_REST * (time.monotonic() - began), _LONGEST_REST))
            yield changes
        await anyio.sleep(rest)


async def _look(
    histories: Histories, ids: Collection[str] | None, seen: dict[str, int]
) -> tuple[dict[str, int], Changes]:
    """``seen`` has the number of events of each action that was waiting."""
    waiting: dict[str, int] = {}
    changed: dict[str, None] = {}
    now = histories.now()
    async for row in _rows(histories, ids):
        is_overdue = row.phase == "pending_approval" and row.expires_at is not None and row.expires_at <= now
        if row.phase in NEED_A_PERSON:
            waiting[row.id] = row.seq
            if seen.get(row.id) != row.seq or is_overdue:
                changed[row.id] = None
        elif row.phase == "executing" and not row.claimed:
            changed[row.id] = None
    asked, decided = [], []
    async for history in _refreshed(histories, list(changed | dict.fromkeys(seen.keys() - waiting.keys()))):
        if history.phase in NEED_A_PERSON:
            waiting[history.id] = len(history.events)
            asked.append(history.snapshot())
            continue
        waiting.pop(history.id, None)
        if history.id in seen:
            decided.append(history.snapshot())
    return waiting, Changes(waiting=frozenset(waiting), asked=asked, decided=decided)


async def _rows(histories: Histories, ids: Collection[str] | None) -> AsyncIterator[Listed]:
    if ids is not None:
        for row in await histories.store.view(partial(_heads, ids)):
            yield row
        return
    cursor = None
    while True:
        rows, cursor = await histories.store.view(
            partial(Reader.search, query=_OPEN, limit=_ROWS, cursor=cursor)
        )
        for row in rows:
            yield row
        if cursor is None:
            return
        await anyio.lowlevel.checkpoint()


def _heads(ids: Iterable[str], reader: Reader) -> list[Listed]:
    return [row for id in ids if (row := reader.head(PREFIX + id))]


async def _refreshed(histories: Histories, ids: list[str]) -> AsyncIterator[History]:
    for start in range(0, len(ids), PAGE):
        for history in await histories.store.view(partial(read_many, ids=ids[start : start + PAGE])):
            with suppress(ActionNotFoundError):  # Its user was deleted meanwhile.
                history = await histories.refresh(history)
            yield history
        await anyio.lowlevel.checkpoint()
