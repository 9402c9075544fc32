"""Writing a run's stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import anyio

from handrail._journal import sealing
from handrail._journal.events import HistoryCompacted, JournalEvent, RunStarted, status_after
from handrail._journal.ids import root_of, stream_of
from handrail._journal.reading import add_events
from handrail._journal.signals import SIGNALS
from handrail._journal.state import RunState
from handrail_action_kernel import (
    ConflictError,
    Lease,
    Listing,
    NewEvent,
    RecordExistsError,
    Store,
    Transaction,
)


class Journal:
    """Appends to a run under its lease, and keeps its state in step.

    An event may be staged: it is in the state at once, and in the store with the next write. Each write also
    finds out, at no cost, whether someone has paused or cancelled the run.
    """

    def __init__(self, store: Store, lease: Lease, state: RunState, on_write: Callable[[str], None]) -> None:
        self.state = state
        self.head: str | None = None
        """The hash of the last event that was written here."""
        self._store = store
        self._lease = lease
        self._on_write = on_write
        self._signal = (SIGNALS, root_of(state.id))
        self._turn = anyio.Lock(fast_acquire=True)
        self._stored = state.seq
        """How many of the state's events are in the store. The others are staged."""
        self._staged: list[NewEvent] = []
        self._sealed_secrets: frozenset[str] = frozenset()
        self._found_no_signal = False

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

    def may_be_signalled(self) -> bool:
        """Say whether to look for a signal. A write's finding that there is none counts once."""
        found_none, self._found_no_signal = self._found_no_signal, False
        return not found_none

    def hide(self, secrets: Iterable[str]) -> None:
        """Keep these texts out of what people can read of all later events."""
        if secrets:
            self.state.conversation.secrets = self.state.conversation.secrets.union(secrets)

    def stage(self, *events: JournalEvent) -> None:
        for event in events:
            now = datetime.now(UTC)
            self._found_no_signal = False
            self._staged.append(self._encode(event, now))
            self._apply(event, now)

    async def write(self, *events: JournalEvent) -> bool:
        """Store what is staged and then ``events``, and say whether there is a signal."""
        self.stage(*events)
        if not self._staged:
            return False
        # Only a stop is synced here: a claim syncs all that came before it.
        durable = self.state.status != "running"

        def append(tx: Transaction) -> tuple[Callable[[], None], bool]:
            try:
                return self.join(tx), False
            except RecordExistsError:
                return self.join(tx, heed_signal=False), True

        async with self._turn:
            if not self._staged:  # A neighbour's write took them along.
                return False
            committed, signalled = await self._store.transact(append, durable=durable)
            committed()
        self._found_no_signal = not signalled
        return signalled

    async def write_unless_signalled(self, event: JournalEvent) -> None:
        """Store what is staged, and then ``event`` unless the run is paused or cancelled."""
        try:
            committed = await self._store.transact(lambda tx: self.join(tx, event))
        except RecordExistsError:
            await self.write()
        else:
            committed()

    async def write_with(self, event: JournalEvent, also: Callable[[Transaction], object]) -> None:
        """Store an event and make another change, both or neither."""

        def append(tx: Transaction) -> tuple[Callable[[], None], bool]:
            also(tx)
            try:
                return self.join(tx, event), False
            except RecordExistsError:
                return self.join(tx, event, heed_signal=False), True

        committed, signalled = await self._store.transact(append, durable=False)
        committed()
        self._found_no_signal = not signalled

    def join(self, tx: Transaction, *events: JournalEvent, heed_signal: bool = True) -> Callable[[], None]:
        """Append what is staged and then ``events`` in a transaction. Call the result once it has committed.

        If the run is paused or cancelled, this raises ``RecordExistsError``.
        """
        state, staged, now = self.state, list(self._staged), datetime.now(UTC)
        hashes = tx.extend(
            stream_of(state.id),
            [*staged, *(self._encode(event, now) for event in events)],
            expected_seq=self._stored,
            user_id=state.user_id,
            lease=self._lease,
            unless=self._signal if heed_signal else None,
        )

        def committed() -> None:
            del self._staged[: len(staged)]
            self._stored += len(hashes)
            for event in events:
                self._apply(event, now)
            self.head, self._found_no_signal = hashes[-1], bool(events)
            self._on_write(state.id)

        return committed

    async def catch_up(self) -> None:
        """Take in a write that was stored although its caller was cancelled, and store what is staged."""
        while True:
            staged = len(self._staged)
            stored = await self._store.read(stream_of(self.state.id), after=self._stored)
            self._stored += len(stored)
            del self._staged[: len(stored)]
            add_events(self.state, stored[staged:])
            try:
                await self.write()
                return
            except ConflictError:  # That write was still on its way.
                if not await self._store.read(stream_of(self.state.id), after=self._stored):
                    raise

    def _apply(self, event: JournalEvent, at: datetime) -> None:
        self.state.apply(event, at)
        self._sealed_secrets = self.state.conversation.secrets

    def _encode(self, event: JournalEvent, at: datetime) -> NewEvent:
        secrets = self.state.conversation.secrets
        # A session is read from its last compaction on, so that event must name the secrets again.
        are_new = secrets != self._sealed_secrets or isinstance(event, HistoryCompacted)
        data, sealed = sealing.split(event, secrets, with_secrets=bool(secrets) and are_new)
        return NewEvent(event.type, data, at=at, sealed=sealed or None, listing=self._listing(event))

    def _listing(self, event: JournalEvent) -> Listing | None:
        run_id, status = self.state.id, status_after(event)
        if not isinstance(event, RunStarted):
            return Listing(phase=status) if status else None
        return Listing(
            phase=status,
            agent=event.agent,
            session_id=event.session_id,
            run_id=root_of(run_id),
            parent=run_id.rpartition(".")[0] or None,
            key=event.key,
        )
