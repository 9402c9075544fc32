"""The files that a command's words name, seen from the folder in which it runs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from .. import paths

MAX_ENTRIES = 5000
"""How many files a glob or a search is followed through."""
# Other people's code, in which a test's key is not the project's secret.
_INSTALLED = frozenset({".git", "node_modules", ".venv", "venv", "__pycache__", ".tox", "target"})


class Place:
    """A working folder, and the project's root."""

    def __init__(self, root: str, folder: str) -> None:
        self.root = root
        self.folder = os.path.join(os.path.abspath(root), os.path.expanduser(folder))

    def at(self, folder: str) -> Place:
        return Place(self.root, self.path(folder)[: paths.MAX_PATH])

    def path(self, word: str) -> str:
        for home in ("$HOME", "${HOME}"):
            if word == home or word.startswith(f"{home}/"):
                word = f"~{word.removeprefix(home)}"
        return os.path.join(self.folder, os.path.expanduser(word))

    def is_inside(self, word: str) -> bool:
        try:
            return paths.inside(self.root, self.path(word), ".")
        except ValueError:  # A word need not be a path at all.
            return False

    def is_secret(self, word: str) -> bool:
        try:
            # The second form keeps the colon of HEAD:.env and the at sign of curl's @.env apart.
            return paths.is_secret(self.root, [self.path(word), self.path(word.rpartition("@")[2])])
        except ValueError:
            return False

    def is_open(self, word: str) -> bool:
        """Whether the word leads to something of the project's that is no secret."""
        if word.startswith("=") or (word.startswith("~") and not word.startswith("~/")):
            return False  # Some shells expand these.
        return self.is_inside(word) and not self.is_secret(word)

    def exists(self, word: str) -> bool:
        return os.path.lexists(self.path(word))

    def is_folder(self, word: str) -> bool:
        return os.path.isdir(self.path(word))

    def expand(self, glob: str) -> list[str] | None:
        """What a glob matches, or None if shells differ on that or it is too much to look at."""
        top, is_deep, rest = glob.partition("/**/")
        if is_deep:  # Some shells go down to any depth here, so all that is below must be open.
            is_plain = re.fullmatch(r"[\w./-]+", top) and re.fullmatch(r"[\w*][\w*.-]*", rest)
            if not (is_plain and self.is_open(top) and self.holds_no_secret(top)):
                return None
            glob = f"{top}/*/{rest}"
        if "[" in glob or "**" in glob:
            return None
        found, seen = ["/" if glob.startswith("/") else ""], 0
        for part in filter(None, glob.split("/")):
            if "*" not in part and "?" not in part:
                found = [os.path.join(folder, part) for folder in found]
                continue
            matches = []
            for folder in found:
                names = [entry.name for entry in _entries(self.path(folder))]
                seen += len(names) + 1
                if seen > MAX_ENTRIES:
                    return None
                visible = [name for name in ("..", *names) if part[0] == "." or name[0] != "."]
                matches += [os.path.join(folder, name) for name in visible if fnmatchcase(name, part)]
            found = matches
        return found

    def holds_no_secret(self, word: str, *, hidden: bool = True, only: Sequence[str] = ()) -> bool:
        """Whether a search of the folder surely meets no secret, among the names that fit ``only``."""
        folders, seen = [self.path(word)], 0
        while folders:
            folder = folders.pop()
            for entry in _entries(folder):
                seen += 1
                if seen > MAX_ENTRIES:
                    return False
                if entry.name in _INSTALLED or (entry.name.startswith(".") and not hidden):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif only and not any(fnmatchcase(entry.name, glob) for glob in only):
                    continue
                elif entry.is_symlink() and not self.is_open(entry.path):
                    return False
                if paths.is_secret_name(entry.name, os.path.basename(folder)):
                    return False
        return True


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
