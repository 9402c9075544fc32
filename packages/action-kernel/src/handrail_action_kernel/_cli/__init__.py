"""The ``handrail-gate`` command."""

from __future__ import annotations

from collections.abc import Sequence

from .shell import CommandShell

# Name -> (module in this folder, help).
_COMMANDS = {
    "pending": ("pending", "List the actions that wait for a person."),
    "approve": ("approve", "Approve a pending action."),
    "deny": ("deny", "Deny a pending action."),
    "settle": ("settle", "Say whether an action with an unknown outcome happened."),
    "audit": ("audit", "List, export or verify the ledger's events."),
    "copy": ("copy", "Copy a whole store into an empty one."),
    "backup": ("backup", "Save a store, even one in use, to a new SQLite file."),
    "encrypt": ("encrypt", "Encrypt all of a store under the first of HANDRAIL_STORE_KEYS."),
    "prune": ("prune", "Remove finished actions that are older than an age."),
    "init": ("init", "Write a starting policy."),
    "check": ("check", "Load a policy and run its examples."),
    "explain": ("explain", "Show which rules decide a call."),
    "replay": ("replay", "List the past decisions that a policy would change."),
    "budgets": ("budgets", "Show what is spent and left of each budget."),
    "mcp": ("mcp", "Gate an MCP server, as a proxy between it and its client."),
    "hook": ("hook", "Gate Claude Code, as its PreToolUse and PostToolUse hook."),
    "doctor": ("doctor", "Try the sandbox, and say what this machine can enforce."),
}
GATE_COMMANDS = {name: (f"{__name__}.{module}", summary) for name, (module, summary) in _COMMANDS.items()}
"""The commands as ``CommandShell`` takes them, for a program that offers some of them too."""
_DESCRIPTION = "Decide, inspect and verify agents' tool calls."


def run_command(argv: Sequence[str], prog: str = "handrail-gate") -> int:
    """Run one ``handrail-gate`` command and return its exit status."""
    return CommandShell(prog, _DESCRIPTION, GATE_COMMANDS).run(argv)


def main() -> int:
    """The console script."""
    return CommandShell("handrail-gate", _DESCRIPTION, GATE_COMMANDS).main()
