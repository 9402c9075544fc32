"""What an inbox can do once it has the agent: drive and undo its runs, and hold calls against its code."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import anyio

from handrail._agent.agent import Agent, load_folder, runner_of
from handrail._base.errors import HandrailError, RunError
from handrail._journal.ids import stream_of
from handrail._journal.roster import is_driven
from handrail._journal.state import RunState
from handrail._run.lineage import Lineage
from handrail._run.runs import Runs
from handrail._run.undo import UndoResult, plan_undo
from handrail._run.voided import why_void
from handrail_action_kernel import Action, DamagedError, Ledger, Listed, StoreError

CUT_OFF = "inbox-cut-off"
"""The record space of the runs that an inbox was driving when it stopped."""
UNDOING = "inbox-undoing"
"""The record space of who asked to undo what of a run, until that is over."""
_ASK_SECONDS = 5
_ENDED = ("completed", "cancelled", "limit_reached")


class Steward:
    """With no agent, it drives nothing, and knows only what the store says."""

    def __init__(self, runs: Runs, agent: Agent[Any] | None) -> None:
        self._runs, self._store, self._agent = runs, runs.store, agent
        self._variants: dict[frozenset[tuple[str, str]], Agent[Any]] = {}
        """The agent's folder under each other choice of model that a run was begun with."""

    @property
    def has_agent(self) -> bool:
        return self._agent is not None

    def serves(self, state: RunState) -> bool:
        return self._agent is not None and state.start.agent == self._agent.name

    def elsewhere(self, state: RunState) -> str | None:
        """Return the folder that a run began in, if that is not this one. Its relative paths belong there."""
        folder: str = (state.start.source or {}).get("cwd", os.getcwd())
        return None if folder == os.getcwd() else folder

    async def go_on(self, run_id: str, *, lift_pause: bool = False) -> None:
        """Continue a run, unless it is another agent's or is paused."""
        state = await self._runs.find(run_id)
        if state and self.serves(state) and (lift_pause or state.status != "paused"):
            runner = runner_of(self.agent_for(state))
            await runner.drive(runner.continuation(run_id, user_id=state.user_id, lift_pause=lift_pause))

    def agent_for(self, state: RunState) -> Agent[Any]:
        """Return the agent, with the model that the command line began the run with."""
        assert self._agent
        if folder := self.elsewhere(state):
            raise RunError(f"It began in {folder}. Serve from there, or run: handrail continue {state.id}")
        own = runner_of(self._agent).blueprint.source
        flags = (state.start.source or {}).get("flags")
        if own is None or not flags or flags == own["flags"]:
            return self._agent
        choice = frozenset(flags.items())
        if choice not in self._variants:
            self._variants[choice] = load_folder(own["path"], {"store": self._store}, flags)
        return self._variants[choice]

    async def note_cut_off(self) -> None:
        """Leave the runs that are under way to the next inbox. One that a person interrupted stays so."""
        agents = [self._agent, *self._variants.values()] if self._agent else []
        with contextlib.suppress(StoreError):
            for run_id in [each for agent in agents for each in runner_of(agent).under_way]:
                if state := await self._runs.find(run_id):
                    agent = state.start.agent
                    await self._store.put(
                        CUT_OFF, run_id, {}, expected_version=None, user_id=state.user_id, tag=agent
                    )

    async def cut_off(self, running: Iterable[Listed]) -> set[tuple[str, int]]:
        """Return the id and version of each run whose process has died, or that a stopping inbox left."""
        assert self._agent
        name = self._agent.name
        rows = [row for row in running if row.agent == name]
        found = {(row.id, row.seq) for row in rows if not await is_driven(self._store, row.id)}
        for record in await self._store.records(CUT_OFF, tag=name):
            if not await is_driven(self._store, record.key):
                await self._store.delete(CUT_OFF, record.key)
                found.add((record.key, 0))
        return found

    async def why_void(self, action: Action) -> str | None:
        """Return why an action that waits for approval could not run if it got it."""
        if action.phase != "pending_approval":
            return None
        if (run_id := action.labels.get("root_run_id")) and not action.undoes:
            run = await self._store.view(lambda reader: reader.head(stream_of(run_id[:200])))
            if run and run.phase in _ENDED:
                return "Its run has ended."
        root = await self._root_served(action)
        if root is None:
            return None
        try:
            return await why_void(runner_of(self.agent_for(root)).blueprint, self._runs, action)
        except (HandrailError, DamagedError):  # Its model cannot be had here, or a part of it not be read.
            return None

    async def judge_of(self, action: Action) -> Ledger:
        """Return what can best say if an edit will pass: the agent's own tool and gates, else the record."""
        if root := await self._root_served(action):
            with anyio.move_on_after(_ASK_SECONDS), contextlib.suppress(HandrailError, DamagedError):
                lineage = Lineage(runner_of(self.agent_for(root)).blueprint, self._runs)
                if member := await lineage.member(action.labels["run_id"]):
                    return member.kernel
        return self._runs.ledger

    async def can_undo(self, action: Action) -> bool:
        if action.phase != "completed" or not action.declaration.undoable or action.undoes:
            return False
        root = await self._root_served(action)
        return root is not None and root.finished

    async def plan_undo(self, state: RunState, only: str | None) -> UndoResult:
        return await plan_undo(runner_of(self.agent_for(state)).blueprint, self._runs, state.id, only=only)

    async def undo(self, run_id: str, *, by: str, reason: str | None, only: str | None) -> None:
        """Undo a run, or one of its calls. What was asked for is kept while an undo waits for a person."""
        state = await self._runs.get(run_id)
        asked = {"by": by, "reason": reason, "only": only}
        await self._store.put(UNDOING, run_id, asked, expected_version=None, user_id=state.user_id)
        result = await runner_of(self.agent_for(state)).undo(run_id, by=by, reason=reason, only=only)
        if result.status != "waiting":
            await self._store.delete(UNDOING, run_id)

    async def go_on_undoing(self, undo_id: str, run_id: str) -> None:
        """Go on from an undo that a person has decided. One that was begun elsewhere leads to no other."""
        undo = await self._runs.ledger.latest(undo_id)
        if undo is None or undo.phase == "executing" or await self._root_served(undo) is None:
            return
        record = await self._store.get(UNDOING, run_id)
        if undo.phase not in ("proposed", "approved", "completed"):
            await self._store.delete(UNDOING, run_id)
        elif record and record.value["only"] in (None, undo.undoes):
            await self.undo(run_id, **record.value)
        else:
            agent = self.agent_for(await self._runs.get(run_id))
            await runner_of(agent).undo(run_id, by=undo.proposed_by, only=undo.undoes)

    async def aclose(self) -> None:
        while self._variants:
            await self._variants.popitem()[1].adestroy()

    async def _root_served(self, action: Action) -> RunState | None:
        """Return the root run of an action, if it can be driven here."""
        run_id = action.labels.get("root_run_id")
        try:
            root = await self._runs.find(run_id) if run_id and self._agent else None
        except (DamagedError, RunError):  # Its own page says so.
            return None
        return root if root and self.serves(root) and not self.elsewhere(root) else None
