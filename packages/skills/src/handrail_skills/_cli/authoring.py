"""The commands for whoever writes skills: ``new`` and ``validate``."""

import argparse
import os
from pathlib import Path

import yaml

from .._errors import SkillError
from .._validate.checks import field_faults, name_faults, validate_roots
from .output import note, print_result

NEW_DESCRIPTION = "Say what this skill does and when to use it."
_NEW_BODY = (
    "Write the steps here. Put long reference material in files under `references/`, and link to them."
)


def validate(args: argparse.Namespace) -> int:
    """Print every problem, and fail if one is an error."""
    checked, found = validate_roots(args.roots)
    problems = [problem for problem in found if problem.rule not in args.ignore]
    keys = ("path", "line", "message", "fix", "severity", "rule")
    rows = [{key: getattr(problem, key) for key in keys} for problem in problems]
    print_result(args, rows, (f"{problem} [{problem.severity}: {problem.rule}]" for problem in problems))
    errors = sum(problem.severity == "error" for problem in problems)
    if not args.json:
        note(f"Skills checked: {checked}. Errors: {errors}. Warnings: {len(problems) - errors}.")
    return 1 if errors or (args.strict and problems) else 0


def new(args: argparse.Namespace) -> int:
    """Write a valid ``SKILL.md`` in a new folder."""
    name, description = Path(os.path.abspath(args.folder)).name, args.description.strip()
    if fault := next(iter([*name_faults(name), *field_faults("description", description)]), None):
        raise SkillError(" ".join(fault))
    file = args.folder / "SKILL.md"
    if os.path.lexists(file):
        raise SkillError(f"{file} already exists. Edit it, or choose another name.")
    fields = yaml.safe_dump(
        {"name": name, "description": description}, sort_keys=False, allow_unicode=True, width=4096
    )
    args.folder.mkdir(parents=True, exist_ok=True)
    file.write_text(f"---\n{fields}---\n\n# {name}\n\n{_NEW_BODY}\n", encoding="utf-8")
    print_result(args, {"name": name, "dir": args.folder, "path": file}, [f"Created {file}"])
    return 0
