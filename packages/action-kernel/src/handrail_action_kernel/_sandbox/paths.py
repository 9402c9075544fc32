"""Which paths of the project are kept from a tool. The sandbox and the ready file tools both ask here."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from .._base.errors import SandboxError
from .config import Sandbox

PACKAGE = Path(os.path.realpath(__file__)).parent.parent
MAX_LINKS = 40
_BACKUPS = ("~", ".bak", ".backup", ".old", ".orig", ".save")
_PREFIX_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include", "pyvenv.cfg")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def links(path: Path) -> Iterator[Path]:
    """Every symbolic link that is followed on the way to ``path``."""
    here, ahead, followed = Path(path.anchor), list(reversed(path.parts[1:])), 0
    while ahead and followed < MAX_LINKS:
        step = ahead.pop()
        here = here.parent if step == ".." else here / step
        if os.path.islink(here):
            yield here
            followed += 1
            ahead.extend(reversed(here.readlink().parts))
            here = here.parent


class SecretNames:
    """Tells whether a file's name is a secret's, in any case, as some file systems ignore it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        lowered = [pattern.lower() for pattern in patterns]
        self._secrets = _Globs(glob for glob in lowered if not glob.startswith("!"))
        self._exceptions = _Globs(glob[1:] for glob in lowered if glob.startswith("!"))

    def __call__(self, name: str, folder: str = "") -> bool:
        """``folder`` is the name of the folder that the file is in."""
        name, folder = name.lower(), folder.lower()
        is_secret = self._secrets.match(name, folder)
        if not is_secret and name.endswith(_BACKUPS):
            is_secret = self(name[:-1] if name.endswith("~") else name.rpartition(".")[0], folder)
        return is_secret and not self._exceptions.match(name, folder)


class _Globs:
    """Most patterns are a name or an ending, and need no regular expression, which is slow to compile."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._exact: set[str] = set()
        self._endings: tuple[str, ...] = ()
        self._others: list[tuple[str, str]] = []
        for glob in globs:
            pieces = re.split(r"\[.*?\]|[*?]", glob)
            if len(pieces) == 1:
                self._exact.add(glob)
            elif glob == f"*{pieces[-1]}" and "/" not in glob:
                self._endings += (pieces[-1],)
            else:
                self._others.append((max(pieces, key=len), glob))

    def match(self, name: str, folder: str) -> bool:
        both = f"{folder}/{name}"
        if name in self._exact or both in self._exact or name.endswith(self._endings):
            return True
        for piece, glob in self._others:
            if piece in both and fnmatch.fnmatchcase(both if "/" in glob else name, glob):
                return True
        return False


secret_matcher = cache(SecretNames)


def installed(*prefixes: str) -> list[Path]:
    """The programs and libraries under each prefix, without what else lives there (``/usr/src/app``)."""
    parts = (Path(prefix, part) for prefix in dict.fromkeys(prefixes) for part in _PREFIX_PARTS)
    return [part for part in parts if os.path.exists(part)]


def python_environment() -> list[Path]:
    """The interpreter that runs the host, and its packages."""
    return [Path(sys.executable), *installed(sys.prefix, sys.base_prefix), PACKAGE]


def own_files(sandbox: Sandbox, *sources: Path) -> list[Path]:
    """What no tool may change: the protected paths, ``.git``, and the code that the host runs."""
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    script = [Path(main).absolute()] if main and os.path.isfile(main) else []
    files = [*sandbox.protected, sandbox.root / ".git", *sources, *script]
    # Python would load planted bytecode in place of a protected source.
    caches = [file.parent / "__pycache__" for file in files if file.suffix == ".py"]
    return [*files, *caches, *python_environment()]


def project_root(sandbox: Sandbox) -> Path:
    root = sandbox.root
    if not root.is_dir():
        raise SandboxError(f"The project root {root} is not a folder. Pass one as Sandbox(root=...).")
    if root == root.parent:
        raise SandboxError(
            "The project root is the whole file system, which would confine nothing. "
            "Start in the project's folder, or pass it as Sandbox(root=...)."
        )
    return root
