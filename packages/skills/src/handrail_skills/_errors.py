"""What goes wrong with a skill, and where."""

import logging
import os
from pathlib import Path
from typing import Literal, Self

StrPath = str | os.PathLike[str]

logger = logging.getLogger("handrail_skills")

_WARNING_RULES = frozenset({"missing-link", "nested-skill", "outside-link", "unknown-key"})


class Problem(str):
    """The text ``path:line: message fix``, with each part and the broken ``rule`` as attributes."""

    path: Path | None
    line: int
    message: str
    fix: str
    rule: str

    def __new__(
        cls, path: StrPath | None, line: int, message: str, fix: str, rule: str = "frontmatter"
    ) -> Self:
        self = super().__new__(cls, f"{path or 'SKILL.md'}:{line}: {message} {fix}")
        self.path = None if path is None else Path(path)
        self.line, self.message, self.fix, self.rule = line, message, fix, rule
        return self

    @property
    def severity(self) -> Literal["error", "warning"]:
        """Whether ``handrail-skills validate`` fails for it, or only mentions it."""
        return "warning" if self.rule in _WARNING_RULES else "error"

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.path, self.line, self.message, self.fix, self.rule)


class SkillError(Exception):
    """The base of this package's errors."""


class SkillManifestError(SkillError, ValueError):
    """A ``SKILL.md`` cannot be read, or its meaning is unclear. ``path`` is None for a bare string."""

    def __init__(
        self, path: StrPath | None, line: int, message: str, fix: str, rule: str = "unloadable"
    ) -> None:
        super().__init__(path, line, message, fix, rule)
        self.problem = Problem(path, line, message, fix, rule)
        self.path, self.line = self.problem.path, line

    def __str__(self) -> str:
        return str(self.problem)


class SkillLockError(SkillManifestError):
    """A skill is not what its lock records, or the lock cannot be read."""


class SkillNotFoundError(SkillError, LookupError):
    """The registry has no skill of that name."""


class SkillResourceError(SkillError, ValueError):
    """A path is not one of the skill's resources, or cannot be read as text."""


class SkillToolsError(SkillError, ImportError):
    """A tools file failed to import, or exports something that it does not define."""
