"""Files that are secret by what they hold, whatever their name: Handrail stores, and git's settings."""

from __future__ import annotations

import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

STORE_SUFFIXES = ("", "-wal", "-shm", "-journal")
_SMALLEST_PAGE = 512
_GIT_SETTINGS = ("config", "config.worktree")
_GIT_CREDENTIAL = re.compile(
    rb"(?<=://)(?!git@)[^/@\s]+@"  # The user and password of a URL. A token often stands as the user.
    rb"|^[ \t]*(?:extraheader|helper|\w*(?:pass|password|token|secret))[ \t]*=(?:.*\\\r?\n)*.*",
    re.IGNORECASE | re.MULTILINE,
)


def is_store(path: str) -> bool:
    """Whether the file is a Handrail store, or a SQLite database that cannot be told from one."""
    try:
        found = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISREG(found.st_mode) or not found.st_size or found.st_size % _SMALLEST_PAGE:
        return False
    # SQLite itself must look: to close a database that was opened in any other way drops this process's locks
    # on it. With no log beside the file, `immutable` keeps SQLite from making one.
    option = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?{option}", uri=True, timeout=1)) as database:
            query = "SELECT 1 FROM sqlite_master WHERE name = 'handrail_format'"
            return database.execute(query).fetchone() is not None
    except sqlite3.Error as error:
        return error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


def is_part_of_store(path: Path) -> bool:
    """Whether the file is a store, or one of the files that SQLite keeps beside it."""
    name = str(path)
    return any(is_store(name.removesuffix(suffix)) for suffix in STORE_SUFFIXES if name.endswith(suffix))


def is_git_settings(path: Path) -> bool:
    """Whether git keeps a repository's settings here, which may hold a remote's credentials."""
    in_git = any(part.casefold() == ".git" for part in path.parent.parts)
    return in_git and path.name.casefold() in _GIT_SETTINGS


def git_credentials(git_folder: Path) -> Iterator[tuple[Path, bytes]]:
    """Each settings file of a repository and its submodules that holds credentials, and its text without."""
    for folder, inner, names in os.walk(git_folder):
        if "HEAD" in names:
            inner[:] = [name for name in inner if name in ("modules", "worktrees")]
        for file in (Path(folder, name) for name in names if name in _GIT_SETTINGS):
            if file.is_file() and os.access(file, os.R_OK):
                cleaned, count = _GIT_CREDENTIAL.subn(b"", file.read_bytes())
                if count:
                    yield file, cleaned
