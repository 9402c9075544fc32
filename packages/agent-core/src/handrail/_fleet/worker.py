"""A worker: it takes turns from Temporal, and finds the runs that Temporal has not heard of."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from datetime import timedelta

import anyio
from temporalio import activity
from temporalio.worker import Worker

from handrail._base.errors import HandrailError
from handrail._fleet.dispatch import PATIENCE, Dispatcher
from handrail._fleet.turn import Turns
from handrail._fleet.workflow import TURN, RunWorkflow, queue_of
from handrail._journal.roster import DUE, ROSTER
from handrail_action_kernel import LeaseHeldError, StoreError

SWEEP_SECONDS = 30.0
_SWEEPS_PER_FULL_ONE = 10
_SWEEPER = "fleet/sweep"

log = logging.getLogger("handrail")


class _Shift:
    """The turns under way in this process.

    A turn outlives its activity. Temporal may give up on a worker that is only slow or out of its reach, and
    cutting a tool off for that would make its outcome unknown. The run's lease says who may go on.
    """

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._under_way: dict[str, tuple[asyncio.Task[float | None], anyio.CancelScope]] = {}

    @activity.defn(name=TURN)
    async def turn(self, run_id: str) -> float | None:
        if run_id not in self._under_way:
            scope = anyio.CancelScope()
            self._under_way[run_id] = asyncio.create_task(self._take(run_id, scope)), scope
        task, _ = self._under_way[run_id]
        timeout = activity.info().heartbeat_timeout
        assert timeout is not None
        try:
            while not (await asyncio.wait([task], timeout=timeout.total_seconds() / 3))[0]:
                activity.heartbeat()
        except asyncio.CancelledError:
            return 0  # If Temporal still listens, it hands out another turn.
        return task.result()

    async def _take(self, run_id: str, scope: anyio.CancelScope) -> float | None:
        try:
            with scope:
                return await self._turns.take(run_id)
            return 0
        finally:
            del self._under_way[run_id]

    async def end(self, grace: float) -> None:
        """Let each run go at its next step, and cut off those that have not got there in time."""
        self._turns.runs.signals.paused = True
        with anyio.move_on_after(grace):
            await self._all_done()
        for _, scope in self._under_way.values():
            scope.cancel()
        await self._all_done()

    async def _all_done(self) -> None:
        while self._under_way:
            await asyncio.wait([task for task, _ in self._under_way.values()])


async def work(
    dispatcher: Dispatcher,
    turns: Turns,
    *,
    concurrency: int,
    grace: float,
    on_ready: Callable[[], None] | None,
) -> None:
    """Take turns until cancelled."""
    with contextlib.suppress(LeaseHeldError):
        async with dispatcher.store.lease("fleet/trial"):
            pass  # A store that cannot be written fails here, before any run is taken.
    shift = _Shift(turns)
    worker = Worker(
        await dispatcher.connect(),
        task_queue=queue_of(turns.blueprint.name),
        workflows=[RunWorkflow],
        activities=[shift.turn],
        max_concurrent_activities=concurrency,
        # With no cache there is no sticky queue, on which a wake-up would wait for a worker that has died.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=grace),
    )
    polling = asyncio.create_task(worker.run())
    sweeping = asyncio.create_task(_sweep(dispatcher, min(SWEEP_SECONDS, turns.recheck)))
    try:
        if on_ready:
            on_ready()
        for task in (await asyncio.wait([polling, sweeping], return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    except RuntimeError as error:
        raise HandrailError(
            f"Temporal at {dispatcher.address} turned this worker away. Check the namespace and its rights. "
            f"The cause: {error.__cause__ or error}"
        ) from None
    finally:
        with anyio.CancelScope(shield=True):
            sweeping.cancel()
            leaving = asyncio.create_task(worker.shutdown())
            await shift.end(grace)
            await asyncio.wait([leaving, polling, sweeping], timeout=PATIENCE.total_seconds())


async def _sweep(dispatcher: Dispatcher, seconds: float) -> None:
    """Give a workflow to each run whose client died before it started one, or whose one Temporal has lost."""
    store, full = dispatcher.store, itertools.cycle([True] + [False] * (_SWEEPS_PER_FULL_ONE - 1))
    while True:
        try:
            async with store.lease(_SWEEPER):  # One worker sweeps for all.
                while True:
                    for entry in reversed(await store.records(ROSTER, tag=... if next(full) else DUE)):
                        await dispatcher.open_workflow(entry.key, entry.value["agent"])
                    await anyio.sleep(seconds)
        except LeaseHeldError:
            pass
        except (HandrailError, StoreError) as error:
            log.warning("Could not look for runs that have no workflow. %s", error)
        await anyio.sleep(seconds)
