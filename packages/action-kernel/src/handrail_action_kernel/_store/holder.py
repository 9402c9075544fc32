"""Naming the process that holds a lease, so that a dead one need not be waited for."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path


def this_process() -> str:
    """This process's machine, id and start time."""
    return _describe(os.getpid())


def is_dead(holder: str | None) -> bool:
    """True only when the holder is certainly gone. Of a process elsewhere, nothing is certain."""
    if not holder or holder == this_process():
        return False
    named = _on_this_machine(holder)
    if not named:
        return False
    pid, started = named
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    state, started_now = _status(int(pid))
    return state in ("Z", "X") or bool(started and started_now and started != started_now)


def is_elsewhere(holder: str | None) -> bool:
    """Whether the holder is a process whose death shows only when its lease lapses."""
    return holder is not None and holder != this_process() and not _on_this_machine(holder)


def _on_this_machine(holder: str) -> tuple[str, str] | None:
    named = re.fullmatch(r"(.+)\|([0-9]{1,9})\|(.*)", str(holder))
    return (named[2], named[3]) if named and named[1] == _machine() else None


@cache
def _describe(pid: int) -> str:
    return f"{_machine()}|{pid}|{_status(pid)[1]}"


def _machine() -> str:
    """Equal for two processes only if a process id means the same to both."""
    if os.name != "posix":
        return ""  # On Windows, os.kill ends the process that it asks about.
    system = os.uname()
    if system.sysname != "Linux":
        import uuid

        return f"{system.nodename} {uuid.getnode():x}"
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return ""  # This /proc describes another namespace's processes.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{system.nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _status(pid: int) -> tuple[str, str]:
    """A process's state and start time, where Linux tells them."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return fields[0], fields[19]
    except (OSError, IndexError):
        return "", ""
