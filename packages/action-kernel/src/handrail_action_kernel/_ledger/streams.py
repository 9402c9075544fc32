"""An action's history to and from its stream. Every write of an action passes through ``write``."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from .._actions import events as on
from .._actions.action import Action
from .._actions.declaration import parse_declaration
from .._actions.encoding import decode_event, encode_event
from .._actions.history import History
from .._actions.phases import MOVES, Phase
from .._base.errors import ActionNotFoundError, ConflictError
from .._base.json import parse
from .._gate.tracked import Note
from .._store.errors import DamagedError, damaged
from .._store.listing import Listing, inputs_digest
from .._store.rows import Event, Lease, NewEvent, stamp
from .._store.texts import text_digest
from .._store.transaction import Reader, Transaction
from .tracking import track

PREFIX = "action/"
logger = logging.getLogger("handrail_action_kernel")

# The events by which a search finds who decided what.
_DECISIONS = {
    "signed": "approved",
    "approved": "approved",
    "denied": "denied",
    "replaced": "edited",
    "rejected": "refused",
    "expired": "expired",
    "cancelled": "withdrawn",
    "abandoned": "withdrawn",
    "settled_happened": "settled",
    "settled_not_happened": "settled",
}


def read(reader: Reader, id: str) -> History | None:
    """The action as it was last written, if it was."""
    events = reader.read(PREFIX + id)
    return _to_history(reader, events) if events else None


def read_many(reader: Reader, ids: Iterable[str]) -> list[History]:
    """These actions, in this order. One that is gone or damaged is left out, so that it blocks no other."""
    names = [PREFIX + id for id in ids]
    streams = reader.read_many(names)
    found = []
    for name in names:
        try:
            if name in streams:
                found.append(_to_history(reader, streams[name]))
        except DamagedError as error:
            logger.warning("%s It is left out.", error)
    return found


def write(
    tx: Transaction,
    history: History,
    *,
    claim: Lease | None = None,
    outlives_process: bool = False,
    release: Lease | None = None,
    evict: bool = False,
    learnt: Sequence[Note] = (),
) -> None:
    """Add the unsaved events, with what they do to budgets and memory, or raise ``ConflictError``.

    ``learnt`` is what memory takes from the tool's result. The other options are ``write_action``'s.
    """
    if not history.saved:
        _link_back(tx, history.proposal)
    phase: Phase = "proposed"
    new = []
    for index, event in enumerate(history.events):
        if index:
            phase = MOVES[event.type][phase]
        if index >= history.saved:
            new.append(_to_stored(history, event, phase))
    tx.write_action(
        history.id,
        new,
        expected_seq=history.saved,
        user_id=history.proposal.user_id,
        claim=claim,
        outlives_process=outlives_process,
        release=release,
        evict=evict,
    )
    for event in history.events[history.saved :]:
        track(tx, history, event, learnt)


def digest_of_inputs(history: History) -> str:
    """What two calls of one tool share if they are the same call."""
    return _digest_of(history.inputs.identity or history.inputs.text)


def digest_of_call(action: Action) -> str:
    """``digest_of_inputs``, for a snapshot."""
    return digest_of_inputs(History.of(action.events))


@lru_cache(1)  # A claim needs it twice.
def _digest_of(text: str) -> str:
    return inputs_digest(parse(text))


def must_not_repeat(history: History) -> bool:
    """Whether it would matter if the same call ran a second time."""
    return history.has_effects and not history.declaration.idempotent


def _link_back(tx: Transaction, proposal: on.Proposed) -> None:
    """Have the actions that a new one retries or undoes name it."""
    if proposal.retries:
        failed = _must_read(tx, proposal.retries)
        if failed.replaced_by:
            raise ConflictError(f"Action {failed.id} has been tried again already.")
        write(tx, failed.then(on.Retried(at=proposal.at, by=proposal.by, replaced_by=proposal.id)))
    if proposal.undoes:
        done = _must_read(tx, proposal.undoes)
        write(tx, done.then(on.UndoProposed(at=proposal.at, by=proposal.by, undone_by=proposal.id)))


def _must_read(reader: Reader, id: str) -> History:
    if history := read(reader, id):
        return history
    raise ActionNotFoundError(f"The store has no action {id!r}. It may have been pruned or deleted.")


def _to_stored(history: History, event: on.ActionEvent, phase: Phase) -> NewEvent:
    secrets = history.inputs.secrets
    if history.proposal.inputs is not history.inputs:
        secrets += history.proposal.inputs.secrets
    data, sealed = encode_event(event, secrets)
    data["phase"] = phase
    texts: Sequence[str] = ()
    if isinstance(event, on.Proposed | on.Redeclared):
        texts = [event.declaration.text]
        data.update(tool=event.declaration.name, declared=text_digest(event.declaration.text))
    elif isinstance(event, on.Judged):
        texts = event.texts
    return NewEvent(event.type, data, event.by, event.at, sealed, _listing(history, event, data), texts)


def _listing(history: History, event: on.ActionEvent, data: dict[str, Any]) -> Listing | None:
    """What ``event`` changes in how the action is found."""
    phase, decision = data["phase"], _DECISIONS.get(event.type)
    match event:
        case on.Proposed():
            return Listing(
                phase=phase,
                tool=event.declaration.name,
                agent=event.by,
                session_id=event.session_id,
                run_id=event.run_id,
                parent=event.parent,
                replaces=event.replaces,
                undoes=event.undoes,
                key=data.get("key"),
                digest=digest_of_inputs(history) if event.key or history.has_effects else None,
                expires_at=stamp(event.expires_at) if event.expires_at else None,
                labels=data.get("labels"),
            )
        case on.Asked():
            expires_at = stamp(event.expires_at) if event.expires_at else ""
            return Listing(phase=phase, rule=_rule(event), expires_at=expires_at)
        case on.Judged():
            return Listing(phase=phase, rule=_rule(event), decision=decision)
        case on.Validated():
            return Listing(digest=digest_of_inputs(history))
        case on.Claimed():
            is_in_doubt = must_not_repeat(history) and not event.host_decides
            return Listing(phase=phase, doubt="1" if is_in_doubt else None)
        case on.Repeated():
            return Listing(doubt="")
        case on.LateOutcome() if on.is_late_result(event) and history.is_partial:
            return Listing(doubt="1")
        case on.Signed():
            return Listing(phase=phase, decision=decision)
    if not event.explains:
        return None
    doubt = "1" if phase == "unknown" or history.is_partial else ""
    return Listing(phase=phase, decision=decision, doubt=doubt if history.has_effects else None)


def _rule(event: on.Judged) -> str | None:
    return event.decision.rule if event.decision else None


def _to_history(reader: Reader, stored: Sequence[Event]) -> History:
    id = stored[0].stream.removeprefix(PREFIX)
    events = []
    try:
        for each in stored:
            apart: dict[str, Any] = {"at": each.at, "by": each.by, "id": id, "user_id": each.user_id}
            if "declared" in each.data:
                apart["declaration"] = parse_declaration(reader.text(each.data["declared"]))
            events.append(decode_event(each.type, each.data, each.sealed, **apart))
        history = History.of(events, saved=len(events))
        if stored[-1].seq == len(stored) and stored[-1].data["phase"] == history.phase:
            return history
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        pass
    raise damaged(f"The history of action {id}")
