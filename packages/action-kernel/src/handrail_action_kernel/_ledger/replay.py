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
from .._actions.history import History
from .._policy.policy import Policy
from .._policy.rehearsal import Rehearsal
from .._store.query import Query
from .._store.store import Store
from .._store.transaction import Reader
from . import repeats
from .review import enforced, recorded, recorded_said
from .streams import PREFIX, read_many
from .tracking import did_nothing, was_closed_unseen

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
        self._old: Decision | None = None
        self._new: Decision | None = None
        self._runs = False
        self._ran = any(isinstance(event, on.Claimed) for event in action.events)

    def take(self, index: int) -> Iterator[Replayed]:
        """Replay one event. After the last, give what came of the action."""
        action, event = self.action, self.action.events[index]
        if isinstance(event, on.Judged) and event.decision and event.decision.rule != repeats.REPEAT_RULE:
            if not self._runs:
                self._decide(index, recorded(event.decision, action))
        elif self._new and self._new.verdict != "deny":
            self._follow(index, self._new)
        if index == len(action.events) - 1 and self._found:
            yield self._found

    def _decide(self, index: int, old: Decision) -> Decision:
        action, rehearsal, event = self.action, self._rehearsal, self.action.events[index]
        new = rehearsal.decide(action, event.at, recorded_said(action, index))
        self._old, self._new = old, new
        if self._found is None or not self._found.change:
            self._found = Replayed(action, old, new)
        if new.verdict == "allow" and old.verdict != "allow" and not (self._ran or action.replaced_by):
            self._runs = True
            rehearsal.charge(action, new, event.at)
            rehearsal.remember(action, event.at, has_result=False)
            rehearsal.clear_marks(action, event.at)
        elif new.verdict == "ask" and isinstance(event, on.Allowed) and action.replaces and action.signatures:
            rehearsal.approve(action, new, event.at, action.signatures[0].by)  # An edit is its editor's yes.
        return new

    def _follow(self, index: int, new: Decision) -> None:
        event = self.action.events[index]
        if isinstance(event, on.Approved):
            self._rehearsal.approve(self.action, new, event.at, event.by or "")
        elif isinstance(event, on.Claimed) and not self._runs:
            self._start(index, new)
        elif isinstance(event, on.Outcome | on.SettledNotHappened):
            self._end(History.of(self.action.events[: index + 1]), new)

    def _start(self, index: int, new: Decision) -> None:
        action, old, now = self.action, self._old, self.action.events[index].at
        # A kernel asks again before the claim if the decision rested on facts, which the old one did not.
        if old and (new.facts or new.budgets) and not (old.facts or old.budgets):
            new = self._decide(index, old)
            if new.verdict == "deny":
                return
        self._runs = True
        if not action.signatures:
            self._rehearsal.approve(action, new, now, "Somebody")
        self._rehearsal.charge(action, new, now)

    def _end(self, history: History, new: Decision) -> None:
        """Do to memory and budgets what the kernel does for the last event of ``history``."""
        action, rehearsal, event = self.action, self._rehearsal, history.events[-1]
        if isinstance(event, on.Completed):
            rehearsal.clear_marks(action, event.at)
            rehearsal.remember(action, event.at, event.payload, has_result=action.has_result)
        elif isinstance(event, on.LateOutcome):
            if on.is_late_result(event) and was_closed_unseen(history):
                rehearsal.charge(action, new, event.at)  # This takes only what was given back.
                rehearsal.clear_marks(action, event.at)
                rehearsal.remember(action, event.at, event.payload, has_result=not event.reason)
        elif isinstance(event, on.Interrupted) or (isinstance(event, on.Failed) and event.bad_output):
            rehearsal.remember(action, event.at, has_result=False)
        elif did_nothing(history, event):
            rehearsal.give_back(action)
            if isinstance(event, on.Released):
                self._runs = False
            else:
                rehearsal.clear_marks(action, event.at)
