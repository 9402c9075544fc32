"""Index skills by their frontmatter, and load one when it is asked for."""

import builtins
import difflib
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._compose import describe_skill
from .._errors import SkillError, SkillNotFoundError, StrPath, logger
from .._files.discovery import OnError, SkillEntry, name_clash, scan, take_name
from .._lock import read_lock
from .._skill import TOOLS_FILE, LoadedSkill, load_pinned
from .catalog import catalog_entry, write_catalog
from .model_tools import call_by_name, mistake, schema_of

if TYPE_CHECKING:
    from .search import SearchIndex

_RESULTS_FOR_MODEL = 8


class SkillRegistry:
    """The skills under the roots that ``discover`` was given.

    With ``lock``, the path of a ``skills.lock``, a skill that differs from it is left out and never loads.
    """

    def __init__(self, *, lock: StrPath | None = None) -> None:
        self._lock = None if lock is None else read_lock(lock)
        self._subsets: tuple[tuple[str, ...], ...] = ()
        self._roots: dict[str, dict[str, SkillEntry]] = {}
        self._folders: dict[str, SkillEntry] = {}
        self._entries: dict[str, SkillEntry] = {}
        self._index: SearchIndex | None = None
        self._catalogs: dict[int | None, str] = {}
        self._mutex = threading.Lock()

    def discover(
        self, *roots: StrPath | Iterable[StrPath], on_error: OnError | None = None
    ) -> builtins.list[SkillEntry]:
        """Index the skills under each root, and return them. Only frontmatter is read, and no code runs.

        Scanning a root again replaces what it gave before. Of two skills with one name, one that lies
        within another skill loses, and otherwise the one in the later root. Whatever is skipped goes to
        ``on_error(error, path)``, or else to the log.
        """
        skipped = on_error if on_error is not None else _log_skipped
        paths = [path for root in roots for path in ([root] if isinstance(root, str | os.PathLike) else root)]
        folders = dict.fromkeys(os.path.abspath(os.path.expanduser(path)) for path in paths)
        scans = {folder: self._scan(folder, skipped) for folder in folders}
        fresh = dict.fromkeys(real for found in scans.values() for real in found)
        with self._mutex:
            losers = self._merge(scans)
            clashes = [(self._entries[loser.name], loser) for loser in losers]
            read = (self._folders[real] for real in fresh)
            won = [entry for entry in read if self._entries[entry.name] is entry]
        for winner, loser in clashes:
            skipped(name_clash(winner, loser), loser.dir / "SKILL.md")
        return won

    def only(self, *patterns: str) -> "SkillRegistry":
        """A registry of just the skills whose names match, such as ``only("python-*", "pdf")``.

        It has the same lock, and keeps to the patterns when it discovers more.
        """
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise TypeError(
                    f"only takes names and patterns, not {pattern!r}. For a list, write only(*names)."
                )
            if set(pattern).isdisjoint("*?["):
                self._find(pattern, for_model=False)
            elif not any(fnmatchcase(entry.name, pattern) for entry in self.list()):
                logger.warning("No skill's name matches %r.", pattern)
        subset = SkillRegistry()
        subset._lock, subset._subsets = self._lock, (*self._subsets, patterns)
        with self._mutex:
            subset._merge({root: subset._wanted(found) for root, found in self._roots.items()})
        return subset

    def _wanted(self, found: dict[str, SkillEntry]) -> dict[str, SkillEntry]:
        for patterns in self._subsets:
            found = {
                real: entry
                for real, entry in found.items()
                if any(fnmatchcase(entry.name, pattern) for pattern in patterns)
            }
        return found

    def _scan(self, root: str, skipped: OnError) -> dict[str, SkillEntry]:
        found = self._wanted(scan(root, skipped))
        if self._lock is None:
            return found
        if not self._subsets:
            self._lock.report_removed(root, found.values(), skipped)
        return {real: entry for real, entry in found.items() if self._lock.admits(entry, skipped)}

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
                    self._roots[root] = self._scan(root, lambda error, path: None)
            folders, entries, adding = {}, {}, self._roots
        self._roots.update(scans)
        losers = []
        for found in adding.values():
            for real, entry in found.items():
                if folders.setdefault(real, entry) is entry and (loser := take_name(entries, entry)):
                    losers.append(loser)
        self._folders, self._entries, self._index, self._catalogs = folders, entries, None, {}
        return losers

    def list(self) -> builtins.list[SkillEntry]:
        """Every skill, by root and then by path."""
        return [*self._entries.values()]

    def get(self, name: str) -> SkillEntry | None:
        """The skill of this name, if there is one."""
        return self._entries.get(name)

    def load(self, name: str, *, load_tools: bool = True, tools_file: StrPath = TOOLS_FILE) -> LoadedSkill:
        """Load a skill by name, as ``load_skill`` does. Under a lock, its files are checked again first."""
        pin = self._lock.pin(name) if self._lock else None
        return load_pinned(self._find(name, for_model=False).dir, pin, load_tools, tools_file)

    def search(self, query: str, limit: int = 5) -> builtins.list[SkillEntry]:
        """The skills that best match some plain words, best first."""
        if limit < 0:
            raise ValueError(f"limit is {limit}. Give 0 or more.")
        return self._search_index().search(query, limit, for_model=False)

    def catalog(self, max_chars: int | None = 8000) -> str:
        """One line a skill, for a prompt: whole entries only, and a count of those that did not fit.

        Skills with ``disable-model-invocation`` are neither shown nor counted.
        """
        with self._mutex:
            if max_chars not in self._catalogs:
                shown = [each.manifest for each in self.list() if not each.manifest.disable_model_invocation]
                self._catalogs[max_chars] = write_catalog(shown, max_chars)
            return self._catalogs[max_chars]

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
                return describe_skill(self._load_for_model(name))
            except SkillError as error:
                return mistake(error)

        def read_skill_resource(name: str, path: str) -> str:
            """Read a text file that belongs to a skill.

            Args:
                name: The skill's name.
                path: The file's path within the skill, such as references/limits.md.
            """
            try:
                return self._load_for_model(name).read_resource(path)
            except SkillError as error:
                return mistake(error)

        return [search_skills, load_skill, read_skill_resource]

    def tool_schemas(self) -> builtins.list[dict[str, Any]]:
        """The ``name``, ``description`` and JSON Schema ``parameters`` of each of ``as_tools()``."""
        return [schema_of(tool) for tool in self.as_tools()]

    def call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Answer a model's call to one of ``as_tools()``. ``arguments`` are a dict, or JSON text."""
        return call_by_name(self.as_tools(), name, arguments)

    def _load_for_model(self, name: str) -> LoadedSkill:
        skill = self.load(self._find(name, for_model=True).name, load_tools=False)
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
        from .search import SearchIndex

        with self._mutex:
            if self._index is None:
                self._index = SearchIndex(self._entries.values())
            return self._index


def _overlap(one: str, other: str) -> bool:
    shorter, longer = sorted((os.path.join(one, ""), os.path.join(other, "")), key=len)
    return longer.startswith(shorter)


def _log_skipped(error: SkillError, path: Path) -> None:
    logger.warning("Skipped %s", error)
