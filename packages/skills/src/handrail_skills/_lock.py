"""Write, read and compare ``skills.lock``, the record of the skills that were reviewed."""

import json
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pydantic

from ._code.declared_tools import declared_tools
from ._errors import SkillLockError, SkillManifestError, StrPath
from ._files.digests import Pin, digest_files, digest_of_skill, file_changes
from ._files.discovery import OnError, SkillEntry
from ._skill import TOOLS_FILE, load_skill

_VERSION = 1


class LockedSkill(pydantic.BaseModel):
    """One skill in a lock. The files decide whether it loads; the rest is for whoever reads the diff."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    path: str
    description: str
    instructions_chars: int
    tool_names: list[str]
    allowed_tools: list[str]
    disable_model_invocation: bool
    digest: str
    files: dict[str, str]


class Lock:
    """The skills of one lock file, by name."""

    def __init__(self, path: Path, skills: Mapping[str, LockedSkill]) -> None:
        self.path = path
        self.skills = skills

    def pin(self, name: str) -> Pin:
        """What a skill of this name must be."""
        return Pin(name, self.skills[name].files if name in self.skills else {}, self.path)

    def admits(self, entry: SkillEntry, on_error: OnError) -> bool:
        """Whether a skill is as it was locked. If not, ``on_error`` is told."""
        try:
            self.pin(entry.name).check_folder(entry.dir)
        except SkillManifestError as error:
            if entry._nesting:  # The skill around it holds its files too, and answers for any change.
                message = f"The nested skill {entry.name!r} is not the one of that name in {self.path}."
                error = SkillLockError(error.path, 1, message, "Rename it, or lock it.", "nested-skill")
            on_error(error, entry.dir / "SKILL.md")
            return False
        return True

    def report_removed(self, root: str, found: Iterable[SkillEntry], on_error: OnError) -> None:
        """Tell ``on_error`` of each locked skill that belongs under a root and is not there."""
        for name in sorted(self.skills.keys() - {entry.name for entry in found}):
            file = self.path.parent / self.skills[name].path / "SKILL.md"
            if file.is_relative_to(root):
                message = f"Skill {name!r} is in {self.path}, but was not found."
                fix = f"Bring it back, or run: handrail-skills lock {self.path.parent}"
                on_error(SkillLockError(file, 1, message, fix), file)

    def changes_to(self, other: "Lock") -> Iterator[tuple[str, str]]:
        """Each difference in ``other``, as a skill's name and what happened to it."""
        for name in sorted(self.skills.keys() | other.skills.keys()):
            before, after = self.skills.get(name), other.skills.get(name)
            if before is None:
                yield name, "added"
            elif after is None:
                yield name, "removed"
            elif before != after:
                changes = file_changes(before.files, after.files)
                if before.path != after.path:
                    changes.append(f"moved to {after.path}")
                for change in changes or ["its entry in the lock was edited"]:
                    yield name, change

    def write(self) -> None:
        """Replace the file in one step."""
        skills = {name: skill.model_dump() for name, skill in sorted(self.skills.items())}
        text = json.dumps({"version": _VERSION, "skills": skills}, indent=2, ensure_ascii=False)
        # What a diff would not show is written as an escape.
        shown = "".join(
            each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text
        )
        draft = self.path.with_name(f"{self.path.name}.{os.getpid()}.tmp")
        try:
            draft.write_bytes(f"{shown}\n".encode())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)


def read_lock(path: StrPath) -> Lock:
    """The lock in a file, or ``SkillLockError``."""
    file = Path(os.path.abspath(os.path.expanduser(path)))
    fix = f"Review the skills, then run: handrail-skills lock {file.parent}"
    try:
        document = json.loads(file.read_bytes())
        version = document["version"]
        if version == _VERSION:
            return Lock(file, {name: LockedSkill(**fields) for name, fields in document["skills"].items()})
    except OSError as error:
        raise SkillLockError(file, 1, f"The lock cannot be read: {error.strerror}.", fix) from error
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        message = "This is no lock as handrail-skills writes it; a merge or an edit may have damaged it."
        raise SkillLockError(file, getattr(error, "lineno", 1), message, fix) from error
    raise SkillLockError(
        file, 1, f"The lock has the unknown version {version!r}.", "Upgrade handrail-skills."
    )


def make_lock(path: Path, entries: Iterable[SkillEntry]) -> Lock:
    """A lock of some skills as they are now. No code runs."""
    return Lock(path, {entry.name: _locked(entry.dir, path.parent) for entry in entries})


def _locked(folder: Path, root: Path) -> LockedSkill:
    skill, files = load_skill(folder, load_tools=False), digest_files(folder)
    tools_file = folder / TOOLS_FILE
    return LockedSkill(
        path=unicodedata.normalize("NFC", folder.relative_to(root).as_posix()),
        description=skill.manifest.description,
        instructions_chars=len(skill.instructions),
        tool_names=declared_tools(tools_file) if tools_file.is_file() else [],
        allowed_tools=skill.manifest.allowed_tools,
        disable_model_invocation=skill.manifest.disable_model_invocation,
        digest=digest_of_skill(files),
        files=files,
    )
