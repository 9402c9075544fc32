"""The tools and middleware of a run, which grow as its model loads skills."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail._connectors.tools import connector_tools
from handrail._connectors.view import ConnectorView
from handrail._run.blueprint import Blueprint
from handrail._run.middleware import hooks
from handrail._run.policy_fit import check_policy
from handrail._tools.toolbox import Toolbox
from handrail_action_kernel import GateLike, Tool

log = logging.getLogger("handrail")


@dataclass(frozen=True)
class Equipment:
    toolbox: Toolbox
    model_hooks: tuple[Callable[..., Any], ...]
    tool_hooks: tuple[Callable[..., Any], ...]
    skills: tuple[str, ...] = ()
    served: tuple[Tool, ...] = ()
    """The tools that the servers listed, which may change in mid-run."""


async def served_tools(blueprint: Blueprint) -> tuple[Tool, ...]:
    return tuple([tool for server in blueprint.servers for tool in await server._tools()])


async def equip(
    blueprint: Blueprint, connectors: ConnectorView, skills: Sequence[str], gates: Sequence[GateLike] = ()
) -> Equipment:
    """Return the agent's tools and middleware, with those of its servers, connectors and loaded skills."""
    served = await served_tools(blueprint)
    # Names that clash from the start are the host's mistake. A tool that comes later must not end the run.
    first = {tool for server in blueprint.servers for tool in server._first_tools()}
    toolbox = blueprint.toolbox.plus([tool for tool in served if tool in first])
    if first:  # The other tools were checked when the agent was built.
        for gate in gates:
            check_policy(gate, toolbox.tools.values())
    later = {tool.name: tool for tool in served if tool not in first}
    for name in later.keys() & toolbox.tools.keys():
        log.warning("An MCP server's new tool %r is left out, because its name is taken.", name)
    toolbox = toolbox.plus([tool for name, tool in later.items() if name not in toolbox.tools])
    toolbox = toolbox.plus([t for t in await connector_tools(connectors) if t.name not in toolbox.tools])
    model_hooks, tool_hooks = blueprint.model_hooks, blueprint.tool_hooks
    for skill, tools in blueprint.library.loaded(skills) if blueprint.library else ():
        for name in {tool.name for tool in tools} & set(toolbox.tools):
            log.warning("Tool %r of skill %r is left out, because its name is taken.", name, skill.name)
        toolbox = toolbox.plus([tool for tool in tools if tool.name not in toolbox.tools])
        model_hooks += hooks(skill.middleware, "wrap_model_call")
        tool_hooks += hooks(skill.middleware, "wrap_tool_call")
    return Equipment(toolbox, model_hooks, tool_hooks, tuple(skills), served)
