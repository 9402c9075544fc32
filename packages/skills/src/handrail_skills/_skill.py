"""Load a skill's folder, and say what it brings."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ._code.tools_file import run_tools_file, tool_name
from ._errors import Problem, SkillToolsError, StrPath, logger
from ._files.digests import Pin, digest_files, digest_of_skill
from ._files.resources import SkillResource, list_resources, read_resource
from ._manifest.document import find_skill_file, read_document
from ._manifest.manifest import SkillManifest, instructions_of, read_manifest

TOOLS_FILE = "tools.py"


@dataclass(frozen=True, eq=False)
class LoadedSkill:
    """A skill, ready to compose. ``warnings`` say what had to be mended or left out."""

    manifest: SkillManifest
    instructions: str
    dir: Path
    tools: list[Any]
    middleware: list[Any]
    resources: list[SkillResource]
    warnings: list[Problem]
    _pin: Pin | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        """The manifest's name."""
        return self.manifest.name

    @cached_property
    def digest(self) -> str:
        """One digest of all its files: the lock's, or else of the folder when this is first read."""
        return digest_of_skill(self._pin.files if self._pin else digest_files(self.dir))

    def verify(self) -> None:
        """Raise ``SkillLockError`` if it was loaded under a lock, and its folder has changed since."""
        if self._pin:
            self._pin.check_folder(self.dir)

    def read_resource(self, path: StrPath) -> str:
        """The text of one of ``resources``, by its name. Any other path raises ``SkillResourceError``."""
        return read_resource(self.name, self.dir, self.resources, path, self._pin)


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
    return load_pinned(dir, None, load_tools, tools_file)


def load_pinned(dir: StrPath, pin: Pin | None, load_tools: bool, tools_file: StrPath) -> LoadedSkill:
    """As ``load_skill``, and with a pin nothing runs or is returned that differs from it."""
    file = find_skill_file(dir)
    document = read_document(file)
    folder = Path(os.path.abspath(file.parent))
    if pin:
        pin.check_folder(folder)
    manifest, warnings, _ = read_manifest(document, on_disk=True)
    tools_path = Path(os.path.normpath(folder / tools_file))
    if not tools_path.is_relative_to(folder):
        raise SkillToolsError(
            f"Skill {manifest.name!r}: {tools_path} is outside its folder. Name a file inside it."
        )
    resources = list_resources(folder, (folder / file.name, tools_path), warnings)
    check = partial(_check_module, pin, folder, tools_path.parent) if pin else None
    tools, middleware = _tools(manifest.name, tools_path, warnings, check) if load_tools else ([], [])
    for warning in warnings:
        logger.warning("%s", warning)
    return LoadedSkill(
        manifest, instructions_of(document), folder, tools, middleware, resources, warnings, pin
    )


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


def _check_module(pin: Pin, folder: Path, home: Path, name: str, source: bytes) -> None:
    pin.check_file(folder, (home / name).relative_to(folder).as_posix(), source)


def _tools(
    skill: str, path: Path, warnings: list[Problem], check: Callable[[str, bytes], None] | None
) -> tuple[list[Any], list[Any]]:
    if not os.path.lexists(path):
        if path.name != TOOLS_FILE:
            warnings.append(Problem(path, 1, "There is no such tools file.", "Check 'tools_file'."))
        return [], []
    try:
        tools, middleware = run_tools_file(path, check)
    except SkillToolsError as error:
        raise SkillToolsError(f"Skill {skill!r}: {error}") from error.__cause__
    if not tools and not middleware:
        warnings.append(Problem(path, 1, "The file exports no tools.", "Name plain functions in '__all__'."))
    return tools, middleware
