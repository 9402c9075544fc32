"""The ``handrail-skills`` command. No subcommand runs a skill's code."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .._errors import SkillError, logger
from .._validate.checks import RULES
from . import authoring, browsing, locking
from .output import note

_HERE = ["."]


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
        note(str(error))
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
        ("list", browsing.list_skills, "list the skills under some folders"),
        ("show", browsing.show, "show what a skill would add to an agent"),
        ("search", browsing.search, "find the skills that best match some words"),
        ("validate", authoring.validate, "check that skills load, hide nothing and keep to the spec"),
        ("new", authoring.new, "start a skill"),
        ("lock", locking.lock, "record every file of the skills in ROOT/skills.lock"),
        ("mcp", browsing.serve, "serve the skills to an MCP client, over standard input and output"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        sub[name] = commands.add_parser(name, help=summary, description=description)
        sub[name].add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        sub[name].set_defaults(run=run)
    sub["show"].add_argument("skill", help="a skill's folder, or its name under the roots")
    sub["search"].add_argument("query", help="a few words, in quotes")
    sub["search"].add_argument("--limit", type=_count, default=5, help="the most results (default: 5)")
    for name in ("list", "show", "search", "validate"):
        sub[name].add_argument(
            "roots", nargs="*", default=_HERE, metavar="ROOT", help="a folder (default: .)"
        )
    for name in ("lock", "mcp"):
        sub[name].add_argument("root", nargs="?", default=".", metavar="ROOT", help="a folder (default: .)")
    sub["validate"].add_argument("--strict", action="store_true", help="fail for warnings too")
    sub["validate"].add_argument(
        "--ignore",
        type=_rules,
        action="extend",
        default=[],
        metavar="RULE",
        help=f"one of: {', '.join(RULES)}",
    )
    sub["lock"].add_argument("--check", action="store_true", help="write nothing, and fail on any difference")
    sub["mcp"].add_argument(
        "--lock", metavar="FILE", help="the lock (default: ROOT/skills.lock, if it exists)"
    )
    sub["mcp"].add_argument("--only", action="append", metavar="NAME", help="serve just this name or pattern")
    sub["new"].add_argument("folder", type=Path, help="the folder to make; its name is the skill's")
    sub["new"].add_argument(
        "--description", default=authoring.NEW_DESCRIPTION, help="what it does, and when to use it"
    )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _rules(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in RULES:
            raise argparse.ArgumentTypeError(f"there is no rule {name!r}. Use one of: {', '.join(RULES)}")
    return names
