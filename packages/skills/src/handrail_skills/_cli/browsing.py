"""The commands that look skills up: ``list``, ``search``, ``show`` and ``mcp``."""

import argparse
import dataclasses
import importlib.util
import os
from collections.abc import Sequence

from .._code.declared_tools import declared_tools
from .._errors import SkillError
from .._files.digests import LOCK_FILE
from .._files.discovery import SkillEntry
from .._registry.registry import SkillRegistry
from .._skill import TOOLS_FILE, load_skill, surface
from .output import note, print_result


def list_skills(args: argparse.Namespace) -> int:
    """Print every skill."""
    return _print_entries(args, _discover(args.roots).list(), "No skills found.")


def search(args: argparse.Namespace) -> int:
    """Print the best matches."""
    return _print_entries(args, _discover(args.roots).search(args.query, args.limit), "No skill matches.")


def show(args: argparse.Namespace) -> int:
    """Print one skill's manifest and surface."""
    if os.path.exists(args.skill) or os.sep in args.skill:
        skill = load_skill(args.skill, load_tools=False)
    else:
        skill = _discover(args.roots).load(args.skill, load_tools=False)
    tools_file = skill.dir / TOOLS_FILE
    has_code = tools_file.is_file()
    warnings: list[str] = [*skill.warnings]
    try:
        tools = declared_tools(tools_file) if has_code else []
    except SkillError as error:
        tools = []
        warnings.append(str(error))
    seen = dataclasses.replace(surface(skill), tool_names=tools)
    manifest = skill.manifest.model_dump(exclude_defaults=True)
    code = (
        f"{', '.join(tools) or 'none seen'} (read from {TOOLS_FILE}, which was not run)"
        if has_code
        else "none"
    )
    lines = [
        *(f"{key}: {', '.join(map(str, v)) if isinstance(v, list) else v}" for key, v in manifest.items()),
        f"folder: {skill.dir}",
        f"instructions: {seen.instructions_chars} characters",
        f"tools: {code}",
        f"resources: {len(seen.resource_names)}",
        *(f"  {name}" for name in seen.resource_names),
        *(f"warning: {warning}" for warning in warnings),
    ]
    more = {"dir": skill.dir, "tools_file": tools_file if has_code else None, "warnings": warnings}
    print_result(args, {**dataclasses.asdict(seen), "manifest": manifest, **more}, lines)
    return 0


def serve(args: argparse.Namespace) -> int:
    """Serve the skills over MCP, held to their lock if they have one."""
    if not importlib.util.find_spec("mcp"):
        raise SkillError("This command needs the mcp package. Install handrail-skills with its `mcp` extra.")
    from .mcp_server import serve_stdio

    beside = os.path.join(args.root, LOCK_FILE)
    registry = _discover([args.root], args.lock or (beside if os.path.lexists(beside) else None))
    serve_stdio(registry.only(*args.only) if args.only else registry)
    return 0


def require_folders(roots: Sequence[str]) -> None:
    """Refuse a root that is no folder."""
    for root in roots:
        if not os.path.isdir(root):
            raise SkillError(
                f"{root}: There is no such folder. Name one that holds skills, and quote a query."
            )


def _discover(roots: Sequence[str], lock: str | None = None) -> SkillRegistry:
    require_folders(roots)
    registry = SkillRegistry(lock=lock)
    registry.discover(roots, on_error=lambda error, path: note(f"Skipped {error}"))
    return registry


def _print_entries(args: argparse.Namespace, entries: Sequence[SkillEntry], if_none: str) -> int:
    width = min(32, max((len(entry.name) for entry in entries), default=0))
    rows = [
        {"name": e.name, "description": e.manifest.description, "dir": e.dir, "warnings": e.warnings}
        for e in entries
    ]
    print_result(args, rows, (f"{entry.name:{width}}  {entry.manifest.description}" for entry in entries))
    if not entries and not args.json:
        note(if_none)
    return 0
