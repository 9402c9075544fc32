"""Turn a profile into what each path allows. Every back end enforces this one layout."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from .._base.errors import SandboxError
from .config import Sandbox
from .contents import STORE_SUFFIXES, git_credentials, is_store
from .paths import installed, links, own_files, project_root, python_environment, real, secret_matcher

MAX_ENTRIES = 1_000_000
MAX_CARVED = 2_000
_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__"})
_SETTINGS = (
    *("ld.so.*", "alternatives", "localtime", "timezone", "locale.alias", "os-release"),
    *("mime.types", "gitconfig", "fonts", "ssl/openssl.cnf", "python3*", "java-*"),
)
_NETWORK_SETTINGS = (
    *("resolv.conf", "hosts", "host.conf", "nsswitch.conf", "gai.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ca-certificates", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust"),
)


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass
class Layout:
    """``rules`` holds resolved paths. The deepest rule above a path decides, and with none it is hidden."""

    root: Path
    network: bool
    may_fork: bool
    programs: Sequence[Path]
    scratch: Path | None
    private: Path
    """A temporary folder for the back end, beside ``scratch``."""
    rules: dict[Path, Access] = field(default_factory=dict)
    links: set[Path] = field(default_factory=set)
    """Symbolic links that lead to what may be read."""
    reserved: dict[Path, Path | None] = field(default_factory=dict)
    """Protected names that no mount can cover: a link with its target, or None for what does not exist."""
    stand_ins: dict[Path, bytes] = field(default_factory=dict)
    """Hidden files that programs cannot do without, and what a back end may show in their place."""

    def access(self, path: Path) -> Access:
        return next((self.rules[up] for up in (path, *path.parents) if up in self.rules), Access.NONE)

    def outermost_first(self) -> list[tuple[Path, Access]]:
        return sorted(self.rules.items(), key=lambda rule: rule[0].parts)

    def show(self, path: Path) -> None:
        """Let ``path`` be read, unless a rule covers it already."""
        if os.path.exists(path):
            self.links.update(links(path))
            if not self.access(target := real(path)):
                self.rules[target] = Access.READ

    def restrict(self, path: Path, access: Access) -> None:
        """Allow no more than ``access`` at ``path`` and below it."""
        if self.access(path) > access:
            self.rules[path] = access
        for inner, allowed in self.rules.items():
            if allowed > access and inner.parts[: len(path.parts)] == path.parts:
                self.rules[inner] = access


def lay_out(
    sandbox: Sandbox,
    profile: str,
    *,
    network: bool,
    temporary: Path,
    programs: Sequence[Path],
    readable: Sequence[Path],
    importable: Sequence[Path],
    sources: Sequence[Path],
) -> Layout:
    """The layout of one process. ``sources`` is the tool's code, and ``importable`` what it may import."""
    root = project_root(sandbox)
    scratch = None if profile == "read" else temporary / "scratch"
    may_fork = profile == "controlled-shell"
    layout = Layout(root, network, may_fork, list(map(real, programs)), scratch, private=temporary)
    layout.rules[root] = Access.WRITE if profile in ("write-local", "controlled-shell") else Access.READ
    readable = [*sandbox.readable, *readable]
    for path in (*_system(network), *python_environment(), *programs, *readable, *importable, *sources):
        layout.show(path)

    extra = [path for path in (*readable, *programs) if not root.is_relative_to(real(path))]
    for path in (*own_files(sandbox, *sources), *extra):
        _keep(layout, path, Access.READ)
    for path in sandbox.hidden:
        _keep(layout, path, Access.NONE)
    for path, access in _search(sandbox, {root, *map(real, (*readable, *importable))}):
        if os.path.exists(path):
            layout.restrict(path, access)
        if access is Access.READ:
            _hide_git_credentials(layout, path)
        if len(layout.rules) > MAX_CARVED:
            raise too_much_to_cover(root)
    if not layout.access(root):
        raise SandboxError(f"The project root {root} is hidden. Take it out of Sandbox(hidden=...).")
    if scratch:
        scratch.mkdir(0o700)
        layout.rules[scratch] = Access.WRITE
    return layout


