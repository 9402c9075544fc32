"""``handrail-gate check``: load policies, which runs their examples, and hold them against real tools."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.printable import printable, printable_lines
from .._policy import Policy, PolicyError

# A package that can load agents registers a function from a folder to its policy file and its tools' schemas.
_AGENT_LOADERS = "handrail_action_kernel.agent_loaders"
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")
_TOOL_LIST = "a JSON list of tools, as MCP's tools/list, OpenAI or Anthropic write them"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="*", metavar="POLICY", help="a policy file (default: the agent's)")
    parser.add_argument("--agent", metavar="FOLDER", help="check names and inputs against this agent's tools")
    parser.add_argument(
        "--tools", metavar="FILE", action="append", default=[], help=f"or against {_TOOL_LIST}"
    )
    add_root(parser)


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", help="where relative paths in conditions start (default: this folder)")


def run(args: argparse.Namespace) -> int:
    own, tools = _agent(args.agent) if args.agent else (None, {})
    for path in args.tools:
        tools |= _tool_list(path)
    paths = args.policies or ([own] if own else [])
    if not paths:
        lacking = f"The agent in {args.agent} has no policy file. " if args.agent else ""
        raise InputError(f"{lacking}Name the policy to check, as in: {args.prog} check policy.yaml")
    status = 0
    for path in paths:
        try:
            policy = Policy.from_file(path, root=args.root)
            if args.agent or args.tools:
                policy.check_tools(tools)
        except PolicyError as error:
            print(printable_lines(str(error).split("\n")), file=sys.stderr)
            status = 1
            continue
        fits = f" It fits the {counted(len(tools), 'tool')}." if args.agent or args.tools else ""
        print(printable(f"{path}: OK, {_summary(policy)}{fits}"))
    return status


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _summary(policy: Policy) -> str:
    books = policy.rulebooks
    parts = [counted(sum(len(book.rules) for book in books), "rule")]
    if memories := sum(len(book.memories) for book in books):
        parts.append(counted(memories, "memory", "memories"))
    if budgets := sum(len(book.budgets) for book in books):
        parts.append(counted(budgets, "budget"))
    parts.append(counted(sum(len(file.examples) for file in policy._loaded), "example"))
    parts.append(f"default {books[-1].default}")
    if len(books) > 1:
        parts.append(f"in {len(books)} files")
    observing = sum(book.observes for book in books)
    if observing == len(books):
        return f"{', '.join(parts)}. It is in observe mode, so it stops nothing."
    return f"{', '.join(parts)}." + (f" In observe mode: {counted(observing, 'file')}." if observing else "")


def _agent(folder: str) -> tuple[str | None, dict[str, Any]]:
    from importlib.metadata import entry_points

    for loader in entry_points(group=_AGENT_LOADERS):
        found: tuple[str | None, dict[str, Any]] = loader.load()(folder)
        return found
    raise InputError("--agent needs the package handrail-agent-core. Install it, or give --tools FILE.")


def _tool_list(path: str) -> dict[str, Any]:
    """Each tool's input schema by name, or None where the list has only a name."""
    try:
        listed = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}. --tools takes {_TOOL_LIST}.") from None
    for wrapper in ("result", "tools"):
        if isinstance(listed, dict):
            listed = listed.get(wrapper, listed)
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{path} lists no tools. --tools takes {_TOOL_LIST}.")
    schemas = {}
    for number, item in enumerate(listed, 1):
        tool = item.get("function", item) if isinstance(item, dict) else {"name": item}
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            raise InputError(f"Tool {number} in {path} has no name. --tools takes {_TOOL_LIST}.")
        schemas[tool["name"]] = next((tool[key] for key in _SCHEMA_KEYS if key in tool), None)
    return schemas
