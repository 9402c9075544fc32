"""Digest a skill's files, with the same result on every system."""

import hashlib
import io
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .._errors import SkillLockError, SkillManifestError, StrPath
from .discovery import MAX_FOLDER_DEPTH, list_folder

LOCK_FILE = "skills.lock"
MAX_FILES = 100_000

# What version control, Python and file managers leave in a folder differs from one machine to the next.
LITTER = frozenset(
    {".git", ".hg", ".svn", "__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"}
)
_CHUNK_BYTES = 1 << 20
_SNIFFED_BYTES = 8000
_CHANGES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Pin:
    """The digest that a lock holds for each file of one skill. ``files`` is empty if it has no such skill."""

    name: str
    files: Mapping[str, str]
    lock: Path

    def check_folder(self, folder: Path) -> None:
        """Raise ``SkillLockError`` unless the folder holds just these files."""
        if not self.files:
            raise self._refusal(folder, f"is not in {self.lock}")
        changes = file_changes(self.files, digest_files(folder))
        if changes:
            more = f" and {len(changes) - _CHANGES_SHOWN} more" if len(changes) > _CHANGES_SHOWN else ""
            raise self._refusal(
                folder, f"differs from {self.lock}: {', '.join(changes[:_CHANGES_SHOWN])}{more}"
            )

    def check_file(self, folder: Path, name: str, content: bytes) -> None:
        """Raise ``SkillLockError`` unless what was just read from a file is what was locked."""
        locked = self.files.get(name) or self.files.get(unicodedata.normalize("NFC", name))
        if locked != _digest(io.BytesIO(content)):
            raise self._refusal(folder, f"differs from {self.lock}: changed {name}")

    def _refusal(self, folder: Path, fault: str) -> SkillLockError:
        fix = f"Review it, then run: handrail-skills lock {self.lock.parent}"
        return SkillLockError(folder / "SKILL.md", 1, f"Skill {self.name!r} {fault}.", fix)


def digest_files(folder: StrPath) -> dict[str, str]:
    """The digest of each file under a folder, by its path with forward slashes."""
    files = {}
    try:
        for name, digest in _walk(os.fspath(folder), "", set()):
            files[name] = digest
            if len(files) > MAX_FILES:
                message = f"The skill is past the limit of {MAX_FILES:,} files for a digest."
                raise SkillManifestError(folder, 1, message, "Move data sets and installed packages out.")
    except OSError as error:
        message = f"This cannot be read for a digest: {error.strerror}."
        raise SkillManifestError(error.filename or folder, 1, message, "Check its permissions.") from error
    return dict(sorted(files.items()))


def digest_of_skill(files: Mapping[str, str]) -> str:
    """One digest for all of a skill's files and their names."""
    listing = "".join(f"{name}\0{digest}\0" for name, digest in sorted(files.items()))
    return "sha256:" + hashlib.sha256(listing.encode(errors="surrogatepass")).hexdigest()


def file_changes(locked: Mapping[str, str], found: Mapping[str, str]) -> list[str]:
    """Each file that was added, removed or changed, in words."""
    changes = []
    for name in sorted(locked.keys() | found.keys()):
        if name not in locked:
            changes.append(f"added {name}")
        elif name not in found:
            changes.append(f"removed {name}")
        elif locked[name] != found[name]:
            changes.append(f"changed {name}")
    return changes


def _walk(folder: str, prefix: str, entered: set[Path]) -> Iterator[tuple[str, str]]:
    """Links are followed, since an import or a script would follow them."""
    if prefix.count("/") > MAX_FOLDER_DEPTH:
        message = f"This is past the limit of {MAX_FOLDER_DEPTH} folders deep for a digest."
        raise SkillManifestError(folder, 1, message, "Move its files up.")
    here = Path(os.path.realpath(folder))
    entered.add(here)
    listing = list_folder(folder)
    for spelled, entry in sorted(listing.items()):
        if spelled in LITTER or prefix + spelled == LOCK_FILE:
            continue
        decoded = os.fsencode(spelled).decode("utf-8", "surrogateescape")  # Whatever the locale is.
        composed = unicodedata.normalize("NFC", decoded)  # macOS may spell an accent as two characters.
        name = prefix + (decoded if composed in listing else composed)
        if os.path.isfile(entry):
            with open(entry, "rb") as file:
                yield name, _digest(file)
        elif entry.is_dir(follow_symlinks=False) or _leads_to_new_folder(entry, here, entered):
            yield from _walk(entry.path, name + "/", entered)
        elif entry.is_symlink():
            yield name, "link:" + Path(os.readlink(entry)).as_posix()
        else:
            yield name, "special"


def _leads_to_new_folder(entry: os.DirEntry[str], here: Path, entered: set[Path]) -> bool:
    target = Path(os.path.realpath(entry))
    return os.path.isdir(target) and target not in entered and not here.is_relative_to(target)


def _digest(file: BinaryIO) -> str:
    """Text counts with Unix line ends, because Git may check it out with either. Text is as Git tells it."""
    digest = hashlib.sha256()
    chunk = file.read(_CHUNK_BYTES)
    is_text = b"\0" not in chunk[:_SNIFFED_BYTES]
    while chunk:
        following = file.read(_CHUNK_BYTES)
        if is_text and chunk.endswith(b"\r") and following.startswith(b"\n"):
            chunk = chunk[:-1]
        digest.update(chunk.replace(b"\r\n", b"\n") if is_text else chunk)
        chunk = following
    return "sha256:" + digest.hexdigest()