def too_much_to_cover(root: Path) -> SandboxError:
    return SandboxError(
        f"{root} holds too many key files and repositories to cover. Pass a smaller folder "
        "as Sandbox(root=...), or their parent folder in Sandbox(hidden=...)."
    )


def _hide_git_credentials(layout: Layout, git_folder: Path) -> None:
    for file, cleaned in git_credentials(git_folder):
        if layout.access(target := real(file)):
            layout.restrict(target, Access.NONE)
            layout.stand_ins[target] = cleaned


def _system(network: bool) -> list[Path]:
    patterns = _SETTINGS + _NETWORK_SETTINGS if network else _SETTINGS
    settings = [Path(found) for pattern in patterns for found in glob.glob(f"/etc/{pattern}")]
    return [*installed("/usr", "/usr/local", "/"), *settings]


def _keep(layout: Layout, path: Path, access: Access) -> None:
    for link in links(path):
        if layout.access(link.parent) is Access.WRITE:
            layout.reserved[link] = link.readlink()
    target = real(path)
    if layout.access(target) is Access.WRITE:
        # Python and SQLite trust what they find under these names. Empty, they do no harm and can be covered.
        with suppress(OSError):
            if target.name == "__pycache__":
                target.mkdir()
            elif target.name.endswith("-journal") and access is Access.NONE:
                target.touch(0o600, exist_ok=False)
    if os.path.exists(target):
        layout.restrict(target, access)
    elif layout.access(target) is Access.WRITE and access is Access.READ:
        layout.reserved[target] = None


def _search(sandbox: Sandbox, tops: Iterable[Path]) -> Iterator[tuple[Path, Access]]:
    """The key files, stores and repositories under ``tops``."""
    is_secret = secret_matcher(sandbox.secret_names)
    environment = [real(path) for path in python_environment()]
    # A virtual environment is sometimes named .env.
    holds_environment = {str(up) for path in environment for up in (path, *path.parents)}
    done = {str(path) for path in (*environment, *map(real, sandbox.hidden))} - {str(sandbox.root)}
    ahead, seen = [str(top) for top in tops if os.path.isdir(top)], 0
    while ahead:
        folder = ahead.pop()
        if folder in done:
            continue
        done.add(folder)
        try:
            entries = list(os.scandir(folder))
        except OSError:
            yield Path(folder), Access.NONE  # What cannot be searched may hold anything.
            continue
        seen += len(entries)
        if seen > MAX_ENTRIES:
            raise SandboxError(
                f"{sandbox.root} holds over {MAX_ENTRIES:,} files to search for keys. Pass a smaller folder "
                "as Sandbox(root=...), or its large folders in Sandbox(hidden=...)."
            )
        folder_name = os.path.basename(folder) if folder != str(sandbox.root) else ""
        for entry in entries:
            if entry.name == ".git":
                yield real(entry.path), Access.READ
            elif is_secret(entry.name, folder_name) and entry.path not in holds_environment:
                yield real(entry.path), Access.NONE
            elif entry.is_dir(follow_symlinks=False):
                if entry.name not in _NOT_SEARCHED:
                    ahead.append(entry.path)
            elif is_store(entry.path):
                yield from ((Path(entry.path + suffix), Access.NONE) for suffix in STORE_SUFFIXES)


def undo_planted(layout: Layout) -> list[Path]:
    """Move aside whatever took a reserved name during the run, and say where it went."""
    moved = []
    for path, target in layout.reserved.items():
        if (path.readlink() if os.path.islink(path) else None) == target and (
            target or not os.path.lexists(path)
        ):
            continue
        # A new link among the parents leads to somebody else's file, so it is the link that must go.
        planted = next(links(path), path)
        aside = planted.with_name(f"{planted.name}.refused-{os.urandom(4).hex()}")
        moved.append(planted.rename(aside) if os.path.lexists(planted) else planted)
        if target:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
    return moved
