"""The back end for Linux with user namespaces: the process gets its own mounts, network and process ids."""

from __future__ import annotations

import os
import shutil
import subprocess
from functools import cache
from typing import Any

from . import landlock, seccomp
from .layout import Access, Layout, too_much_to_cover

_ALONE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1")
_MAX_ARGUMENTS = 9_000  # Bubblewrap's own limit, which counts those of the supervisor too.
_DEVICES = ("--proc", "/proc", "--dev", "/dev")


def problem() -> str | None:
    program = shutil.which("bwrap")
    return _try(program) if program else "bwrap is not on PATH; install the package bubblewrap"


@cache
def _try(program: str) -> str | None:
    trial = [program, *_ALONE, "--ro-bind", "/", "/", *_DEVICES, "--perms", "0111", "--tmpfs", "/dev", "true"]
    try:
        done = subprocess.run(trial, capture_output=True, text=True, stdin=subprocess.DEVNULL, env={})
    except OSError as error:
        return str(error)
    if done.returncode:
        return f"it needs version 0.5 or later and leave to make user namespaces ({done.stderr.strip()})"
    return None


def gaps() -> list[str]:
    if landlock.version() < 2:
        return ["controlled-shell is refused: its list of commands needs Landlock (Linux 5.19 or later)"]
    return []


def confine(layout: Layout, plan: dict[str, Any]) -> list[str]:
    plan["landlock"] = landlock.starting_only(layout)
    plan["seccomp"] = seccomp.program(namespaces=True, network=layout.network, may_fork=layout.may_fork)

    # A mount point cannot be renamed, so nothing gets out from under its cover by a move of its parent.
    parents = {folder for path in (*layout.rules, *layout.reserved) for folder in path.parents}
    pinned = {up: Access.WRITE for up in parents if layout.access(up) is Access.WRITE and up.is_dir()}
    options, sealed = [*_ALONE, *_DEVICES], ["/proc", "/dev", "/"]
    if layout.network:
        options.append("--share-net")
    if layout.scratch and not any(path.is_relative_to("/dev/shm") for path in layout.rules):
        options += ["--bind", str(layout.scratch), "/dev/shm"]  # Where multiprocessing keeps its locks.
    for path, access in sorted((pinned | layout.rules).items(), key=lambda rule: rule[0].parts):
        if access:
            options += ["--bind" if access is Access.WRITE else "--ro-bind", str(path), str(path)]
        elif not layout.access(path.parent):
            continue
        elif path in layout.stand_ins:
            stand_in = layout.private / str(len(options))
            stand_in.write_bytes(layout.stand_ins[path])
            options += ["--ro-bind", str(stand_in), str(path)]
        elif path.is_dir():
            options += ["--perms", "0111", "--tmpfs", str(path)]
            sealed.append(str(path))
        else:
            # Mounted without devices, so it cannot be opened.
            options += ["--ro-bind", "/dev/null", str(path)]
    for link in layout.links:
        if not layout.access(link.parent):
            options += ["--symlink", os.readlink(link), str(link)]
    for folder in sealed:
        options += ["--remount-ro", folder]
    if len(options) > _MAX_ARGUMENTS - 20:
        raise too_much_to_cover(layout.root)
    return [shutil.which("bwrap") or "bwrap", *options, "--chdir", "/", "--"]
