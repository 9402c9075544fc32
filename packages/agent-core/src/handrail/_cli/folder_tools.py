"""What ``handrail-gate check --agent`` learns of an agent folder. The kernel finds it as an entry point."""

from __future__ import annotations

from typing import Any

from handrail._agent.agent import load_folder, runner_of
from handrail._agent.folder import policy_file
from handrail._base.errors import HandrailError
from handrail._run.authority import Authority
from handrail._run.blueprint import Blueprint
from handrail._run.equipment import equip
from handrail._run.policy_fit import with_descendants
from handrail.testing import ScriptedModel
from handrail_action_kernel import InputError, Policy, Store, block_on
from handrail_skills import SkillError


class _Unused(ScriptedModel):
    """Stands in for every agent's model, so that no key is needed."""

    replays_sub_agents = True


def folder_tools(folder: str) -> tuple[str | None, dict[str, Any]]:
    """Return the folder's policy file, and the schema of each tool that the agent or a sub-agent can get."""
    try:
        schemas = block_on(_schemas(folder))
        own = policy_file(folder)
    except (HandrailError, SkillError) as error:
        raise InputError(str(error)) from None
    return (str(own) if own else None), schemas


async def _schemas(folder: str) -> dict[str, Any]:
    store = Store()
    agent = load_folder(folder, {"model": _Unused([]), "policy": Policy.allow_all(), "store": store})
    try:
        schemas: dict[str, Any] = {}
        for each in with_descendants(runner_of(agent).blueprint):
            schemas = await _schemas_of(each, store) | schemas
        return schemas
    finally:
        await agent.adestroy()


async def _schemas_of(agent: Blueprint, store: Store) -> dict[str, Any]:
    connectors = Authority.of_root(agent, store, None).connectors
    equipment = await equip(agent, connectors, agent.library.names if agent.library else ())
    return {name: tool.input_schema for name, tool in equipment.toolbox.tools.items()}
