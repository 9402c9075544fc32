"""The ready file tools. They run in the host, and hold themselves to the sandbox's rules."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from .._base.errors import ToolError
from .._sandbox.config import Sandbox
from .._sandbox.contents import is_git_settings, is_part_of_store
from .._sandbox.paths import own_files, project_root, real, secret_matcher
from .._tools.context import ToolContext
from .._tools.tool import tool

MAX_CHARACTERS = 100_000
MAX_ENTRIES = 1_000
_ROOM_FOR_NOTES = 100

_Path = Annotated[str, Field(description="Relative to the project root.")]


@tool(sandbox="read", effects=[], permissions=["fs.read"])
def read_file(
    path: _Path,
    ctx: ToolContext,
    offset: Annotated[int, Field(ge=0, description="How many characters to skip.")] = 0,
) -> str:
    """Read a UTF-8 text file in the project. A long file comes in parts."""
    with _open(ctx._sandbox, path) as raw, TextIOWrapper(raw, "utf-8-sig", newline="") as file:
        skipped = 0
        while skipped < offset and (part := file.read(min(offset - skipped, MAX_CHARACTERS))):
            skipped += len(part)
        text = file.read(_page_size(ctx))
        if file.read(1):
            text += f"\n[The file goes on. Read the next part with offset={offset + len(text)}.]"
        return text


@tool(sandbox="read", effects=[], permissions=["fs.read"])
def list_files(
    ctx: ToolContext,
    path: _Path = ".",
    offset: Annotated[int, Field(ge=0, description="The next_offset of the part before.")] = 0,
) -> dict[str, Any]:
    """List a folder of the project, by name. Folders end with a slash."""
    hidden = _hider(ctx._sandbox)
    with _reach(ctx._sandbox, path) as (parent, target):
        folder = _enter(parent, target.name)
        try:
            with os.scandir(folder) as entries:
                found = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries)
        finally:
            os.close(folder)
    names: list[str] = []
    room = _page_size(ctx)
    for position, (name, is_folder) in enumerate(found[offset:], offset):
        if hidden(target / name):
            continue
        shown = os.fsencode(name).decode(errors="replace") + "/" * is_folder
        room -= len(json.dumps(shown) + ", ")
        if names and (room < 0 or len(names) == MAX_ENTRIES):
            return {"entries": names, "next_offset": position}
        names.append(shown)
    return {"entries": names, "next_offset": None}


def _present_content(inputs: dict[str, Any], sandbox: Sandbox) -> str:
    """A digest of what a write would replace. The kernel refuses the write if that changes while it waits."""
    try:
        with _open(sandbox, inputs["path"]) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except ToolError:
        return ""


@tool(
    sandbox="write-local", effects=["world_state_change"], permissions=["fs.write"], _watches=_present_content
)
def write_file(path: _Path, content: str, ctx: ToolContext) -> str:
    """Write a text file in the project, in place of any that is there. Missing folders are made."""
    data = content.encode()
    with _reach(ctx._sandbox, path, writing=True) as (folder, target):
        if target.is_dir():  # The draft would lie beside it, which for the root is outside the project.
            raise ToolError(f"{path} is a folder.")
        draft = f".handrail-{os.urandom(6).hex()}"
        try:
            with open(draft, "wb", opener=_opener(folder, os.O_WRONLY | os.O_CREAT | os.O_EXCL)) as file:
                with suppress(FileNotFoundError):
                    mode = os.stat(target.name, dir_fd=folder).st_mode
                    if not mode & stat.S_IWUSR:
                        raise ToolError(f"{path} is read-only.")
                    os.fchmod(file.fileno(), mode & 0o777)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
    return f"Wrote {len(data)} bytes to {path}."


def _page_size(ctx: ToolContext) -> int:
    """How many characters reach the model whole, with the note on how to go on."""
    limit = ctx.max_chars
    return MAX_CHARACTERS if limit is None else max(1, min(MAX_CHARACTERS, int(limit) - _ROOM_FOR_NOTES))


@contextmanager
def _open(sandbox: Sandbox, path: str) -> Iterator[BufferedReader]:
    with _reach(sandbox, path) as (folder, target):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(target.name, "rb", opener=_opener(folder, flags)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ToolError(f"{path} is not a regular file.")
            yield file


@contextmanager
def _reach(sandbox: Sandbox, path: str, *, writing: bool = False) -> Iterator[tuple[int, Path]]:
    """Check ``path``, and give its resolved form and its parent folder, open."""
    if os.open not in os.supports_dir_fd:
        raise ToolError("The file tools need Linux or macOS.")
    if "\0" in path:
        raise ToolError("A path cannot hold a NUL character.")
    root = project_root(sandbox)
    target = real(root / path)
    tops = [root] if writing else [root, *map(real, sandbox.readable)]
    top = next((top for top in tops if target.is_relative_to(top)), None)
    if top is None:
        raise ToolError(f"{path} is outside the project.")
    if any(map(_hider(sandbox), (target, Path(os.path.normpath(root / path))))):
        raise ToolError(f"{path} is hidden from tools.")
    if writing and _is_protected(sandbox, target):
        raise ToolError(f"{path} is protected, and tools cannot change it.")
    try:
        # Step by step and through no link, so that a link made since the check leads nowhere.
        folder = os.open(top.parent, os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY))
        try:
            for name in target.relative_to(top.parent).parts[:-1]:
                if writing:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                folder, outer = _enter(folder, name), folder
                os.close(outer)
            yield folder, target
        finally:
            os.close(folder)
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None


def _enter(folder: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def _opener(folder: int, flags: int) -> Callable[[str, int], int]:
    return lambda name, _: os.open(name, flags, 0o666, dir_fd=folder)


def _hider(sandbox: Sandbox) -> Callable[[Path], bool]:
    is_secret, hidden = secret_matcher(sandbox.secret_names), [real(path) for path in sandbox.hidden]

    def is_hidden(path: Path) -> bool:
        for up in (path, *path.parents):
            folder = "" if up.parent == sandbox.root else up.parent.name
            if not sandbox.root.is_relative_to(up) and is_secret(up.name, folder):
                return True
        return any(_within(path, top) for top in hidden) or is_git_settings(path) or is_part_of_store(path)

    return is_hidden


def _is_protected(sandbox: Sandbox, target: Path) -> bool:
    read_only = [path for path in map(real, sandbox.readable) if not sandbox.root.is_relative_to(path)]
    in_git = any(part.casefold() == ".git" for part in target.relative_to(sandbox.root).parts)
    return in_git or any(_within(target, top) for top in (*map(real, own_files(sandbox)), *read_only))


def _within(path: Path, top: Path) -> bool:
    """In any case, as some file systems ignore it."""
    return f"{path}/".casefold().startswith(f"{top}/".casefold())
