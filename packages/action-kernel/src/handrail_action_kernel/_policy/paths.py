"""Where a path really leads."""

from __future__ import annotations

import os
import re
from pathlib import Path

MAX_PATH = 4096


def real_path(root: str, path: str) -> str:
    """The absolute path after ``~``, ``..`` and symlinks, with ``/`` between its parts."""
    return _resolve(root, path).as_posix()


def inside(root: str, path: str, folders: str | list[str]) -> bool:
    """Whether ``path`` is one of ``folders``, or leads below one."""
    target = _resolve(root, path)
    names = [folders] if isinstance(folders, str) else folders
    return any(_holds(_resolve(root, name), target) for name in names)


def is_secret(root: str, paths: str | list[object]) -> bool:
    """Whether a path, or where it leads, has a name that the sandbox hides. In a list, only text counts."""
    from .._sandbox.config import SECRET_NAMES
    from .._sandbox.paths import secret_matcher

    matches, top = secret_matcher(SECRET_NAMES), Path(os.path.abspath(root))
    shared = {top, *top.parents, *(real := _resolve(root, ".")).parents, real}
    for path in [paths] if isinstance(paths, str) else paths:
        if isinstance(path, str):
            ways = [_resolve(root, path), top / path]
            # The folders that the project itself lies in do not make all of it a secret.
            names = {up.name for way in ways for up in (way, *way.parents) if up not in shared}
            # A word of a command may be HEAD:.env, --file=.env or .env*.
            if any(matches(part.rstrip("*")) for name in names for part in re.split("[:=]", name)):
                return True
    return False


def _resolve(root: str, path: str) -> Path:
    if len(path) > MAX_PATH:
        raise ValueError(f"a path is over {MAX_PATH:,} characters long")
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
