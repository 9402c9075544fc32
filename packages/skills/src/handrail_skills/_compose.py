"""Add skills to what an agent declares itself."""

from collections.abc import Iterable
from typing import Any

from ._errors import logger
from ._skill import LoadedSkill
from ._tools_file import tool_name


def compose_instructions(base: str, skills: Iterable[LoadedSkill]) -> str:
    """The agent's own instructions, then each skill's under a heading."""
    sections = [f"# Skill: {skill.name}\n\n{skill.instructions}" for skill in skills if skill.instructions]
    return "\n\n".join([base, *sections] if base else sections)


def compose_tools(own: Iterable[Any], skills: Iterable[LoadedSkill]) -> list[Any]:
    """The agent's own tools, then each skill's. The first of a name wins, and what lost is logged."""
    tools = list(own)
    owners = {tool_name(tool): "the agent" for tool in tools}
    for skill in skills:
        for tool in skill.tools:
            name = tool_name(tool)
            if name is not None and name in owners:
                logger.warning(
                    "Tool %r of skill %r is left out: %s has one of that name. Rename one to keep both.",
                    name,
                    skill.name,
                    owners[name],
                )
            else:
                owners[name] = f"skill {skill.name!r}"
                tools.append(tool)
    return tools


def compose_middleware(own: Iterable[Any], skills: Iterable[LoadedSkill]) -> list[Any]:
    """The agent's own middleware, then each skill's."""
    return [*own, *(each for skill in skills for each in skill.middleware)]
