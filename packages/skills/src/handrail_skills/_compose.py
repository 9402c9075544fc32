"""Add skills to what an agent declares itself."""

import re
from collections.abc import Iterable
from typing import Any

from ._code.tools_file import tool_name
from ._errors import logger
from ._skill import LoadedSkill
from ._text import one_line

_RESOURCES_SHOWN = 200
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\{baseDir\}")


def describe_skill(skill: LoadedSkill) -> str:
    """What a model is told when it loads a skill: the instructions, the folder and the resources."""
    lines = [_instructions(skill) or skill.manifest.description, "", _folder_note(skill)]
    if skill.resources:
        lines.append("Resources, which read_skill_resource can read:")
        lines += [f"- {one_line(resource.name)}" for resource in skill.resources[:_RESOURCES_SHOWN]]
    if len(skill.resources) > _RESOURCES_SHOWN:
        lines.append(f"({len(skill.resources) - _RESOURCES_SHOWN} more)")
    return "\n".join(lines)


def compose_instructions(base: str, skills: Iterable[LoadedSkill]) -> str:
    """The agent's own instructions, then each skill's under a heading."""
    sections = [_section(skill) for skill in skills if skill.instructions]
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


def _section(skill: LoadedSkill) -> str:
    place = f"{_folder_note(skill)}\n\n" if skill.resources else ""
    return f"# Skill: {skill.name}\n\n{place}{_instructions(skill)}"


def _instructions(skill: LoadedSkill) -> str:
    return _OWN_FOLDER.sub(lambda _: str(skill.dir), skill.instructions)


def _folder_note(skill: LoadedSkill) -> str:
    return f"This skill's relative paths start at its folder: {one_line(str(skill.dir))}"
