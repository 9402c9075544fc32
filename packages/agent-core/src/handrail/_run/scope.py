"""One run while it is being driven: the parts that its steps work with."""

from __future__ import annotations

from typing import Any

from handrail._base.files import user_storage
from handrail._journal.journal import Journal
from handrail._journal.state import RunState
from handrail._run.attachments import FileReader
from handrail._run.authority import Authority
from handrail._run.blueprint import Blueprint
from handrail._run.equipment import Equipment, equip
from handrail._run.limits import Limits, under
from handrail._run.middleware import RunInfo
from handrail._run.repeats import Repeats
from handrail._run.request import RunRequest
from handrail._run.runs import Runs
from handrail._run.spending import Spending
from handrail._run.timer import Timer
from handrail_action_kernel import ActionKernel


class Scope:
    equipment: Equipment
    kernel: ActionKernel
    """These two are there once ``equip`` has run."""

    def __init__(
        self, blueprint: Blueprint, runs: Runs, request: RunRequest, journal: Journal, parent: Scope | None
    ) -> None:
        state = journal.state
        self.blueprint, self.runs, self.request, self.journal = blueprint, runs, request, journal
        self.parent = parent
        self.deps: Any = request.deps
        if parent:
            self.limits: Limits = under(parent.limits, blueprint.limits)
            self.authority: Authority = parent.authority.of_child(blueprint)
        else:
            self.limits = blueprint.limits or Limits()
            self.authority = Authority.of_root(blueprint, runs.store, state.user_id)
        self.spending: Spending = Spending(self.limits, parent.spending if parent else None)
        seconds = None if self.limits.time is None else self.limits.time - state.seconds
        self.timer: Timer = Timer(seconds, parent.timer if parent else None)
        self.repeats: Repeats = Repeats(runs.ledger, parent.repeats if parent else None)
        self.warnings: list[str] = parent.warnings if parent else []
        self.storage = user_storage(runs.store, state.user_id)
        self.files = FileReader(self.storage)
        self.context = {**blueprint.context, **state.start.context, "user_id": state.user_id}
        self.template = blueprint.instructions.bound(self.context, shared=not state.start.context)

    @property
    def root(self) -> Scope:
        return self.parent.root if self.parent else self

    @property
    def state(self) -> RunState:
        return self.journal.state

    @property
    def info(self) -> RunInfo:
        state = self.state
        return RunInfo(
            run_id=state.id,
            user_id=state.user_id,
            agents=self.authority.agents,
            step=state.step,
            deps=self.deps,
            session_id=self.root.state.start.session_id,
            context=state.start.context,
        )

    async def equip(self) -> None:
        """Gather the tools and middleware that the run has now."""
        skills = self.state.conversation.skills
        self.equipment = await equip(self.blueprint, self.authority.connectors, skills, self.authority.gates)
        if make_kernel := self.root.request.make_kernel:
            self.kernel = make_kernel(self.authority, self.equipment.toolbox)
        else:
            self.kernel = self.authority.kernel(self.equipment.toolbox.registry, self.runs.store)
