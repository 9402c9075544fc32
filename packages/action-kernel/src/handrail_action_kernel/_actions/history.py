"""An action is the sum of its events. This module adds them up, and does no I/O."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from .._base.json import parse
from . import events as on
from .action import Action, Observation, Signature
from .contract import ActionContract
from .declaration import Declaration
from .errors import wrong_phase
from .events import ActionEvent, Inputs, Proposed
from .phases import MOVES, Phase
from .secrets import redact

E = TypeVar("E", bound=ActionEvent)
MAX_REASON = 20_000


class History(NamedTuple):
    """An action's events, of which the first ``saved`` are in the ledger, and where they have led."""

    events: tuple[ActionEvent, ...]
    saved: int
    phase: Phase
    inputs: Inputs
    contract: ActionContract
    declaration: Declaration
    proposal: Proposed
    """The first event."""

    @classmethod
    def of(cls, events: Sequence[ActionEvent], *, saved: int = 0) -> History:
        """The history that starts with a proposal and goes on with the other events."""
        first = events[0]
        if not isinstance(first, Proposed):
            raise ValueError("An action starts with a proposal.")
        history = cls((first,), saved, "proposed", first.inputs, first.contract, first.declaration, first)
        for event in events[1:]:
            history = history._extended(event)
        return history

    def then(self, event: ActionEvent) -> History:
        """The history with one more event, which is not saved yet. A move that is not allowed raises."""
        if not self.allows(event):
            raise wrong_phase(self.snapshot(), event.type.partition("_")[0], *MOVES[event.type])
        reason = redact(event.reason, self.inputs.secrets)
        if len(reason) > MAX_REASON:
            reason = f"{reason[: MAX_REASON // 2]} ... {reason[-MAX_REASON // 2 :]}"
        return self._extended(event if reason == event.reason else replace(event, reason=reason))

    def allows(self, event: ActionEvent | type[ActionEvent]) -> bool:
        """Whether such an event can come next."""
        return self.phase in MOVES[event.type]

    def as_saved(self) -> History:
        """The history once all its events are in the ledger."""
        return History(self.events, len(self.events), *self[2:])

    def last(self, kind: type[E]) -> E | None:
        """The latest event of a kind, if there is one."""
        for event in reversed(self.events):
            if isinstance(event, kind):
                return event
        return None

    @property
    def id(self) -> str:
        return self.proposal.id

    @property
    def replaced_by(self) -> str | None:
        replaced = self.last(on.Replaced)
        return replaced.replaced_by if replaced else None

    @property
    def expires_at(self) -> datetime | None:
        return (self.last(on.Asked) or self.proposal).expires_at

    @property
    def said(self) -> tuple[str, ...]:
        """The user's messages, which are kept only for an action that had to wait."""
        notes = (event for event in reversed(self.events) if isinstance(event, on.Noted))
        return next((note.said for note in notes if note.said), ())

    @property
    def has_effects(self) -> bool:
        """Whether the tool may change something."""
        return bool(self.contract.effects) or self.declaration.undeclared

    @property
    def is_safe_to_repeat(self) -> bool:
        """Whether a try that was cut off leaves nothing to wonder about."""
        return self.declaration.idempotent and not self.has_effects

    @property
    def is_partial(self) -> bool:
        """Whether it failed, and part of it may have happened."""
        if self.phase != "failed" or not self.has_effects:
            return False
        if any(map(on.is_late_result, self.events)):
            return True
        if self.last(on.SettledNotHappened):
            return False
        failure = self.last(on.Failed)
        tries = [event for event in self.events if isinstance(event, on.Claimed)]
        cut_off_before = len(tries) > 1 and self.last(on.Interrupted) is not None
        return failure is None or not failure.sure or cut_off_before

    def snapshot(self) -> Action:
        """The action as callers see it. It shares nothing that they could change with this history."""
        first, contract = self.proposal, self.contract
        return Action(
            id=first.id,
            tool=self.declaration.name,
            phase=self.phase,
            inputs=parse(self.inputs.text),
            shown_inputs=parse(self.inputs.shown),
            intent=first.intent,
            contract=deepcopy(contract) if contract.preconditions else contract,
            declaration=self.declaration,
            proposed_by=first.by or "",
            user_id=first.user_id,
            key=first.key,
            agents=first.agents,
            labels=dict(first.labels),
            created_at=first.at,
            session_id=first.session_id,
            run_id=first.run_id,
            context=parse(first.context) if first.context else {},
            parent=first.parent,
            replaces=first.replaces,
            retries=first.retries,
            undoes=first.undoes,
            partial=self.is_partial,
            secrets=self.inputs.secrets,
            events=self.events,
            **self._later_fields(),
        )

    def _later_fields(self) -> dict[str, Any]:
        """The fields of the action that events after the proposal set."""
        first = self.proposal
        signatures = [Signature(first.edited_by, first.groups)] if first.edited_by else []
        found: dict[str, Any] = {"expires_at": first.expires_at}
        for event in self.events[1:]:
            if event.explains:
                found["reason"] = event.reason
            if isinstance(event, on.Judged) and event.decision:
                found["decision"] = event.decision
            if isinstance(event, on.Signed):
                signatures.append(Signature(event.by or "", event.groups))
            match event:
                case on.Allowed(decision=decision):
                    gate = decision.approver_id if decision else None
                    found["approver_id"] = signatures[-1].by if signatures else gate
                case on.Claimed():
                    found["suspended"] = None
                case on.Completed():
                    found["observation"] = self._observation(event)
                    found["has_result"] = not event.reason or event.payload is not None
                case on.Asked():
                    found.update(approver_id=None, expires_at=event.expires_at, repeats=event.repeats)
                case on.Approved() | on.Denied():
                    found["approver_id"] = event.by
                case on.Suspended():
                    found["suspended"] = event.details
                case on.SettledHappened():
                    found.update(
                        settled_by=event.by, observation=self._observation(on.Completed(at=event.at))
                    )
                case on.SettledNotHappened():
                    found["settled_by"] = event.by
                case on.Replaced():
                    found["replaced_by"] = event.replaced_by
                case on.UndoProposed():
                    found["undone_by"] = event.undone_by
        if self.phase == "failed" and self.has_effects and any(map(on.is_late_result, self.events)):
            found["reason"] += " But its tool has returned since, so it did happen."
        if self.phase != "approved":
            found["suspended"] = None
        found["signatures"] = tuple(signatures)
        return found

    def _observation(self, event: on.Completed) -> Observation:
        return Observation(
            action_id=self.id,
            tool=self.declaration.name,
            payload=event.payload,
            schema_key=event.schema_key,
            sandbox=self.declaration.sandbox,
            enforcement=event.enforcement,
            at=event.at,
        )

    def _extended(self, event: ActionEvent) -> History:
        events, saved, phase, inputs, contract, declaration, proposal = self
        if isinstance(event, on.Validated):
            inputs, contract = event.inputs, event.contract
        elif isinstance(event, on.Redeclared):
            declaration, contract = event.declaration, event.contract
        phase = MOVES[event.type][phase]
        return History((*events, event), saved, phase, inputs, contract, declaration, proposal)


def found_said(events: Sequence[ActionEvent]) -> list[str]:
    """Each value that a decision among these events found in the user's messages."""
    found = []
    for event in events:
        if isinstance(event, on.Judged) and event.decision:
            read = event.decision.facts or {}
            found += [str(parse(name[5:])) for name in read if name.startswith("said(") and read[name]]
    # A decision records a value without its secrets.
    if found and (inputs := History.of(events).inputs).secrets:
        values = [value for value in parse(inputs.text).values() if isinstance(value, str)]
        found += [value for value in (*values, *inputs.secrets) if redact(value, inputs.secrets) in found]
    return found
