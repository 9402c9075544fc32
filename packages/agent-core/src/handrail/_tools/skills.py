"""Skills that the model loads when it needs them, and the scripts of skills."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from handrail._tools.foreign import as_kernel_tool
from handrail_action_kernel import Tool, ToolContext, ToolError, tool
from handrail_skills import LoadedSkill, SkillError, SkillRegistry

LOAD_TOOL = "load_skill"
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".js": "node", ".mjs": "node"}
_SYSTEM_PROGRAMS = ("/bin", "/usr/bin", "/usr/local/bin")

log = logging.getLogger("handrail")
_reads = tool(sandbox="read", effects=[], permissions=["fs.read"])


class SkillLibrary:
    """A registry as an agent uses it. A skill's code is imported when a run first loads it."""

    def __init__(self, registry: SkillRegistry) -> None:
        self._registry = registry
        self._loaded: dict[str, tuple[LoadedSkill, list[Tool]]] = {}

    @property
    def folders(self) -> list[Path]:
        return [entry.dir for entry in self._registry.list()]

    def catalog(self) -> str:
        return (
            f"# Skills\n\nWhen one of these fits the task, call {LOAD_TOOL} first and follow it.\n\n"
            + self._registry.catalog()
        )

    def tools(self) -> list[Tool]:
        search, describe, _ = self._registry.as_tools()

        def load_skill(name: str) -> str:
            if self._is_open(name):
                try:
                    self._load(name)
                except SkillError as error:
                    raise ToolError(str(error)) from error
                return describe(name)
            raise ToolError(describe(name).removeprefix("Error: "))

        load_skill.__doc__ = describe.__doc__
        return [_reads(search), _reads(load_skill)]

    def loaded(self, names: Sequence[str]) -> list[tuple[LoadedSkill, list[Tool]]]:
        """Return the skills that a conversation has loaded, with their tools."""
        for name in names:
            if not self._is_open(name):
                log.warning("The skill %r was loaded earlier, but is no longer in the registry.", name)
        return [self._load(name) for name in names if self._is_open(name)]

    def find(self, name: str) -> LoadedSkill | None:
        return self._registry.load(name, load_tools=False) if self._is_open(name) else None

    def _is_open(self, name: str) -> bool:
        return any(e.name == name and not e.manifest.disable_model_invocation for e in self._registry.list())

    def _load(self, name: str) -> tuple[LoadedSkill, list[Tool]]:
        if name not in self._loaded:
            skill = self._registry.load(name)
            self._loaded[name] = skill, [as_kernel_tool(each) for each in skill.tools]
        return self._loaded[name]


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
        found = find(skill)
        scripts = {r.name: Path(r.path) for r in found.resources if Path(r.name).suffix in _INTERPRETERS}
        if path not in scripts:
            raise ToolError(f"{skill} has no script {path!r}. It has: {', '.join(scripts) or 'none'}.")
        command = [_INTERPRETERS[scripts[path].suffix], str(scripts[path]), *(arguments or ())]
        done = await ctx.run(command, readable=[found.dir])
        return {"exit_status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

    return run_skill_script
