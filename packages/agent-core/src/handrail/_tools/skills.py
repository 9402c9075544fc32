"""Skills that the model loads when it needs them, and the scripts of skills."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anyio

from handrail._tools.foreign import as_kernel_tool
from handrail_action_kernel import Tool, ToolContext, ToolError, tool
from handrail_skills import (
    LoadedSkill,
    SkillError,
    SkillLockError,
    SkillNotFoundError,
    SkillRegistry,
    describe_skill,
)

LOAD_TOOL = "load_skill"
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".js": "node", ".mjs": "node"}
_SYSTEM_PROGRAMS = ("/bin", "/usr/bin", "/usr/local/bin")

log = logging.getLogger("handrail")


class SkillReader(Tool):
    """A tool that gives the model more of the agent's own instructions."""


def _reads(function: Callable[..., Any]) -> Tool:
    return SkillReader(function=function, sandbox="read", effects=[], permissions=["fs.read"])


class SkillLibrary:
    """A registry as an agent uses it. A skill's code is imported when a run first loads it."""

    def __init__(self, registry: SkillRegistry) -> None:
        self._registry = registry
        self._loaded: dict[str, tuple[LoadedSkill, list[Tool]]] = {}
        self._digests: dict[str, str | None] = {}

    @property
    def folders(self) -> list[Path]:
        return [entry.dir for entry in self._registry.list()]

    @property
    def names(self) -> list[str]:
        """The skills that a model may load."""
        return [entry.name for entry in self._registry.list() if self._is_open(entry.name)]

    def catalog(self) -> str:
        return (
            f"# Skills\n\nWhen one of these fits the task, call {LOAD_TOOL} first and follow it.\n\n"
            + self._registry.catalog()
        )

    def tools(self) -> list[Tool]:
        search, describe, _ = self._registry.as_tools()

        def load_skill(name: str) -> str:
            if not self._is_open(name):
                raise ToolError(describe(name).removeprefix("Error: "))
            try:
                return describe_skill(self._load_afresh(name))
            except SkillError as error:
                raise ToolError(str(error)) from error

        load_skill.__doc__ = describe.__doc__
        return [_reads(search), _reads(load_skill)]

    def loaded(self, names: Sequence[str]) -> list[tuple[LoadedSkill, list[Tool]]]:
        """Return the skills that a conversation has loaded, with their tools."""
        skills = []
        for name in names:
            if not self._is_open(name):
                log.warning("The skill %r was loaded earlier, but is no longer in the registry.", name)
                continue
            try:
                if name not in self._loaded:
                    self._load_afresh(name)
                skills.append(self._loaded[name])
            except (SkillLockError, SkillNotFoundError) as error:
                log.warning("The skill %r was loaded earlier, but is now left out. %s", name, error)
        return skills

    def digest(self, name: str) -> str | None:
        """Return the digest that a skill had when it was last loaded."""
        self.loaded([name])
        return self._digests.get(name)

    def find(self, name: str) -> LoadedSkill | None:
        if not self._is_open(name):
            return None
        skill = self._registry.load(name, load_tools=False)
        return None if skill.manifest.disable_model_invocation else skill

    def _is_open(self, name: str) -> bool:
        entry = self._registry.get(name)
        return entry is not None and not entry.manifest.disable_model_invocation

    def _load_afresh(self, name: str) -> LoadedSkill:
        """Read the skill as it is now. Its code runs again only if its files have changed."""
        found = self.find(name)
        if found is None:
            raise SkillNotFoundError(f"There is no skill named {name!r}.")
        digest = digest_of(found)
        if name not in self._loaded or digest != self._digests[name]:
            skill = self._registry.load(name)
            tools = [as_kernel_tool(each) for each in skill.tools]
            self._digests[name] = digest
            self._loaded[name] = skill, tools
        return found


def digest_of(skill: LoadedSkill) -> str | None:
    """Return a skill's digest for the record. Without a lock, a file that cannot be read stops nothing."""
    try:
        return skill.digest
    except SkillError as error:
        log.warning("The skill %r is recorded without a digest. %s", skill.name, error)
        return None


def skill_tools(composed: Sequence[LoadedSkill], library: SkillLibrary | None) -> list[Tool]:
    """Return the tools through which a model reaches these skills, as far as they have any use."""

    def find(name: str) -> LoadedSkill:
        found = next((skill for skill in composed if skill.name == name), None)
        found = found or (library.find(name) if library else None)
        if found is None:
            raise ToolError(f"There is no skill named {name!r}.")
        return found

    def read_skill_resource(name: str, path: str) -> str:
        """Read a text file of the named skill, such as references/limits.md."""
        try:
            return find(name).read_resource(path)
        except SkillError as error:
            raise ToolError(str(error)) from error

    tools = library.tools() if library else []
    if library or any(skill.resources for skill in composed):
        tools.append(_reads(read_skill_resource))
    folders = [*(skill.dir for skill in composed), *(library.folders if library else ())]
    if any(path.suffix in _INTERPRETERS for folder in folders for path in (folder / "scripts").rglob("*")):
        tools.append(_script_tool(find))
    return tools


def _script_tool(find: Callable[[str], LoadedSkill]) -> Tool:
    """Return the one way in which a skill's scripts run: gated, and in the sandbox with no network."""

    @tool(
        sandbox="controlled-shell",
        effects=["world_state_change"],
        permissions=["fs.read", "fs.write", "shell.exec"],
        commands=[sys.executable, *_SYSTEM_PROGRAMS],
    )
    async def run_skill_script(
        skill: str, path: str, ctx: ToolContext, arguments: list[str] | None = None
    ) -> dict[str, Any]:
        """Run one of a skill's scripts, such as scripts/convert.py, in the project folder."""
        try:
            found = await anyio.to_thread.run_sync(find, skill)
            await anyio.to_thread.run_sync(found.verify)
        except SkillError as error:
            raise ToolError(str(error)) from error
        scripts = {r.path: r.name for r in found.resources if r.path.suffix in _INTERPRETERS}
        script = Path(os.path.normpath(found.dir / path.replace("\\", "/")))
        if script not in scripts:
            raise ToolError(
                f"{skill} has no script {path!r}. It has: {', '.join(scripts.values()) or 'none'}."
            )
        command = [_INTERPRETERS[script.suffix], str(script), *(arguments or ())]
        done = await ctx.run(command, readable=[found.dir])
        return {"exit_status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

    return run_skill_script
