"""The back end for Linux without user namespaces. Bubblewrap borrows its rules on what may start."""

from __future__ import annotations

import ctypes
import glob
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from . import seccomp
from .layout import Access, Layout
from .paths import real

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REFER, _TRUNCATE = 1, 2, 4, 8, 1 << 13, 1 << 14
_DEVICES = 1 << 6 | 1 << 11
_EVERYTHING = (1 << 15) - 1
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS = {
    Access.NONE: 0,
    Access.READ: _READ_FILE | _READ_DIR,
    Access.WRITE: _EVERYTHING & ~(_EXECUTE | _DEVICES),
}
_SIGNALS_AND_SOCKETS = 3
_LOADERS = ("/lib*/ld-*.so*", "/lib/*/ld-*.so*")
_MACHINE_FACTS = ("/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")


@cache
def version() -> int:
    """The kernel's Landlock ABI, or 0."""
    return max(0, int(ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1)))


def problem() -> str | None:
    if version() < 3:
        return "it needs Linux 6.2 or later, with Landlock switched on"
    return None


def gaps() -> list[str]:
    found = [
        "no file can be made or removed directly in a folder that holds .git or a hidden or protected path"
    ]
    if version() < 6:
        found.append("before Linux 6.12, a tool can send signals to this user's other processes")
    return found


def confine(layout: Layout, plan: dict[str, Any]) -> list[str]:
    granted = (rule for path, access in layout.rules.items() for rule in _grant(layout, path, access))
    rules = [
        *granted,
        *_startable(layout),
        ("/dev/null", _READ_FILE | _WRITE_FILE | _TRUNCATE),
        *((path, _READ_FILE) for path in _MACHINE_FACTS),
        ("/proc/self/", _RIGHTS[Access.READ]),
        ("/sys/devices/system/cpu", _RIGHTS[Access.READ]),
    ]
    plan["landlock"] = (_EVERYTHING, _SIGNALS_AND_SOCKETS if version() >= 6 else 0, rules)
    plan["seccomp"] = seccomp.program(namespaces=False, network=layout.network, may_fork=layout.may_fork)
    return []


def starting_only(layout: Layout) -> tuple[int, int, list[tuple[str, int]]] | None:
    """A rule set that limits nothing but which programs start."""
    # Any rule set forbids moves between folders, unless it grants them.
    return (_EXECUTE | _REFER, 0, [("/", _REFER), *_startable(layout)]) if version() >= 2 else None


def _startable(layout: Layout) -> list[tuple[str, int]]:
    loaders = {real(found) for pattern in _LOADERS for found in glob.glob(pattern)}
    return [(str(path), _EXECUTE) for path in (*layout.programs, *loaders)]


def _grant(layout: Layout, top: Path, access: Access) -> Iterator[tuple[str, int]]:
    """Landlock only adds rights. So a folder with something stricter inside is granted entry by entry."""
    if access is Access.NONE:
        return
    strictest: dict[Path, Access] = {}
    for path, inner in layout.rules.items():
        if inner < access and path.parts[: len(top.parts)] == top.parts:
            for folder in path.parents:
                strictest[folder] = min(inner, strictest.get(folder, inner))
    ahead = [top]
    while ahead:
        path = ahead.pop()
        if path in strictest:
            yield str(path), _RIGHTS[strictest[path]] | _READ_DIR
            ahead += [
                entry for entry in path.iterdir() if entry not in layout.rules and not entry.is_symlink()
            ]
        else:
            yield str(path), _RIGHTS[access] & (_EVERYTHING if os.path.isdir(path) else _ON_FILES)
