"""Load, search and validate Agent Skills, with any agent framework or none."""

from ._code.tools_file import load_tools_file
from ._compose import compose_instructions, compose_middleware, compose_tools, describe_skill
from ._errors import (
    Problem,
    SkillError,
    SkillLockError,
    SkillManifestError,
    SkillNotFoundError,
    SkillResourceError,
    SkillToolsError,
)
from ._files.discovery import SkillEntry
from ._files.resources import SkillResource
from ._manifest.manifest import SkillManifest, parse_skill_manifest
from ._registry.registry import SkillRegistry
from ._skill import LoadedSkill, SkillSurface, load_skill, load_skills, surface, surface_all
from ._validate.checks import validate_skill

__all__ = [
    "LoadedSkill",
    "Problem",
    "SkillEntry",
    "SkillError",
    "SkillLockError",
    "SkillManifest",
    "SkillManifestError",
    "SkillNotFoundError",
    "SkillRegistry",
    "SkillResource",
    "SkillResourceError",
    "SkillSurface",
    "SkillToolsError",
    "compose_instructions",
    "compose_middleware",
    "compose_tools",
    "describe_skill",
    "load_skill",
    "load_skills",
    "load_tools_file",
    "parse_skill_manifest",
    "surface",
    "surface_all",
    "validate_skill",
]
