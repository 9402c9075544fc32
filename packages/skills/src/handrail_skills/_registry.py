"""Index skills by their frontmatter, and load one when it is asked for."""

import builtins
import difflib
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ._catalog import catalog_entry, one_line, write_catalog
from ._discovery import OnError, SkillEntry, report, scan
from ._errors import SkillError, SkillNotFoundError, StrPath, logger
from ._skill import TOOLS_FILE, LoadedSkill, load_skill

if TYPE_CHECKING:
    from ._search import SearchIndex

_RESULTS_FOR_MODEL = 8
_RESOURCES_FOR_MODEL = 200


class SkillRegistry:
    """The skills under the roots that ``discover`` was given."""

    def __init__(self) -> None:
        self._roots: dict[str, dict[str, SkillEntry]] = {}
        self._folders: dict[str, SkillEntry] = {}
        self._entries: dict[str, SkillEntry] = {}
        self._index: SearchIndex | None = None
        self._lock = threading.Lock()

    def discover(
        self, *roots: StrPath | Iterable[StrPath], on_error: OnError | None = None
    ) -> builtins.list[SkillEntry]:
        """Index the skills under each root, and return them. Only frontmatter is read, and no code runs.

        Scanning a root again replaces what it gave before. Of two skills with one name, the one in the
        earlier root wins. Whatever is skipped goes to ``on_error(error, path)``, or else to the log.
        """
        skipped = on_error if on_error is not None else _log_skipped
        paths = [path for root in roots for path in ([root] if isinstance(root, str | os.PathLike) else root)]
        folders = dict.fromkeys(os.path.abspath(os.path.expanduser(path)) for path in paths)
        scans = {folder: scan(folder, skipped) for folder in folders}
        fresh = dict.fromkeys(real for found in scans.values() for real in found)
        with self._lock:
            losers = self._merge(scans)
            clashes = [(self._entries[loser.name], loser) for loser in losers]
            read = (self._folders[real] for real in fresh)
            won = [entry for entry in read if self._entries[entry.name] is entry]
        for winner, loser in clashes:
            message = f"The name {loser.name!r} is already taken by {winner.dir}."
            report(skipped, loser.dir / "SKILL.md", message, "Rename one of the two.")
        return won

    def _merge(self, scans: dict[str, dict[str, SkillEntry]]) -> builtins.list[SkillEntry]:
        """Take in some roots' skills, and return those that lost their name to another."""
        is_new = all(
            root not in self._roots and self._folders.keys().isdisjoint(found)
            for root, found in scans.items()
        )
        if is_new:
            folders, entries, adding = self._folders, self._entries, scans
        else:
            # A root inside or around a rescanned one holds the same skills, and must not keep stale ones.
            for root in self._roots.keys() - scans.keys():
                if any(_overlap(root, other) for other in scans):
                    self._roots[root] = scan(root, lambda error, path: None)
            folders, entries, adding = {}, {}, self._roots
        self._roots.update(scans)
        losers = []
        for found in adding.values():
            for real, entry in found.items():
                if (
                    folders.setdefault(real, entry) is entry
                    and entries.setdefault(entry.name, entry) is not entry
                ):
                    losers.append(entry)
        self._folders, self._entries, self._index = folders, entries, None
        return losers

    def list(self) -> builtins.list[SkillEntry]:
        """Every skill, by root and then by path."""
        return [*self._entries.values()]

    def load(self, name: str, *, load_tools: bool = True, tools_file: StrPath = TOOLS_FILE) -> LoadedSkill:
        """Load a skill by name, as ``load_skill`` does."""
        return load_skill(self._find(name, for_model=False).dir, load_tools=load_tools, tools_file=tools_file)

    def search(self, query: str, limit: int = 5) -> builtins.list[SkillEntry]:
        """The skills that best match some plain words, best first."""
        if limit < 0:
            raise ValueError(f"limit is {limit}. Give 0 or more.")
        return self._search_index().search(query, limit, for_model=False)

    def catalog(self, max_chars: int | None = 8000) -> str:
        """One line a skill, for a prompt: whole entries only, and a count of those that did not fit.

        Skills with ``disable-model-invocation`` are neither shown nor counted.
        """
        manifests = [entry.manifest for entry in self.list()]
        return write_catalog([each for each in manifests if not each.disable_model_invocation], max_chars)

    def as_tools(self) -> builtins.list[Callable[..., str]]:
        """``search_skills``, ``load_skill`` and ``read_skill_resource``, as plain functions for a model.

        They run no skill's code and do not reach skills with ``disable-model-invocation``. A wrong name or
        path is answered in words, so that the model can try again under any framework.
        """

        def search_skills(query: str) -> str:
            """Find skills for a task. Gives the best matches first, each with its name and when to use it.

            Args:
                query: A few words about the task.
            """
            found = self._search_index().search(query, _RESULTS_FOR_MODEL, for_model=True)
            return (
                "\n".join(catalog_entry(each.manifest) for each in found)
                or "No skill matches. Try other words."
            )

        def load_skill(name: str) -> str:
            """Get a skill's instructions and the list of its resources. Do this before using the skill.

            Args:
                name: The skill's name, as the catalog or a search gave it.
            """
            try:
                return _for_model(self._load_for_model(name))
            except SkillError as error:
                return f"Error: {error}"

        def read_skill_resource(name: str, path: str) -> str:
            """Read a text file that belongs to a skill.

            Args:
                name: The skill's name.
                path: The file's path within the skill, such as references/limits.md.
            """
            try:
                return self._load_for_model(name).read_resource(path)
            except SkillError as error:
                return f"Error: {error}"

        return [search_skills, load_skill, read_skill_resource]

    def _load_for_model(self, name: str) -> LoadedSkill:
        skill = load_skill(self._find(name, for_model=True).dir, load_tools=False)
        if skill.manifest.disable_model_invocation:  # The file changed after the scan.
            raise SkillNotFoundError(f"There is no skill named {name!r}.")
        return skill

    def _find(self, name: str, *, for_model: bool) -> SkillEntry:
        def is_open(entry: SkillEntry) -> bool:
            return not (for_model and entry.manifest.disable_model_invocation)

        if (entry := self._entries.get(name)) and is_open(entry):
            return entry
        close = difflib.get_close_matches(name, [each.name for each in self.list() if is_open(each)])
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Search for it by topic."
        raise SkillNotFoundError(
            f"There is no skill named {name!r}. {hint if self._roots else 'Call discover(root) first.'}"
        )

    def _search_index(self) -> "SearchIndex":
        from ._search import SearchIndex

        with self._lock:
            if self._index is None:
                self._index = SearchIndex(self._entries.values())
            return self._index


def _overlap(one: str, other: str) -> bool:
    shorter, longer = sorted((os.path.join(one, ""), os.path.join(other, "")), key=len)
    return longer.startswith(shorter)


def _for_model(skill: LoadedSkill) -> str:
    text = skill.instructions or skill.manifest.description
    if not skill.resources:
        return text
    lines = [f"- {one_line(resource.name)}" for resource in skill.resources[:_RESOURCES_FOR_MODEL]]
    if more := len(skill.resources) - len(lines):
        lines.append(f"({more} more)")
    return "\n".join([text, "", "Resources, which read_skill_resource can read:", *lines])


def _log_skipped(error: SkillError, path: Path) -> None:
    logger.warning("Skipped %s", error)
