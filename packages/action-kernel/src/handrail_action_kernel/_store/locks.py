"""Locks on a SQLite file that hold whatever else this process does with it.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor of it, as a
search tool or a backup does. Another process then believes itself alone, and deletes the live log.
So each connection repeats SQLite's locks as locks of an open file description, which only it can give up.
The offsets are those of https://sqlite.org/walformat.html and of the file format's lock-byte page.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SHARED = 0x4000_0002  # In the database. While it is held, nobody deletes the log.
_TURN = 0x4000_0200  # Just past SQLite's own bytes.
_READING = 123  # In the log's index. While it is held, no checkpoint changes the database.
_CONNECTED = 128  # In the log's index. While it is held, nobody resets the index.


class Busy(Exception):
    """Another thread or process has the database."""


class _Spare(NamedTuple):
    identity: tuple[int, int, int]
    index_path: str


# Closing a descriptor would drop the locks of the program's own connections, so it waits until none is left.
_spares: dict[int, _Spare] = {}


class FileLocks:
    """One connection's locks. It makes the file, for its owner only, if there is none."""

    def __init__(self, path: Path) -> None:
        real = path.resolve()
        self._index_path = f"{real}-shm"
        self._open: dict[int, _Spare] = {}
        self._file = self._descriptor(str(real), os.O_CREAT)
        self._index: int | None = None

    def has_log(self) -> bool:
        """Whether the file's header says that it is in WAL mode."""
        os.lseek(self._file, 18, os.SEEK_SET)
        return os.read(self._file, 1) == b"\x02"

    def keep_log(self) -> None:
        """Call this before connecting."""
        _lock(self._file, "shared", _SHARED)

    def keep_index(self) -> None:
        """Call this once the connection has read something, and so has made the index."""
        if os.path.exists(self._index_path):
            self._index = self._descriptor(self._index_path, 0)
            _lock(self._index, "shared", _CONNECTED)

    def begin(self, *, write: bool) -> None:
        """Start a read or a write, or raise ``Busy``.

        A checkpoint is part of a commit, so with one writer at a time none overlaps another connection's
        write. That overlap can corrupt a database before SQLite 3.51.3 (its "WAL-reset bug").
        """
        if write:
            _lock(self._file, "exclusive", _TURN)
        elif self._index is not None:
            _lock(self._index, "shared", _READING)

    def end(self, *, write: bool) -> None:
        if write:
            _lock(self._file, "none", _TURN)
        elif self._index is not None:
            _lock(self._index, "none", _READING)

    def release(self) -> None:
        """Call this before the connection closes, so that the last one can clear the log away."""
        for descriptor in self._open:
            _lock(descriptor, "none", 0, length=0)

    def close(self) -> None:
        _spares.update(self._open)
        self._open = {}
        for descriptor, spare in _each_spare():
            if (sys.platform == "win32" or not os.path.exists(spare.index_path)) and _take(descriptor, spare):
                os.close(descriptor)

    def _descriptor(self, path: str, flags: int) -> int:
        exists = os.path.exists(path)
        access = os.O_RDWR if not exists or os.access(path, os.W_OK) else os.O_RDONLY
        wanted = _identity(os.stat(path), access) if exists else None
        for descriptor, spare in _each_spare():
            if spare.identity == wanted and _take(descriptor, spare):
                break
        else:
            descriptor = os.open(path, access | flags, 0o600)
        self._open[descriptor] = _Spare(_identity(os.fstat(descriptor), access), self._index_path)
        return descriptor


def close_inherited() -> None:
    """A forked child shares its parent's descriptors, and would keep their locks alive after the parent."""
    while _spares:
        os.close(_spares.popitem()[0])


def _identity(status: os.stat_result, access: int) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, access


def _each_spare() -> Iterator[tuple[int, _Spare]]:
    # Not items(): making its pairs can start the garbage collector, whose finalizers change the dict.
    for descriptor in list(_spares):
        if spare := _spares.get(descriptor):
            yield descriptor, spare


def _take(descriptor: int, spare: _Spare) -> bool:
    """Take a spare descriptor, unless another thread has. A finalizer comes here, so no lock may be used."""
    taken = _spares.pop(descriptor, None)
    if taken is not None and taken is not spare:
        _spares[descriptor] = taken
    return taken is spare


if sys.platform in ("linux", "darwin"):
    import fcntl

    _KINDS = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}

    def _lock(descriptor: int, kind: str, start: int, length: int = 1) -> None:
        if sys.platform == "linux":
            command, request = 37, struct.pack("hhqqi4x", _KINDS[kind], os.SEEK_SET, start, length, 0)
        else:
            command, request = 90, struct.pack("qqihh", start, length, 0, _KINDS[kind], os.SEEK_SET)
        try:
            fcntl.fcntl(descriptor, command, request)  # F_OFD_SETLK, which not every Python names.
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise Busy from None
            if error.errno not in (errno.EBADF, errno.EINVAL, errno.ENOTSUP):  # Read-only, or no such locks.
                raise

else:

    def _lock(descriptor: int, kind: str, start: int, length: int = 1) -> None:
        """On Windows, SQLite's own locks belong to a handle."""
