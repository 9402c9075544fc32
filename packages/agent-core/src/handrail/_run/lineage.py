"""The present code's agent for each run of a recorded tree, to act on the run without driving it."""

from __future__ import annotations

from dataclasses import dataclass

from handrail._base.errors import RunError
from handrail._journal import sessions
from handrail._journal.reading import fold, read_events
from handrail._journal.state import RunState
from handrail._run.authority import Authority
from handrail._run.blueprint import Blueprint
from handrail._run.equipment import equip
from handrail._run.runs import Runs
from handrail._tools.toolbox import Delegation, Toolbox
from handrail_action_kernel import ActionKernel


@dataclass(frozen=True, kw_only=True)
class Member:
    """One run of the tree, with what it would act under if it were driven now."""

    state: RunState
    blueprint: Blueprint
    authority: Authority
    toolbox: Toolbox
    kernel: ActionKernel
    parent: Member | None

    @property
    def root(self) -> Member:
        return self.parent.root if self.parent else self


class Lineage:
    def __init__(self, blueprint: Blueprint, runs: Runs) -> None:
        self._blueprint, self._runs = blueprint, runs
        self._members: dict[str, Member | None] = {}

    async def member(self, run_id: str) -> Member | None:
        """Return ``None`` for the run of a sub-agent that this code no longer has."""
        if run_id not in self._members:
            self._members[run_id] = await self._find(run_id)
        return self._members[run_id]

    async def _find(self, run_id: str) -> Member | None:
        store = self._runs.store
        stored = await read_events(store, run_id)
        state = fold(run_id, stored)
        if state.start.session_id is not None:  # Earlier turns may have loaded skills.
            state = await sessions.fold_with_history(store, run_id, stored)
        parent = None
        if parent_id := run_id.rpartition(".")[0]:
            parent = await self.member(parent_id)
            blueprint = await self._sub_agent(parent, state) if parent else None
            if parent is None or blueprint is None:
                return None
            authority = parent.authority.of_child(blueprint)
        else:
            blueprint = self._blueprint
            if state.start.agent != blueprint.name:
                raise RunError(
                    f"Run {run_id} belongs to the agent {state.start.agent!r}, not {blueprint.name!r}. "
                    "Use that agent."
                )
            authority = Authority.of_root(blueprint, store, state.user_id)
        toolbox = (await equip(blueprint, authority.connectors, state.conversation.skills)).toolbox
        kernel = authority.kernel(toolbox.registry, store)
        return Member(
            state=state,
            blueprint=blueprint,
            authority=authority,
            toolbox=toolbox,
            kernel=kernel,
            parent=parent,
        )

    async def _sub_agent(self, parent: Member, child: RunState) -> Blueprint | None:
        call = await self._runs.ledger.find(child.called_by or "")
        tool = parent.toolbox.tools.get(call.tool) if call else None
        return tool.agent if isinstance(tool, Delegation) else None
