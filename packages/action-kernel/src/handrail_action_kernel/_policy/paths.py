"""Where a path really leads."""

from __future__ import annotations

import os
from pathlib import Path


def real_path(root: str, path: str) -> str:
    """The absolute path after ``~``, ``..`` and symlinks, with ``/`` between its parts."""
    return _resolve(root, path).as_posix()


def inside(root: str, path: str, folders: str | list[str]) -> bool:
    """Whether ``path`` is one of ``folders``, or leads below one."""
    target = _resolve(root, path)
    names = [folders] if isinstance(folders, str) else folders
    return any(_holds(_resolve(root, name), target) for name in names)


def _resolve(root: str, path: str) -> Path:
    joined = os.path.join(root, os.path.expanduser(path))
    resolved = os.path.realpath(joined)
    # The system follows a link before the ".." behind it, while Node and os.path.abspath drop both.
    if ".." in joined and resolved != os.path.realpath(os.path.abspath(joined)):
        raise ValueError("the path has '..' after a symlink, which tools read in two ways")
    return Path(resolved)


def _holds(folder: Path, target: Path) -> bool:
    if target.is_relative_to(folder):
        return True
    # Where the file system ignores case, two spellings name one folder.
    spelled = Path(*target.parts[: len(folder.parts)])
    try:
        return str(spelled).casefold() == str(folder).casefold() and spelled.samefile(folder)
    except OSError:
        return False
