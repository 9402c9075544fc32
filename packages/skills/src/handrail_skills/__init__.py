"""Load, search and validate Agent Skills, with any agent framework or none."""

from ._compose import compose_instructions, compose_middleware, compose_tools
from ._discovery import SkillEntry
from ._errors import (
    Problem,
    SkillError,
    SkillManifestError,
    SkillNotFoundError,
    SkillResourceError,
    SkillToolsError,
)
from ._manifest import SkillManifest, parse_skill_manifest
from ._registry import SkillRegistry
from ._resources import SkillResource
from ._skill import LoadedSkill, SkillSurface, load_skill, load_skills, surface, surface_all
from ._tools_file import load_tools_file
from ._validate import validate_skill

__all__ = [
    "LoadedSkill",
    "Problem",
    "SkillEntry",
    "SkillError",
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
    "load_skill",
    "load_skills",
    "load_tools_file",
    "parse_skill_manifest",
    "surface",
    "surface_all",
    "validate_skill",
]
