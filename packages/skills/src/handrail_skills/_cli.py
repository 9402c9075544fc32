"""The ``handrail-skills`` command. No subcommand runs a skill's code."""

import argparse
import dataclasses
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from ._catalog import UNPRINTABLE
from ._declared_tools import declared_tools
from ._discovery import SkillEntry, skill_files
from ._errors import Problem, SkillError, SkillManifestError, logger
from ._registry import SkillRegistry
from ._skill import TOOLS_FILE, load_skill, surface
from ._validate import field_faults, name_faults, validate_skill

_HERE = ["."]
_NEW_DESCRIPTION = "Say what this skill does and when to use it."
_NEW_BODY = (
    "Write the steps here. Put long reference material in files under `references/`, and link to them."
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 1 for a problem with a skill or a path, and 2 for wrong usage."""
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest:  # argparse leaves behind the roots that follow an option.
        if "roots" not in args or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.roots = rest if args.roots is _HERE else [*args.roots, *rest]
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())  # The commands print warnings themselves.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = args.run(args)
        print(end="", flush=True)  # Unlike sys.stdout.flush(), it does nothing on a closed stream.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (SkillError, OSError) as error:
        _note(str(error))
        if args.json:
            print(json.dumps({"error": str(error)}))
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="handrail-skills", description="Work with skills, running none of their code."
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    sub = {}
    for name, run, summary in (
        ("list", _list, "list the skills under some folders"),
        ("show", _show, "show what a skill would add to an agent"),
        ("search", _search, "find the skills that best match some words"),
        ("validate", _validate, "check skills against the Agent Skills spec"),
        ("new", _new, "start a skill"),
    ):
        sub[name] = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        sub[name].add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        sub[name].set_defaults(run=run)
    sub["show"].add_argument("skill", help="a skill's folder, or its name under the roots")
    sub["search"].add_argument("query", help="a few words, in quotes")
    sub["search"].add_argument("--limit", type=_count, default=5, help="the most results (default: 5)")
    for name in ("list", "show", "search", "validate"):
        sub[name].add_argument(
            "roots", nargs="*", default=_HERE, metavar="ROOT", help="a folder (default: .)"
        )
    sub["new"].add_argument("folder", type=Path, help="the folder to make; its name is the skill's")
    sub["new"].add_argument(
        "--description", default=_NEW_DESCRIPTION, help="what it does, and when to use it"
    )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _list(args: argparse.Namespace) -> int:
    return _print_entries(args, _discover(args.roots).list(), "No skills found.")


def _search(args: argparse.Namespace) -> int:
    return _print_entries(args, _discover(args.roots).search(args.query, args.limit), "No skill matches.")


def _show(args: argparse.Namespace) -> int:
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
    _print(args, {**dataclasses.asdict(seen), "manifest": manifest, **more}, lines)
    return 0


def _validate(args: argparse.Namespace) -> int:
    problems: list[Problem] = []
    files: dict[str, str] = {}

    def unreadable(error: SkillManifestError, path: Path) -> None:
        problems.append(error.problem)

    for root in args.roots:
        found = dict(skill_files(root, unreadable)) if os.path.isdir(root) else {}
        files |= found or {os.path.realpath(root): root}
    problems += (problem for file in files.values() for problem in validate_skill(file))
    _print(
        args,
        [{key: getattr(p, key) for key in ("path", "line", "message", "fix")} for p in problems],
        problems,
    )
    if not args.json:
        _note(f"Skills checked: {len(files)}. Problems: {len(problems)}.")
    return 1 if problems else 0


def _new(args: argparse.Namespace) -> int:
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
    _print(args, {"name": name, "dir": args.folder, "path": file}, [f"Created {file}"])
    return 0


def _discover(roots: Sequence[str]) -> SkillRegistry:
    for root in roots:
        if not os.path.isdir(root):
            raise SkillError(
                f"{root}: There is no such folder. Name one that holds skills, and quote a query."
            )
    registry = SkillRegistry()
    registry.discover(roots, on_error=lambda error, path: _note(f"Skipped {error}"))
    return registry


def _print_entries(args: argparse.Namespace, entries: Sequence[SkillEntry], if_none: str) -> int:
    width = min(32, max((len(entry.name) for entry in entries), default=0))
    rows = [
        {"name": e.name, "description": e.manifest.description, "dir": e.dir, "warnings": e.warnings}
        for e in entries
    ]
    _print(args, rows, (f"{entry.name:{width}}  {entry.manifest.description}" for entry in entries))
    if not entries and not args.json:
        _note(if_none)
    return 0


def _print(args: argparse.Namespace, data: Any, lines: Iterable[str]) -> None:
    for line in [json.dumps(data, indent=2, default=str)] if args.json else map(_for_terminal, lines):
        print(line)


def _note(text: str) -> None:
    print(_for_terminal(text), file=sys.stderr)


def _for_terminal(text: str) -> str:
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], " ".join(text.splitlines()))
