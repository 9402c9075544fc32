"""Where a path really leads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

MAX_PATH = 4096
# Claude Code's settings, hooks, servers and transcripts. Its worktrees, skills, plans and memory are not.
_HOST_SETTINGS = (
    r"(?i)/\.claude(/[^/]+\.json|/hooks(/.*)?|/projects/[^/]+/[^/]+\.jsonl|\.json)?$|/\.mcp\.json$"
)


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
    tops = [os.path.abspath(root), os.path.realpath(root)]
    for path in _texts(paths):
        for way in {str(_resolve(root, path)), os.path.join(tops[0], path)}:
            # The folders that the project itself lies in do not make all of it a secret.
            shared = max(_shared_parts(top, way) for top in tops)
            # A word of a command may be HEAD:.env, --file=.env or .env*.
            names = re.split("[/:=]", "/".join(way.split(os.sep)[shared:]))
            if any(is_secret_name(name.rstrip("*"), folder) for folder, name in pairwise(["", *names])):
                return True
    return False


def is_secret_name(name: str, folder: str) -> bool:
    """Whether the sandbox hides a file of this name in a folder of that name."""
    return _secret_names()(name, folder)


def is_gate_file(root: str, policies: Collection[os.PathLike[str]], paths: str | list[object]) -> bool:
    """Whether a path leads to one of the policy's files, or to what tells Claude Code to ask the gate."""
    for path in _texts(paths):
        ways = (real_path(root, path), Path(os.path.abspath(os.path.join(root, path))).as_posix())
        if any(re.search(_HOST_SETTINGS, way) for way in ways):
            return True
        if inside(root, path, [os.fspath(policy) for policy in policies]):
            return True
    return False


@cache
def _secret_names() -> Callable[[str, str], bool]:
    from .._sandbox.config import SECRET_NAMES
    from .._sandbox.paths import secret_matcher

    return secret_matcher(SECRET_NAMES)


def _texts(paths: str | list[object]) -> list[str]:
    return [paths] if isinstance(paths, str) else [path for path in paths if isinstance(path, str)]


def _shared_parts(first: str, second: str) -> int:
    """How many of their first parts two paths have in common."""
    pairs = zip(first.split(os.sep), second.split(os.sep), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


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
