"""A script that starts one confined program, watches its caps, and ends everything that it started.

It runs as ``python -I -S supervisor.py FD`` and uses only the standard library. The socket FD brings the plan
and takes one line for each thing that happens. When the host closes it, or dies, the tree is ended. Under
bubblewrap this is process 1, which the program cannot signal.
"""

import ctypes
import marshal
import os
import resource
import select
import signal
import struct
import sys
import time

TYPE_CHECKING = False  # Importing typing would add a third to the start-up time.
if TYPE_CHECKING:
    from typing import Any

_POLL_SECONDS = 0.1
_LINUX = sys.platform == "linux"
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_SECCOMP, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 4, 22, 36, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446


def main() -> None:
    host, control = os.getppid(), int(sys.argv[1])
    os.set_inheritable(control, False)
    with open(control, "rb", closefd=False) as file:
        plan = marshal.load(file)
    if _LINUX:
        _libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans come to us, so none gets away.
        _libc("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
    os.write(control, b"started\n")
    child = os.fork()
    if child == 0:
        try:
            _become(plan)
        except BaseException as error:
            os.write(control, f"unstartable {error}\n".encode(errors="replace"))
        os._exit(127)
    try:
        outcome = _watch(plan, child, host, control)
    finally:
        _end_tree(child)
    os.write(control, f"{outcome}\n".encode())
    os._exit(0)


def _become(plan: "dict[str, Any]") -> None:
    os.setsid()
    os.chdir(plan["cwd"])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if _LINUX:
        _libc("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        if plan["landlock"]:
            _landlock(*plan["landlock"])
        _libc("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
        _libc("prctl", _SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        code = ctypes.create_string_buffer(plan["seccomp"], len(plan["seccomp"]))
        _libc("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(code)), 0, 0)
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        cap = plan["memory"] if ceiling == resource.RLIM_INFINITY else min(plan["memory"], ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    os.execve(plan["program"], plan["argv"], plan["env"])


def _landlock(handled: int, scoped: int, rules: "list[tuple[str, int]]") -> None:
    ruleset = _libc("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scoped), 24, 0)
    for path, rights in rules:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # What is gone needs no rights.
        _libc("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
        os.close(target)
    _libc("syscall", _RESTRICT_SELF, ruleset, 0)


_C = ctypes.CDLL(None, use_errno=True)


def _libc(function: str, *arguments: int | bytes) -> int:
    result: int = _C[function](*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _watch(plan: "dict[str, Any]", child: int, host: int, control: int) -> str:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events = select.poll()
    events.register(control, select.POLLIN)
    events.register(woken, select.POLLIN)
    next_count = time.monotonic() + _POLL_SECONDS
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return f"exit {os.waitstatus_to_exitcode(ended[1])}"
        ready = dict(events.poll(_POLL_SECONDS * 1000))
        # A fork of the host keeps the socket open after the host has died, hence the second test.
        if control in ready or os.getppid() != host:
            return "stopped"
        if woken in ready:
            os.read(woken, 4096)
        if time.monotonic() >= next_count:
            tree = _tree()
            if len(tree) > plan["processes"]:
                return "processes"
            if sum(tree.values()) > plan["memory"]:
                return "memory"
            next_count = time.monotonic() + _POLL_SECONDS


def _end_tree(child: int) -> None:
    _kill([-child] if _LINUX else [*_tree(), -child])
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _kill(list(_tree()))
                time.sleep(0.002)
    except ChildProcessError:
        return


def _kill(targets: "list[int]") -> None:
    for target in targets:
        try:
            os.kill(target, signal.SIGKILL)
        except (ProcessLookupError, PermissionError):
            continue


def _tree() -> "dict[int, int]":
    """Each descendant's resident bytes."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, size in _processes():
        children.setdefault(parent, []).append((pid, size))
    tree, ahead = {}, [os.getpid()]
    while ahead:
        for pid, size in children.pop(ahead.pop(), ()):
            tree[pid] = size
            ahead.append(pid)
    return tree


def _processes() -> "list[tuple[int, int, int]]":
    if not _LINUX:
        with os.popen("exec /bin/ps -axo pid=,ppid=,rss=") as table:
            return [(int(pid), int(parent), int(size) * 1024) for pid, parent, size in map(str.split, table)]
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            found.append((int(name), int(fields[1]), int(fields[21]) * resource.getpagesize()))
        except (OSError, IndexError):
            continue
    return found


if __name__ == "__main__":
    main()
