"""What ``handrail-gate check --agent`` learns of an agent folder. The kernel finds it as an entry point."""

from __future__ import annotations

from typing import Any

from handrail._agent.agent import runner_of
from handrail._agent.folder import policy_file
from handrail._base.errors import HandrailError
from handrail._cli.options import load_without_model
from handrail._run.authority import Authority
from handrail._run.blueprint import Blueprint
from handrail._run.equipment import equip
from handrail._run.policy_fit import with_descendants
from handrail_action_kernel import InputError, Policy, Store
from handrail_action_kernel.internal import block_on
from handrail_skills import SkillError


def folder_tools(folder: str) -> tuple[str | None, dict[str, Any]]:
    """Return the folder's policy file, and its tools' schemas."""
    try:
        agent = load_without_model(folder, policy=Policy.allow_all(), store=":memory:")
        try:
            schemas = block_on(tool_schemas(runner_of(agent).blueprint))
        finally:
            agent.destroy()
        own = policy_file(folder)
    except (HandrailError, SkillError) as error:
        raise InputError(str(error)) from None
    return (str(own) if own else None), schemas


async def tool_schemas(root: Blueprint) -> dict[str, Any]:
    """Return the schema of each tool that an agent or one of its sub-agents can get."""
    store = Store()
    schemas: dict[str, Any] = {}
    for agent in with_descendants(root):
        connectors = Authority.of_root(agent, store, None).connectors
        equipment = await equip(agent, connectors, agent.library.names if agent.library else ())
        schemas = {name: tool.input_schema for name, tool in equipment.toolbox.tools.items()} | schemas
    return schemas
