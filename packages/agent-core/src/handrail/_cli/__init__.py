"""The ``handrail`` command."""

from __future__ import annotations

import io
import logging
import os
import re
import sys

from handrail._base.errors import HandrailError
from handrail_action_kernel import KernelError
from handrail_action_kernel.internal import GATE_COMMANDS, CommandShell, printable

# Name -> help. Each is a module here, with configure(parser) and run(args); only the chosen one is imported.
_COMMANDS = {
    "new": "Write a starting agent folder.",
    "run": "Give an agent folder one message.",
    "chat": "Talk to an agent folder.",
    "runs": "List runs.",
    "continue": "Take a run on from where it waited or was cut off.",
    "answer": "Answer a question that a run has asked.",
    "cancel": "End a run, and withdraw what it waits for.",
    "undo": "Take back what a run did, as far as its tools say how.",
    "audit": "Show who decided what in a run.",
    "check": "Check an agent folder's policy, and list what waits that it would void.",
    "rerun": "Run recorded conversations again with an agent folder, and show what differs.",
    "serve": "Open the inbox, a page on which people decide what waits.",
    "worker": "Carry out an agent folder's runs, as one of a fleet.",
    "prune": "Remove finished runs, sessions and actions that are older than an age.",
    "pending": GATE_COMMANDS["pending"][1],
    "approve": GATE_COMMANDS["approve"][1],
}
_MODULES = {"continue": "continue_run"}
_KERNEL_COMMANDS = ("deny", "settle")
# All but line breaks, tabs, typographic spaces, and the joiners that emoji and Persian are written with.
_NOT_LAYOUT = re.compile(r"[^\n\t\xa0\u2000-\u200a\u200c\u200d\u202f\u205f\u3000]+")


def lines(text: str) -> str:
    """Return prose that is safe for a terminal, with its layout kept."""
    return _NOT_LAYOUT.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"handrail: {lines(record.getMessage())}"


def _prepare_streams() -> None:
    """Neither a closed stream nor text that the locale lacks may stop a run halfway."""
    for name, errors in (("stdin", "surrogateescape"), ("stdout", "backslashreplace")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors=errors)


def main(argv: list[str] | None = None) -> int:
    _prepare_streams()
    handler = logging.StreamHandler()
    handler.setFormatter(_Warnings())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    commands = {name: (f"{__name__}.{_MODULES.get(name, name)}", help) for name, help in _COMMANDS.items()}
    commands |= {name: GATE_COMMANDS[name] for name in _KERNEL_COMMANDS}
    return CommandShell("handrail", "Run agents whose tool calls are gated.", commands, _explain).main(argv)


def _explain(error: BaseException) -> str | None:
    from handrail_templates import TemplateError

    if not isinstance(error, HandrailError | KernelError | TemplateError | OSError | KeyboardInterrupt):
        return None
    sys.stdout.flush()
    message = "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
    hints = [note for note in getattr(error, "__notes__", ()) if "handrail " in note]
    return lines("\n".join([message, *hints]))
