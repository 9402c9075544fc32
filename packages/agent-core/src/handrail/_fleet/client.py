"""The fleet as a program sees it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Generic, Unpack

import anyio

from handrail._agent.agent import Agent, runner_of
from handrail._base.errors import ConfigurationError, RunError
from handrail._fleet.turn import IDLE, Turns, can_move, given_up, waits_of
from handrail._journal.ids import stream_of
from handrail._journal.reading import add_events
from handrail._journal.roster import DUE, ROSTER
from handrail._journal.signals import POLL_SECONDS
from handrail._journal.state import RunState
from handrail._run.driver import record
from handrail._run.opening import check_same_run
from handrail._run.result import Output, RunResult, result_of
from handrail._run.runner import RunOptions
from handrail._run.runs import Runs
from handrail._views.events import RunEvent
from handrail_action_kernel import Action

CONCURRENCY = 50
GRACE = 25.0
RECHECK = 300.0


class Fleet(Generic[Output]):
    """An agent's runs, carried out by workers on any machine, through Postgres and Temporal.

    ``temporal`` is the server's ``HOST:PORT``, and the agent's store must be Postgres. To pause, resume,
    cancel or inspect a run, use the agent's own methods with the run's id.
    """

    def __init__(self, agent: Agent[Output], temporal: str) -> None:
        from handrail._fleet.dispatch import Dispatcher

        if not isinstance(agent, Agent):
            raise ConfigurationError("A fleet takes an Agent, such as Agent.load(folder, store=...).")
        self._agent = agent
        self._runner = runner_of(agent)
        self._runs, self._store = self._runner.runs, agent.store
        self._dispatcher = Dispatcher(agent.store, temporal)

    async def start(self, message: str, **options: Unpack[RunOptions]) -> str:
        """Record a run, queue it for the workers, and return its id. The same ``key`` is the same run."""
        agent = self._agent
        request = self._runner.request(message, options)
        if request.deps is not None:
            raise ConfigurationError("deps cannot travel to a worker. Pass them to its Fleet.work(deps=...).")
        await self._dispatcher.connect()
        earlier = await record(self._runner.blueprint, self._runs, request)
        if earlier is None:
            await self._dispatcher.signal(request.run_id, agent.name)
        elif not earlier.finished:
            await self._dispatcher.submit(request.run_id, agent.name, request.user_id)
        return request.run_id

    async def run(self, message: str, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """``start``, then ``result``. The run goes on if this process leaves."""
        return await self.result(await self.start(message, **options))

    async def continue_run(self, run_id: str, *, user_id: str | None = None) -> RunResult[Output]:
        """Have the workers take a run on, even one that is paused or began elsewhere, then ``result``."""
        state = await self._state(run_id, user_id)
        if not state.finished:
            await self._runs.signals.lift_pause(run_id)
            await self._dispatcher.submit(run_id, self._agent.name, state.user_id)
        return await self._result(run_id)

    async def result(self, run_id: str, *, user_id: str | None = None) -> RunResult[Output]:
        """Wait until a run ends or has to wait. If the workers have given it up, raise ``RunError``."""
        await self._state(run_id, user_id)
        return await self._result(run_id)

    async def events(self, run_id: str, *, after: int = 0) -> AsyncIterator[RunEvent]:
        """Yield a run's events after a sequence number, from worker to worker, until it ends or waits."""
        await self._catch_up(run_id)
        async for event in self._agent.events(run_id, after=after):
            yield event

    async def wake(self, run_id: str) -> None:
        """Have a worker look at a run now, as after a sign-in. It never lifts a pause."""
        await self._dispatcher.wake((await self._runs.root(run_id)).id)

    async def approve(
        self,
        action_id: str,
        *,
        approver_id: str,
        reason: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """``Agent.approve``, then wake the run."""
        return await self._woken(
            await self._agent.approve(
                action_id, approver_id=approver_id, reason=reason, inputs=inputs, groups=groups
            )
        )

    async def deny(
        self, action_id: str, *, approver_id: str, reason: str | None = None, groups: Iterable[str] = ()
    ) -> Action:
        """``Agent.deny``, then wake the run."""
        return await self._woken(
            await self._agent.deny(action_id, approver_id=approver_id, reason=reason, groups=groups)
        )

    async def settle(
        self,
        action_id: str,
        *,
        happened: bool,
        by: str,
        reason: str | None = None,
        groups: Iterable[str] = (),
    ) -> Action:
        """``Agent.settle``, then wake the run."""
        return await self._woken(
            await self._agent.settle(action_id, happened=happened, by=by, reason=reason, groups=groups)
        )

    async def answer(self, question_id: str, answer: Any, *, user_id: str | None = None) -> Action:
        """``Agent.answer``, then wake the run."""
        return await self._woken(await self._agent.answer(question_id, answer, user_id=user_id))

    async def work(
        self,
        *,
        deps: Any = None,
        concurrency: int = CONCURRENCY,
        grace: float = GRACE,
        recheck: float = RECHECK,
        on_ready: Callable[[], None] | None = None,
    ) -> None:
        """Be a worker for this agent until cancelled, then hand each run on within ``grace`` seconds.

        It drives ``concurrency`` runs at once, and looks at a waiting one at least every ``recheck`` seconds.
        ``on_ready`` is called once the store and Temporal have answered.
        """
        from handrail._fleet.worker import work

        _check_number("concurrency", concurrency, int, 1, 10_000)
        _check_number("grace", grace, float, 0, 86_400)
        _check_number("recheck", recheck, float, 0.1, 86_400)
        # Signals of its own, so that a stopping worker holds none of the agent's other runs.
        turns = Turns(self._runner.blueprint, Runs(self._store), deps, recheck)
        await work(self._dispatcher, turns, concurrency=concurrency, grace=grace, on_ready=on_ready)

    async def _woken(self, action: Action) -> Action:
        if run_id := action.run_id:
            await self._dispatcher.wake(run_id)
        return action

    async def _state(self, run_id: str, user_id: str | None) -> RunState:
        request = self._runner.continuation(run_id, user_id=user_id)
        state = await self._runs.get(run_id)
        check_same_run(self._runner.blueprint, request, state)
        return state

    async def _catch_up(self, run_id: str) -> None:
        """Wake a run for which something was decided with no signal."""
        entry = await self._store.get(ROSTER, run_id)
        if entry and entry.tag == IDLE:
            store, state = self._store, await self._runs.get(run_id)
            stays = state.finished or given_up(entry, state)
            if not stays and await can_move(store, state, await waits_of(self._runs, state)):
                await self._dispatcher.wake(run_id)

    async def _result(self, run_id: str) -> RunResult[Output]:
        store, state = self._store, await self._runs.get(run_id)
        while True:
            # Read before the events, so that a worker's last ones are never missed.
            entry = await store.get(ROSTER, run_id)
            driven = entry is None and await store.is_leased(stream_of(run_id))
            add_events(state, await store.read(stream_of(run_id), after=state.seq))
            if state.finished:
                return result_of(state, [], self._runner.blueprint.answer_type, [])
            if cause := given_up(entry, state):
                raise _stopped(run_id, f"was interrupted: {cause.rstrip('.')}")
            if not (driven or (entry and entry.tag == DUE)):
                pending = await waits_of(self._runs, state)
                if not await can_move(store, state, pending):
                    return result_of(state, pending, self._runner.blueprint.answer_type, [])
                if entry is None:
                    raise _stopped(run_id, "is not on the fleet, and nobody is driving it")
                await self._dispatcher.wake(run_id)
            await anyio.sleep(POLL_SECONDS)


def _stopped(run_id: str, why: str) -> RunError:
    error = RunError(f"Run {run_id} {why}. Call continue_run to take it on.")
    error.run_id = run_id
    return error


def _check_number(name: str, value: Any, kind: type, least: float, most: float) -> None:
    if type(value) not in (int, kind) or not least <= value <= most:
        what = "a whole number" if kind is int else "seconds"
        raise ConfigurationError(f"{name} is {value!r}. Give {what} from {least} to {most:,}.")
