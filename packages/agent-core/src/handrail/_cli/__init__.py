"""The ``handrail`` command."""

from __future__ import annotations

import argparse
import io
import logging
import os
import re
import sys
from importlib import import_module

from handrail._base.errors import HandrailError
from handrail_action_kernel import KernelError, printable, run_command

# Name -> help. Each is a module here, with configure(parser) and run(args); only the chosen one is imported.
_COMMANDS = {
    "new": "Write a starting agent folder.",
    "run": "Give an agent folder one message.",
    "chat": "Talk to an agent folder.",
    "runs": "List runs.",
    "continue": "Take a run on from where it waited or was cut off.",
    "answer": "Answer a question that a run has asked.",
    "cancel": "End a run, and withdraw what it waits for.",
    "audit": "Show who decided what in a run.",
    "serve": "Open the inbox, a page on which people decide what waits.",
    "worker": "Carry out an agent folder's runs, as one of a fleet.",
}
_KERNEL_COMMANDS = {
    "pending": "List the actions that wait for a person.",
    "approve": "Approve a pending action.",
    "deny": "Deny a pending action.",
    "settle": "Say whether an action with an unknown outcome happened.",
}
# All but line breaks, tabs, typographic spaces, and the joiners that emoji and Persian are written with.
_NOT_LAYOUT = re.compile(r"[^\n\t\xa0\u2000-\u200a\u200c\u200d\u202f\u205f\u3000]+")


def lines(text: str) -> str:
    """Return prose that is safe for a terminal, with its layout kept."""
    return _NOT_LAYOUT.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"handrail: {lines(record.getMessage())}"


def _run(argv: list[str]) -> int:
    name = argv[0] if argv else ""
    if name in _KERNEL_COMMANDS:
        return run_command(argv, prog="handrail")
    parser = argparse.ArgumentParser(prog="handrail", description="Run agents whose tool calls are gated.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for each, summary in {**_COMMANDS, **_KERNEL_COMMANDS}.items():
        command = commands.add_parser(each, help=summary, description=summary)
        if each == name:
            chosen = import_module(f"{__name__}.{'continue_run' if name == 'continue' else name}")
            chosen.configure(command)
    args = parser.parse_args(argv)
    return int(chosen.run(args))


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
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt as error:
        _report("Interrupted.", error)
        return 130
    except Exception as error:
        from handrail_templates import TemplateError

        if not isinstance(error, HandrailError | KernelError | TemplateError | OSError):
            raise
        _report(str(error), error)
        return 1
    return status


def _report(message: str, error: BaseException) -> None:
    sys.stdout.flush()
    hints = [note for note in getattr(error, "__notes__", ()) if "handrail " in note]
    print(lines("\n".join([f"handrail: {message}", *hints])), file=sys.stderr)
