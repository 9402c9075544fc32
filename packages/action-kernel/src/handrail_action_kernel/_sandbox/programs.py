"""Find the program that a tool asks for, and check it against the tool's list."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._base.errors import SandboxError
from .paths import real

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def find(name: str, folder: Path) -> Path | None:
    """The program that ``name`` means: a path from ``folder``, or a name beside this Python or on PATH."""
    if os.sep in name:
        path = folder / name
        return path if os.access(path, os.X_OK) else None
    # A relative entry would let a file in the project pose as a listed command.
    search = filter(os.path.isabs, (os.path.dirname(sys.executable), *os.get_exec_path(), *_SYSTEM_PATH))
    found = shutil.which(name, path=os.pathsep.join(search))
    return Path(found) if found else None


def listed(commands: Sequence[str], root: Path) -> list[Path]:
    """The programs, and folders of programs, that a tool lists and this machine has."""
    return [path for command in commands if (path := find(command, root))]


def choose(name: str, folder: Path, allowed: Sequence[Path] | None) -> Path | None:
    """The program to start for ``name``, or None if ``allowed`` does not hold it."""
    inside = (entry / name for entry in allowed or () if os.sep not in name and entry.is_dir())
    program = next((path for path in inside if path.is_file()), None) or find(name, folder)
    if program is None or not program.is_file():
        raise SandboxError(f"There is no program {name!r}, or it is not executable.")
    if allowed is None:
        return program
    # The last link is not followed: one binary may be many commands, told apart by name.
    place = real(program.parent)
    for entry in allowed:
        if place.is_relative_to(real(entry)) or (place, program.name) == (real(entry.parent), entry.name):
            return program
    return None


def with_interpreters(programs: Sequence[Path], root: Path) -> list[Path]:
    """``programs``, and what the ``#!`` lines of the scripts among them need."""
    return [needed for program in programs for needed in (program, *_interpreters(program, root))]


def _interpreters(program: Path, root: Path) -> Iterator[Path]:
    try:
        with program.open("rb") as file:
            line = file.readline(256)
    except OSError:
        return
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    names = words[:1]
    if names and os.path.basename(names[0]) == "env":
        names += [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]
    yield from listed(names, root)


def search_path(programs: Sequence[Path]) -> str:
    """PATH inside the sandbox."""
    folders = (str(program if program.is_dir() else program.parent) for program in programs)
    return os.pathsep.join(dict.fromkeys((*folders, *_SYSTEM_PATH)))
