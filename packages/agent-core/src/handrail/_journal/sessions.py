"""A session is a chain of turns. Each names the run, and the place in it, that it goes on from.

A run takes one turn when it starts, and another if the session went on while it waited.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

from handrail._journal.ids import root_of, stream_of
from handrail._journal.reading import add_events, blank_state
from handrail._journal.sealing import secrets_of
from handrail._journal.state import Conversation, RunState
from handrail_action_kernel import DamagedError, Event, Reader, Store, Transaction

SESSIONS = "session"
MAX_KEPT_SESSIONS = 512
MAX_KEPT_TOKENS = 5_000_000

_kept: dict[str, tuple[str, Conversation]] = {}
"""For recent sessions, the conversation after the event with this hash. The hash tells stores apart."""


@dataclass(frozen=True, kw_only=True)
class Session:
    id: str
    user_id: str | None
    last: str | None = None
    """The run that took the last turn."""
    before_last: str | None = None
    aside: tuple[str, ...] = ()
    """The runs that were unfinished when a later one took its turn."""
    version: int = 0

    def save(self, tx: Transaction) -> None:
        """Write this in place of the version that was read, or raise ``ConflictError``."""
        value = {"run_id": self.last, "previous": self.before_last, "aside": list(self.aside)}
        tx.put(SESSIONS, self.id, value, expected_version=self.version, user_id=self.user_id)


async def find_session(store: Store, session_id: str) -> Session | None:
    return await store.view(lambda reader: read_session(reader, session_id))


def read_session(reader: Reader, session_id: str) -> Session | None:
    record = reader.get(SESSIONS, session_id)
    if record is None:
        return None
    return Session(
        id=session_id,
        user_id=record.user_id,
        last=record.value["run_id"],
        before_last=record.value["previous"],
        aside=tuple(record.value.get("aside", ())),
        version=record.version,
    )


def session_secrets(reader: Reader, run_id: str) -> set[str]:
    """Return the secrets of a run's session. The user may type one some messages before its call."""
    with contextlib.suppress(DamagedError):
        root = reader.head(stream_of(root_of(run_id)))
        session = read_session(reader, root.session_id) if root and root.session_id is not None else None
        if root and session and session.last and session.user_id == root.user_id:
            # Each run notes all that those before it have met.
            return {secret for event in reader.read(stream_of(session.last)) for secret in secrets_of(event)}
    return set()


class LastTurn(NamedTuple):
    begins: int
    """The index of its first event."""
    previous: tuple[str, int | None] | None
    """The run, and how much of it, that it goes on from. ``None`` if nothing before it is needed."""


def last_turn(stored: list[Event]) -> LastTurn:
    """Return the last turn that a run took within these of its events."""
    begins = max(index for index, event in enumerate(stored) if not index or event.data.get("previous"))
    link = stored[begins].data
    if not link["previous"] or any(event.data.get("said") is not None for event in stored[begins:]):
        return LastTurn(begins, None)  # Nothing came before, or a compaction holds all of it.
    return LastTurn(begins, (link["previous"], link.get("previous_seq")))


async def fold_with_history(store: Store, run_id: str, stored: list[Event]) -> RunState:
    """Return a run's state after these of its events, with all that came before in its conversation."""
    session_id = stored[0].data["session_id"]
    kept_head, kept = _kept.get(session_id, ("", Conversation()))
    turns: list[tuple[str, list[Event], int]] = []
    while stored and stored[-1].hash != kept_head:
        begins, previous = last_turn(stored)
        turns.append((run_id, stored, begins))
        if previous is None:
            stored = []
        else:
            run_id, seq = previous
            stored = (await store.read(stream_of(run_id)))[:seq]
    conversation = kept.copy() if stored else Conversation()
    if not turns:
        turns.append((run_id, stored, len(stored)))
    for run_id, stored, begins in reversed(turns):
        state = blank_state(run_id, stored[0])
        add_events(state, stored[:begins])
        state.conversation = conversation
        add_events(state, stored[begins:])
        conversation = state.conversation
    return state


def keep(session_id: str, head: str, conversation: Conversation) -> None:
    """Keep a finished run's conversation in memory, so that the next message need not read it all again."""
    forget(session_id)
    _kept[session_id] = (head, conversation)
    tokens = 0
    for count, (each, (_, kept)) in enumerate(reversed(_kept.copy().items())):
        tokens += kept.tokens
        if count >= MAX_KEPT_SESSIONS or (count and tokens > MAX_KEPT_TOKENS):
            forget(each)


def forget(session_id: str) -> None:
    with contextlib.suppress(KeyError):
        del _kept[session_id]
