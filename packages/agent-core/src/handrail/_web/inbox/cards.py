"""All that one person needs to know to decide an action."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from handrail._views.runs import first_messages
from handrail._web.access import Person
from handrail._web.asking import has_signed
from handrail._web.hiding import Hider
from handrail._web.inbox.steward import Steward
from handrail._web.inbox.verdicts import WAITING, Verdict, verdicts_of
from handrail_action_kernel import Action, Approval, Ledger, Query, Reader
from handrail_action_kernel.internal import digest_of_call, times_asked

_MOST_EARLIER = 3
_MAY_HAVE_EFFECT = ("pending_approval", "approved", "executing", "completed", "unknown")


@dataclass(frozen=True, kw_only=True)
class Card:
    action: Action
    approval: Approval
    verdicts: list[Verdict]
    request: str
    """What the user asked for, where that is known."""
    earlier: list[Action]
    """Equal calls that came before it."""
    void: str | None
    """Why it could not run if it were approved."""
    is_mine: bool
    """Whether it is put to this person."""
    may_deny: bool
    has_signed: bool
    can_undo: bool

    @property
    def waits(self) -> bool:
        return self.action.phase in WAITING

    @property
    def may_approve(self) -> bool:
        is_open = self.action.phase == "pending_approval" and not self.void
        return is_open and self.is_mine and not self.has_signed

    @property
    def times_asked(self) -> int:
        return times_asked(self.action)

    @property
    def approvers(self) -> str:
        lists = [each.approvers for each in (self.action.decision, *self.approval.asks) if each]
        names = dict.fromkeys(name for names in lists for name in names or ())
        return ", ".join(name.replace("group:", "the group ", 1) for name in names)


class Cards:
    def __init__(self, ledger: Ledger, steward: Steward) -> None:
        self._ledger, self._steward = ledger, steward

    async def of(self, person: Person, actions: Sequence[Action]) -> list[Card]:
        run_ids = {run_id for action in actions if (run_id := action.labels.get("root_run_id"))}
        messages = await first_messages(self._ledger.store, run_ids)
        shown = await Hider(self._ledger.store).shown(actions)
        return [await self._card(person, action, messages) for action in shown]

    async def _card(self, person: Person, action: Action, messages: dict[str, str]) -> Card:
        approval = await self._ledger.approval(action)
        request = messages.get(action.labels.get("root_run_id", "")) or _last_said(action)
        return Card(
            action=action,
            approval=approval,
            verdicts=verdicts_of(action),
            request=action.redact(request),
            earlier=await self._earlier(action) if action.phase == "pending_approval" else [],
            void=await self._steward.why_void(action),
            is_mine=not self._ledger.why_not(action, person.name, person.groups),
            may_deny=not self._ledger.why_not(action, person.name, person.groups, denying=True),
            can_undo=await self._steward.can_undo(action),
            has_signed=await has_signed(self._ledger, action, person.name),
        )

    async def _earlier(self, action: Action) -> list[Action]:
        equal = await self._ledger.store.view(functools.partial(_equal_calls, action))
        ids = list(dict.fromkeys([*action.repeats, *equal]))[:_MOST_EARLIER]
        return await self._ledger.get_many(ids) if ids else []


def _last_said(action: Action) -> str:
    """Another framework's host may have passed its user's messages along."""
    said = [text for event in action.events for text in getattr(event, "said", ())]
    return said[-1] if said else ""


def _equal_calls(action: Action, reader: Reader) -> list[str]:
    """Return the earlier calls of the same user, session or run that have this tool and these inputs."""
    row = reader.head(f"action/{action.id}")
    if row is None or not (action.user_id or action.session_id or action.run_id):
        return []
    query = Query(
        tool=action.tool,
        digest=digest_of_call(action),
        user_id=action.user_id,
        session_id=None if action.user_id else action.session_id,
        run_id=None if action.user_id or action.session_id else action.run_id,
        phases=_MAY_HAVE_EFFECT,
    )
    return [each.id for each in reader.search(query, _MOST_EARLIER, str(row.position)).rows]
