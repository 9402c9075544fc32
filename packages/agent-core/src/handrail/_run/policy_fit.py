"""Holding an agent's policies against its tools, so that a misspelt name cannot switch a limit off."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from handrail._base.errors import ConfigurationError
from handrail._run.blueprint import Blueprint
from handrail._tools.toolbox import Delegation
from handrail_action_kernel import GateLike, PolicyError, Tool


def check_policy(gate: GateLike | None, tools: Iterable[Tool]) -> None:
    """Refuse a policy in which a limit nearly names one of the tools. Other gates name none."""
    if check_tools := getattr(gate, "check_tools", None):
        try:
            check_tools({tool.name: tool.input_schema for tool in tools}, strict=False)
        except PolicyError as error:
            raise ConfigurationError(str(error)) from None


def with_descendants(blueprint: Blueprint) -> Iterator[Blueprint]:
    """The agent and all the sub-agents that its policy holds for, each once."""
    seen, waiting = set(), [blueprint]
    while waiting:
        agent = waiting.pop()
        if id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            waiting += [tool.agent for tool in agent.toolbox.tools.values() if isinstance(tool, Delegation)]
