"""A ledger's past decided again by another policy, with memory and budgets rebuilt as it goes.

Events are taken in the order in which the store got them. A call that the policy denies leaves no trace. One
that it asks about counts as approved if it ran, and one that it newly allows counts as having run.
"""

from __future__ import annotations

import heapq
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import NamedTuple

from .._actions import events as on
from .._actions.action import Action
from .._actions.decision import Decision
from .._policy.policy import Policy
from .._policy.rehearsal import Rehearsal
from .._store.query import Query
from .._store.store import Store
from .._store.transaction import Reader
from . import repeats
from .review import enforced, recorded, recorded_said
from .streams import PREFIX, read_many

_PAGE = 200


class Replayed(NamedTuple):
    """An action's first decision that would change, or else its last."""

    action: Action
    old: Decision
    new: Decision

    @property
    def change(self) -> str | None:
        old, new = self.old, self.new
        if old.verdict != new.verdict:
            return f"{old.verdict} -> {new.verdict}"
        if old.verdict != "ask" or old.observed:  # Observe mode does not record who would have been asked.
            return None
        if set(old.approvers or ()) != set(new.approvers or ()) or old.self_approval != new.self_approval:
            return "ask -> ask, with other approvers"
        return None if old.quorum == new.quorum else "ask -> ask, with another quorum"


async def replay(store: Store, policy: Policy, query: Query) -> AsyncIterator[Replayed]:
    """Each action that reached a gate and fits ``query``, once its last event has been replayed."""
    rehearsal = Rehearsal(partial(enforced, policy), policy.rulebooks)
    has_past = any(book.names or book.asks_once for book in policy.rulebooks)
    needed = Query(order="oldest") if has_past else query
    waiting: list[tuple[int, int, _Past]] = []
    cursor = None
    while True:
        page, cursor = await store.view(partial(_page, needed, cursor))
        for action, positions in page:
            past = _Past(action, rehearsal)
            for index, position in enumerate(positions):
                heapq.heappush(waiting, (position, index, past))
        # Every event before the start of this page's last action belongs to an action that has been read.
        while waiting and (cursor is None or (page and waiting[0][0] < page[-1][1][0])):
            _, index, past = heapq.heappop(waiting)
            for found in past.take(index):
                if query.tool in (None, past.action.tool) and query.user_id in (..., past.action.user_id):
                    yield found
        if cursor is None:
            return


def _page(
    query: Query, cursor: str | None, reader: Reader
) -> tuple[list[tuple[Action, list[int]]], str | None]:
    page = reader.search(query, _PAGE, cursor)
    histories = read_many(reader, [row.id for row in page.rows])
    stored = reader.read_many(PREFIX + history.id for history in histories)
    found = []
    for history in histories:
        if events := stored.get(PREFIX + history.id):
            found.append((history.snapshot(), [event.position for event in events[: len(history.events)]]))
    return found, page.cursor


class _Past:
    """One action, as far as it has been replayed."""

    def __init__(self, action: Action, rehearsal: Rehearsal) -> None:
        self.action = action
        self._rehearsal = rehearsal
        self._found: Replayed | None = None
        self._new: Decision | None = None
        self._runs = False
        self._ran = any(isinstance(event, on.Claimed) for event in action.events)

    def take(self, index: int) -> Iterator[Replayed]:
        """Replay one event. After the last, give what came of the action."""
        action, event = self.action, self.action.events[index]
        if isinstance(event, on.Judged) and event.decision and event.decision.rule != repeats.RULE:
            if not self._runs:
                self._decide(event, recorded(event.decision, action))
        elif self._new and self._new.verdict != "deny":
            self._follow(event, self._new)
        if index == len(action.events) - 1 and self._found:
            yield self._found

    def _decide(self, event: on.Judged, old: Decision) -> None:
        action, rehearsal = self.action, self._rehearsal
        new = self._new = rehearsal.decide(action, event.at, recorded_said(action))
        if self._found is None or not self._found.change:
            self._found = Replayed(action, old, new)
        if new.verdict == "allow" and old.verdict != "allow" and not (self._ran or action.replaced_by):
            self._runs = True
            rehearsal.charge(action, new, event.at)
            rehearsal.remember(action, event.at, has_result=False)
            rehearsal.clear_marks(action, event.at)

    def _follow(self, event: on.ActionEvent, new: Decision) -> None:
        action, rehearsal = self.action, self._rehearsal
        if isinstance(event, on.Approved):
            rehearsal.approve(action, new, event.at, event.by or "")
        elif isinstance(event, on.Claimed) and not self._runs:
            self._runs = True
            if not action.signatures:
                rehearsal.approve(action, new, event.at, "Somebody")
            rehearsal.charge(action, new, event.at)
        elif isinstance(event, on.Completed):
            rehearsal.clear_marks(action, event.at)
            rehearsal.remember(action, event.at, event.payload, has_result=action.has_result)
        elif isinstance(event, on.Interrupted) or (isinstance(event, on.Failed) and event.bad_output):
            rehearsal.remember(action, event.at, has_result=False)
        elif isinstance(event, on.Failed | on.SettledNotHappened) and not action.partial:
            rehearsal.give_back(action)
            rehearsal.clear_marks(action, event.at)
