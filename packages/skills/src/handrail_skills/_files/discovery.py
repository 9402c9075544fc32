"""Find the skills under a root."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._errors import Problem, SkillManifestError, StrPath
from .._manifest.document import SKILL_FILES, read_head
from .._manifest.manifest import SkillManifest, read_manifest

MAX_FOLDER_DEPTH = 24

OnError = Callable[[SkillManifestError, Path], object]
Listing = Mapping[str, os.DirEntry[str]]

_TOOLING = frozenset(
    {".git", ".hg", ".svn", ".venv", "node_modules", "site-packages", "__pycache__", "__MACOSX"}
)


@dataclass(frozen=True, slots=True)
class SkillEntry:
    """A skill that is known by its frontmatter alone."""

    manifest: SkillManifest
    warnings: list[Problem]
    _file: str
    _nesting: int = 0
    """How many other skills' folders it lies in."""

    @property
    def dir(self) -> Path:
        """The skill's folder."""
        return Path(self._file).parent

    @property
    def name(self) -> str:
        """The manifest's name."""
        return self.manifest.name


def list_folder(folder: str) -> Listing:
    """A folder's entries by name."""
    with os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}


def skill_file_in(listing: Listing) -> os.DirEntry[str] | None:
    """The entry that makes a folder a skill."""
    for name in SKILL_FILES:
        if name in listing:
            return listing[name]
    return None


def is_tooling(name: str, listing: Listing) -> bool:
    """Whether a folder belongs to version control, a package manager or a virtual environment."""
    if name in _TOOLING or "pyvenv.cfg" in listing or "conda-meta" in listing:
        return True
    return name == "venv" and not skill_file_in(listing)


def report(on_error: OnError, path: StrPath, message: str, fix: str, rule: str = "unloadable") -> None:
    """Tell ``on_error`` that a path is skipped."""
    on_error(SkillManifestError(path, 1, message, fix, rule), Path(path))


def scan(root: str, on_error: OnError) -> dict[str, SkillEntry]:
    """The skills under an absolute root, by the real path of their folder."""

    broken: dict[str, Path] = {}

    def skip(error: SkillManifestError, file: str, nesting: int) -> None:
        if nesting:  # Within a skill this may well be a template, which is not meant to load.
            problem = error.problem
            error = SkillManifestError(file, problem.line, problem.message, problem.fix, "nested-skill")
        else:
            broken[Path(file).parent.name] = Path(file).parent
        on_error(error, Path(file))

    # Walking, reading and parsing each go through all the skills, which keeps the processor's caches warm
    # and is much quicker than doing the three for one skill after another.
    heads = []
    for real, file, nesting in list(skill_files(root, on_error)):
        try:
            heads.append((real, file, nesting, read_head(file)))
        except SkillManifestError as error:
            skip(error, file, nesting)
    found = {}
    for real, file, nesting, head in heads:
        try:
            manifest, warnings, _ = read_manifest(head, on_disk=True)
        except SkillManifestError as error:
            skip(error, file, nesting)
        else:
            found[real] = SkillEntry(manifest, warnings, file, nesting)
    for real, entry in list(found.items()) if broken else ():
        if entry._nesting and entry.name in broken:
            message = f"The name {entry.name!r} belongs to {broken[entry.name]}, which cannot load."
            skip(SkillManifestError(entry._file, 1, message, "Mend that one."), entry._file, entry._nesting)
            del found[real]
    return found


def take_name(entries: dict[str, SkillEntry], entry: SkillEntry) -> SkillEntry | None:
    """Enter a skill under its name, and return whichever loses it: the more nested, or else the later."""
    holder = entries.setdefault(entry.name, entry)
    if holder is entry:
        return None
    if entry._nesting >= holder._nesting:
        return entry
    del entries[entry.name]
    entries[entry.name] = entry
    return holder


def name_clash(winner: SkillEntry, loser: SkillEntry) -> SkillManifestError:
    """Why a skill that lost its name is left out."""
    message = f"The name {loser.name!r} is already taken by {winner.dir}."
    rule = "nested-skill" if loser._nesting > winner._nesting else "duplicate-name"
    return SkillManifestError(loser._file, 1, message, "Rename one of the two.", rule)


def skill_files(root: str, on_error: OnError) -> Iterator[tuple[str, str, int]]:
    """Each skill's real folder, file and nesting, in name order. Links come last, so a real path wins."""
    real_root = os.path.realpath(root)
    waiting = deque([(root, real_root, 0, 0)])
    seen = set()
    while waiting:
        folder, real, depth, nesting = waiting.pop()
        if real in seen:
            continue
        seen.add(real)
        listing = _enter(folder, depth, on_error)
        if file := skill_file_in(listing):
            if file.is_file(follow_symlinks=False) or os.path.isfile(file):
                yield real, file.path, nesting
            else:
                report(on_error, file, "This is not a file.", "Replace or remove it.")
            nesting += 1
        for name in sorted(listing, reverse=True):
            entry = listing[name]
            if entry.is_dir(follow_symlinks=False):
                waiting.append((entry.path, f"{real}{os.sep}{name}", depth + 1, nesting))
            elif entry.is_symlink() and (target := _linked_folder(entry, real_root, nesting > 0, on_error)):
                waiting.appendleft((entry.path, target, depth + 1, nesting))


def _enter(folder: str, depth: int, on_error: OnError) -> Listing:
    """A folder's entries, or none if it is to be passed over."""
    name = folder.rpartition(os.sep)[2]
    if depth and name in _TOOLING:
        return {}
    if depth > MAX_FOLDER_DEPTH:
        problem = (
            f"This is past the limit of {MAX_FOLDER_DEPTH} folders deep.",
            "Give it as a root of its own.",
        )
    else:
        try:
            listing = list_folder(folder)
        except OSError as error:
            problem = f"The folder cannot be read: {error.strerror}.", "Check the path and its permissions."
        else:
            return {} if depth and is_tooling(name, listing) else listing
    report(on_error, folder, *problem)
    return {}


def _linked_folder(link: os.DirEntry[str], real_root: str, in_skill: bool, on_error: OnError) -> str | None:
    """Where a link leads, if that is to be walked.

    Linking a skill or a collection into a root is how people install one. A link among a skill's own
    files, or one back above the root, would widen the scan to folders that nobody chose.
    """
    if in_skill:
        return None
    if not os.path.exists(link):
        report(on_error, link, "This link leads nowhere.", "Mend or remove it.")
        return None
    target = os.path.realpath(link)
    return target if link.is_dir() and not Path(real_root).is_relative_to(target) else None
