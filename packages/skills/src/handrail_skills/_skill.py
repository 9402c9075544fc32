"""Load a skill's folder, and say what it brings."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._document import find_skill_file, read_document
from ._errors import Problem, SkillToolsError, StrPath, logger
from ._manifest import SkillManifest, instructions_of, read_manifest
from ._resources import SkillResource, list_resources, read_resource
from ._tools_file import load_tools_file, tool_name

TOOLS_FILE = "tools.py"


@dataclass(frozen=True, slots=True, eq=False)
class LoadedSkill:
    """A skill, ready to compose. ``warnings`` say what had to be mended or left out."""

    manifest: SkillManifest
    instructions: str
    dir: Path
    tools: list[Any]
    middleware: list[Any]
    resources: list[SkillResource]
    warnings: list[Problem]

    @property
    def name(self) -> str:
        """The manifest's name."""
        return self.manifest.name

    def read_resource(self, path: StrPath) -> str:
        """The text of one of ``resources``, by its name. Any other path raises ``SkillResourceError``."""
        return read_resource(self.name, self.dir, self.resources, path)


@dataclass(frozen=True, slots=True)
class SkillSurface:
    """What composing a skill would add to an agent."""

    name: str
    description: str
    instructions_chars: int
    tool_names: list[str]
    resource_names: list[str]


def load_skill(dir: StrPath, *, load_tools: bool = True, tools_file: StrPath = TOOLS_FILE) -> LoadedSkill:
    """Read a skill's folder as it is now. This runs its tools file, unless ``load_tools`` is false."""
    file = find_skill_file(dir)
    document = read_document(file)
    manifest, warnings, _ = read_manifest(document, on_disk=True)
    folder = Path(os.path.abspath(file.parent))
    tools_path = Path(os.path.normpath(folder / tools_file))
    if not tools_path.is_relative_to(folder):
        raise SkillToolsError(
            f"Skill {manifest.name!r}: {tools_path} is outside its folder. Name a file inside it."
        )
    resources = list_resources(folder, (folder / file.name, tools_path), warnings)
    tools, middleware = _tools(manifest.name, tools_path, warnings) if load_tools else ([], [])
    for warning in warnings:
        logger.warning("%s", warning)
    return LoadedSkill(manifest, instructions_of(document), folder, tools, middleware, resources, warnings)


def load_skills(
    dirs: Iterable[StrPath], *, load_tools: bool = True, tools_file: StrPath = TOOLS_FILE
) -> list[LoadedSkill]:
    """Load each of several skill folders, in order."""
    if isinstance(dirs, str | os.PathLike):
        raise TypeError(
            "load_skills takes a list of skill folders. To scan one root, use SkillRegistry.discover."
        )
    return [load_skill(each, load_tools=load_tools, tools_file=tools_file) for each in dirs]


def surface(skill: LoadedSkill) -> SkillSurface:
    """The size of a skill's instructions, and the names of its tools and resources."""
    return SkillSurface(
        skill.name,
        skill.manifest.description,
        len(skill.instructions),
        [tool_name(tool) or type(tool).__name__ for tool in skill.tools],
        [resource.name for resource in skill.resources],
    )


def surface_all(skills: Iterable[LoadedSkill]) -> list[SkillSurface]:
    """The surface of each skill."""
    return [surface(skill) for skill in skills]


def _tools(skill: str, path: Path, warnings: list[Problem]) -> tuple[list[Any], list[Any]]:
    if not os.path.lexists(path):
        if path.name != TOOLS_FILE:
            warnings.append(Problem(path, 1, "There is no such tools file.", "Check 'tools_file'."))
        return [], []
    try:
        tools, middleware = load_tools_file(path)
    except SkillToolsError as error:
        raise SkillToolsError(f"Skill {skill!r}: {error}") from error.__cause__
    if not tools and not middleware:
        warnings.append(Problem(path, 1, "The file exports no tools.", "Name plain functions in '__all__'."))
    return tools, middleware
