"""List and read the files that travel with a skill."""

import difflib
import io
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from .._errors import Problem, SkillResourceError, StrPath
from .digests import LITTER, LOCK_FILE, Pin
from .discovery import MAX_FOLDER_DEPTH, is_tooling, list_folder, skill_file_in

MAX_RESOURCES = 20_000
MAX_RESOURCE_BYTES = 10_000_000


@dataclass(frozen=True, slots=True)
class SkillResource:
    """A file of a skill. ``name`` is its path from the skill's folder, with forward slashes."""

    name: str
    path: Path


def list_resources(folder: Path, own_files: Collection[Path], warnings: list[Problem]) -> list[SkillResource]:
    """Every file but the skill's own, hidden ones, tooling, nested skills and links that lead out."""
    real = folder.resolve()

    def walk(current: str, prefix: str) -> Iterator[SkillResource]:
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            message = f"This is past the limit of {MAX_FOLDER_DEPTH} folders deep, so it is left out."
            warnings.append(Problem(current, 1, message, "Move its files up."))
            return
        try:
            listing = list_folder(current)
        except OSError as error:
            message = f"The folder cannot be read: {error.strerror}."
            warnings.append(Problem(current, 1, message, "Check its permissions."))
            return
        if prefix and (is_tooling(os.path.basename(current), listing) or skill_file_in(listing)):
            return
        for name, entry in sorted(listing.items()):
            path = Path(entry)
            if name.startswith(".") or name in LITTER or path in own_files or prefix + name == LOCK_FILE:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path, f"{prefix}{name}/")
            elif entry.is_symlink() and not _visible_name(path, real):
                message = "This link leads out of the skill's folder or to a hidden file, so it is left out."
                warnings.append(Problem(path, 1, message, "Put a copy in its place."))
            elif entry.is_symlink() and folder / str(_visible_name(path, real)) in own_files:
                continue
            elif os.path.isfile(entry):
                yield SkillResource(prefix + name, path)

    resources = list(islice(walk(str(folder), ""), MAX_RESOURCES + 1))
    if len(resources) > MAX_RESOURCES:
        resources.pop()
        message = f"Files past the limit of {MAX_RESOURCES:,} are left out."
        warnings.append(Problem(folder, 1, message, "Move data sets out of the skill's folder."))
    return resources


def read_resource(
    skill: str, folder: Path, resources: Collection[SkillResource], path: StrPath, pin: Pin | None
) -> str:
    """The text of one of the resources. Links are checked again, since they can change after a load."""
    wanted = os.fspath(path).replace("\\", "/")

    def refused(reason: str) -> SkillResourceError:
        return SkillResourceError(f"Skill {skill!r} cannot give {wanted!r}: {reason}")

    file = folder / wanted
    climbs = ".." in PurePosixPath(wanted).parts
    name = None if climbs else _visible_name(file, folder.resolve())
    if name is None:
        raise refused("the path is hidden or leads outside the skill's folder. Use a resource's own name.")
    names = [resource.name for resource in resources]
    if name not in names or not os.path.isfile(file):
        close = [each for each in names if each.endswith(f"/{name}")] or difflib.get_close_matches(
            name, names
        )
        hint = f"Did you mean {close[0]!r}?" if close else "Use a name from the skill's list of resources."
        raise refused(f"it has no such resource. {hint}")
    try:
        if file.stat().st_size > MAX_RESOURCE_BYTES:
            raise refused(f"it is over the limit of {MAX_RESOURCE_BYTES:,} bytes. Open the file itself.")
        content = file.read_bytes()
        if pin:
            pin.check_file(folder, name, content)
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise refused(
            "it is binary, or text that is not UTF-8. Open the file itself, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise refused(f"{error.strerror}. Check the file's permissions.") from error


def _visible_name(path: Path, real_folder: Path) -> str | None:
    """The name within the folder of what a path really leads to; None if that is outside or hidden."""
    try:
        target = Path(os.path.realpath(path))
    except ValueError:  # No file can have this name.
        return None
    if not target.is_relative_to(real_folder):
        return None
    inside = target.relative_to(real_folder)
    return None if any(part.startswith(".") for part in inside.parts) else inside.as_posix()
