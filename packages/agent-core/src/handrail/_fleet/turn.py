"""One turn of a worker at a run: drive it if there is reason to, and say when to look again."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from handrail._base.errors import HandrailError, ProviderError
from handrail._journal.ids import stream_of
from handrail._journal.roster import DUE, ROSTER
from handrail._journal.signals import SIGNALS
from handrail._journal.state import RunState
from handrail._journal.waits import Pending
from handrail._run.blueprint import Blueprint
from handrail._run.driver import drive
from handrail._run.request import RunRequest
from handrail._run.runs import Runs
from handrail_action_kernel import ConflictError, LeaseHeldError, Record, Store, StoreError

IDLE = "idle"
FIRST_RECHECK = 10.0
TRIES = 3
TRIES_IN_AN_OUTAGE = 10

log = logging.getLogger("handrail")


async def waits_of(runs: Runs, state: RunState) -> list[Pending]:
    return await runs.pending(state) if state.status == "waiting" else []


def given_up(entry: Record | None, state: RunState) -> str | None:
    """Return the error over which the fleet gave a run up, unless the run has gone on since."""
    if entry and entry.tag == IDLE and entry.value.get("seq") == state.seq and not state.finished:
        return str(entry.value["error"])
    return None


async def can_move(store: Store, state: RunState, pending: list[Pending]) -> bool:
    """Say whether the store holds anything that lets an unfinished run go on."""
    if state.status not in ("paused", "waiting"):
        return True
    signal = await store.get(SIGNALS, state.id)
    kind = signal.tag if signal else None
    if state.status == "paused":
        return kind != "pause"
    return [item.id for item in pending] != state.waits_for or kind == "cancel"


@dataclass
class Turns:
    blueprint: Blueprint
    runs: Runs
    deps: Any
    recheck: float

    async def take(self, run_id: str) -> float | None:
        """Return the seconds until the run's next turn, or ``None`` if it needs no more. It never raises."""
        try:
            return await self._take(run_id)
        except ConflictError:  # It was woken during this turn.
            return 0
        except Exception as error:
            log.warning("Run %s will be looked at again. %s", run_id, _cause(error))
            return min(FIRST_RECHECK, self.recheck)

    async def _take(self, run_id: str) -> float | None:
        store = self.runs.store
        entry = await store.get(ROSTER, run_id)
        state = await self.runs.find(run_id)
        if entry is None:
            if state is None:
                log.warning(
                    "This store has no run %s. Unless it was deleted, another store uses the same Temporal "
                    "namespace. Give each its own.",
                    run_id,
                )
            return None
        if state is None:
            return await self._unrecorded(entry)
        if entry.tag == IDLE and not state.finished:
            pending = await waits_of(self.runs, state)
            if given_up(entry, state) or not await can_move(store, state, pending):
                return self._wait(entry, pending)
            entry = await self._note(entry, DUE)
        elif state.status == "paused" and not await can_move(store, state, []):
            return self._wait(await self._note(entry, IDLE), [])
        return await self._drive(entry)

    async def _unrecorded(self, entry: Record) -> float | None:
        """A client holds the lease while it enlists and records a run, so a free one means that it died."""
        store, stream = self.runs.store, stream_of(entry.key)
        try:
            async with store.lease(stream):
                if await store.read(stream):
                    return 0
                await store.delete(ROSTER, entry.key, expected_version=entry.version)
        except LeaseHeldError:
            return min(FIRST_RECHECK, self.recheck)
        return None

    async def _drive(self, entry: Record) -> float | None:
        request = RunRequest(run_id=entry.key, user_id=None, deps=self.deps, hold=0)
        try:
            result = await drive(self.blueprint, self.runs, request)
        except Exception as error:
            return await self._failed(entry.key, error)
        if result.status not in ("waiting", "paused"):
            await self.runs.store.delete(ROSTER, entry.key)
            return None
        if (
            result.status == "paused" and self.runs.signals.paused
        ):  # This worker is stopping. Another goes on.
            return 0
        return self._wait(await self._note(entry, IDLE), result.pending)

    async def _failed(self, run_id: str, error: Exception) -> float:
        store, cause = self.runs.store, _cause(error)
        log.warning("Run %s was interrupted. %s", run_id, cause)  # First, as the store may be the cause.
        state = await self.runs.get(run_id)
        entry = await store.get(ROSTER, run_id)  # A wake-up during the turn has begun the count anew.
        if entry is None:
            return 0
        failures = 1 + (entry.value["failures"] if entry.value.get("step") == state.step else 0)
        if failures < _tries_for(error):
            await self._note(entry, DUE, step=state.step, failures=failures)
            return min(2.0 ** (failures - 1), self.recheck)
        await self._note(entry, IDLE, seq=state.seq, error=cause)
        log.error("Run %s failed %d times in a row, and stays so until it is continued.", run_id, failures)
        return self.recheck

    async def _note(self, entry: Record, tag: str, **more: Any) -> Record:
        value = {"agent": entry.value["agent"], **more}
        return await self.runs.store.put(
            ROSTER, entry.key, value, expected_version=entry.version, user_id=entry.user_id, tag=tag
        )

    def _wait(self, entry: Record, pending: list[Pending]) -> float:
        """Each wait is as long as all before it, up to ``recheck`` or the first expiry."""
        now = datetime.now(UTC)
        expiries = [
            max((item.expires_at - now).total_seconds(), 0) + 0.1
            for item in pending
            if item.expires_at and item.kind == "approval"
        ]
        return min(max(_age(entry), FIRST_RECHECK), self.recheck, *expiries)


def _age(entry: Record) -> float:
    return (datetime.now(UTC) - entry.updated_at).total_seconds()


def _tries_for(error: Exception) -> int:
    passing = isinstance(error, ProviderError) and (
        error.status is None or error.status in (408, 409, 429) or error.status >= 500
    )
    return TRIES_IN_AN_OUTAGE if passing else TRIES


def _cause(error: Exception) -> str:
    # Only our own messages are known to hold no secret.
    return str(error) if isinstance(error, HandrailError | StoreError) else type(error).__name__
