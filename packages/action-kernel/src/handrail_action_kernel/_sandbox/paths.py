"""Which paths of the project are kept from a tool. The sandbox and the ready file tools both ask here."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from .._base.errors import SandboxError
from .config import Sandbox

PACKAGE = Path(os.path.realpath(__file__)).parent.parent
MAX_LINKS = 40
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


@cache
def secret_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Tells whether a file name is a secret's, in any case, as some file systems ignore it."""

    def any_of(globs: Iterable[str]) -> str:
        return "|".join(map(fnmatch.translate, globs)) or "(?!)"

    secrets = any_of(glob for glob in patterns if not glob.startswith("!"))
    exceptions = any_of(glob[1:] for glob in patterns if glob.startswith("!"))
    match = re.compile(f"(?!{exceptions})(?:{secrets})", re.IGNORECASE).match
    return lambda name: match(name) is not None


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
