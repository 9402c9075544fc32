"""A system-call filter for what neither mounts nor Landlock stop: sockets, new processes, file modes."""

from __future__ import annotations

import errno
import os
import struct

# The audit number of each machine, and its column in _NUMBERS.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

_Calls = dict[str, tuple[int, int | None]]
_ALWAYS: _Calls = {
    "unshare": (272, 97),
    "setns": (308, 268),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "keyctl": (250, 219),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
# The filter cannot see what these do. Told that they do not exist, libraries use the older calls.
_ABSENT: _Calls = {"clone3": (435, 435), "io_uring_setup": (425, 425), "memfd_create": (319, 279)}
_FORK: _Calls = {"fork": (57, None), "vfork": (58, None)}
_WITHOUT_NAMESPACES: _Calls = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
}
_SOCKET, _SOCKETPAIR, _CLONE, _PRLIMIT, _UTIMENSAT = (41, 198), (53, 199), (56, 220), (302, 261), (280, 88)

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_X32_CALLS = 0x40000000
_CLONE_THREAD, _CLONE_NEWUSER = 0x00010000, 0x10000000
_INTERNET = (2, 10)
_STREAMS = (1, 5)  # A datagram pair could be pointed at one of the host's sockets.


def program(*, namespaces: bool, network: bool, may_fork: bool) -> bytes:
    """The filter as classic BPF. ``namespaces`` says that the process has its own mounts, network and IPC."""
    audit, column = MACHINES[os.uname().machine]
    code = [
        *(_step(_LOAD, 4), _step(_IF_EQUAL, audit, 1), _step(_RETURN, _KILL)),
        *(_step(_LOAD, 0), _step(_IF_AT_LEAST, _X32_CALLS, 0, 1), _step(_RETURN, _KILL)),
    ]
    refused = _ALWAYS | ({} if may_fork else _FORK) | ({} if namespaces else _WITHOUT_NAMESPACES)
    for calls, error in ((refused, errno.EPERM), (_ABSENT, errno.ENOSYS)):
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                code += [_step(_IF_EQUAL, number, 0, 1), _step(_RETURN, _ERRNO | error)]
    code += _only(_SOCKET[column], 0, _INTERNET if network or namespaces else ())
    code += _only(_SOCKETPAIR[column], 1, _STREAMS, mask=0xF)
    clones = (_CLONE_THREAD, 0) if may_fork else (_CLONE_THREAD,)
    code += _only(_CLONE[column], 0, clones, mask=_CLONE_THREAD | _CLONE_NEWUSER)
    code += _only(_PRLIMIT[column], 0, (0,))
    if not namespaces:
        code += _only(_UTIMENSAT[column], 1, (0,))  # On an open file, as `touch` does it, and not by path.
    return b"".join([*code, _step(_RETURN, _ALLOW)])


def _only(number: int, argument: int, values: tuple[int, ...], mask: int = 0xFFFFFFFF) -> list[bytes]:
    """Allow a call only when one of its arguments, masked, is among ``values``."""
    body = [
        _step(_LOAD, 16 + 8 * argument),
        _step(_AND, mask),
        *(_step(_IF_EQUAL, value, len(values) - index) for index, value in enumerate(values)),
        _step(_RETURN, _ERRNO | errno.EPERM),
        _step(_RETURN, _ALLOW),
    ]
    return [_step(_IF_EQUAL, number, 0, len(body)), *body]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)
