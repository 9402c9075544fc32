"""The ``handrail-gate`` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .._base.errors import KernelError
from .._base.printable import printable_lines

# Name -> (module, help). Only the chosen module is imported. It has configure(parser) and run(args) -> int.
COMMANDS = {
    "pending": ("_cli.pending", "List the actions that wait for a person."),
    "approve": ("_cli.approve", "Approve a pending action."),
    "deny": ("_cli.deny", "Deny a pending action."),
    "settle": ("_cli.settle", "Say whether an action with an unknown outcome happened."),
    "audit": ("_cli.audit", "List, export or verify the ledger's events."),
    "copy": ("_cli.copy", "Copy a whole store into an empty one."),
    "init": ("_cli.init", "Write a starting policy."),
    "check": ("_cli.check", "Load a policy and run its examples."),
    "explain": ("_cli.explain", "Show which rules decide a call."),
    "replay": ("_cli.replay", "List the past decisions that a policy would change."),
    "mcp": ("_cli.mcp", "Gate an MCP server, as a proxy between it and its client."),
    "hook": ("_cli.hook", "Gate Claude Code, as its PreToolUse and PostToolUse hook."),
    "doctor": ("_cli.doctor", "Try the sandbox, and say what this machine can enforce."),
}


def run_command(argv: Sequence[str], prog: str = "handrail-gate") -> int:
    """Run one ``handrail-gate`` command and return its exit status."""
    parser = argparse.ArgumentParser(prog=prog, description="Decide, inspect and verify agents' tool calls.")
    parser.set_defaults(prog=prog)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if list(argv[:1]) == [name]:
            chosen = import_module(f"..{module}", __name__)
            chosen.configure(command)
    try:
        args = parser.parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(chosen.run(args))
    except KernelError as error:
        _report(prog, error)
        return 1


def main() -> int:
    """The console script."""
    _fill_closed_streams()
    status = 0
    try:
        status = run_command(sys.argv[1:])
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has left, such as `head`, has all that it wants.
        if not status and not isinstance(error, BrokenPipeError):
            _report("handrail-gate", error)
        return status or 1  # The hook's 2 must stand.
    except KeyboardInterrupt:
        return 130
    return status


def _fill_closed_streams() -> None:
    """Keep other files from taking a closed stream's number. Writing a result to none stays an error."""
    for name, mode, flags in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, encoding="utf-8"))


def _report(prog: str, error: Exception) -> None:
    lines = printable_lines(str(error).split("\n"))
    print(f"{prog}: {lines}", file=sys.stderr)
