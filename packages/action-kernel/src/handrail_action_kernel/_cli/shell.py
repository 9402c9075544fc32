"""The shell around a family of commands: choosing one, and turning what goes wrong into an exit status."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

from .._base.errors import KernelError
from .._base.printable import printable_lines


def _explain(error: BaseException) -> str | None:
    return printable_lines(str(error).split("\n")) if isinstance(error, KernelError | OSError) else None


class CommandShell:
    """``commands`` maps each name to its module and its help. Only the chosen module is imported.

    A module has ``configure(parser)`` and ``run(args) -> int``. ``explain`` gives the words, safe for a
    terminal, for an error that is no bug. Any other is raised.
    """

    def __init__(
        self,
        prog: str,
        description: str,
        commands: Mapping[str, tuple[str, str]],
        explain: Callable[[BaseException], str | None] = _explain,
    ) -> None:
        self.prog = prog
        self.description = description
        self.commands = commands
        self._explain = explain

    def run(self, argv: Sequence[str]) -> int:
        """Run one command and return its exit status."""
        parser = argparse.ArgumentParser(prog=self.prog, description=self.description)
        parser.set_defaults(prog=self.prog)
        commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
        named = [name for name in argv[:1] if name in self.commands]
        for name in named or self.commands:  # Only help and errors need the others, and a hook has no time.
            module, summary = self.commands[name]
            command = commands.add_parser(name, help=summary, description=summary)
            if named:
                chosen = import_module(module)
                chosen.configure(command)
        try:
            args = parser.parse_args(argv)
        except SystemExit as stop:
            return int(stop.code or 0)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return int(chosen.run(args))
        except BrokenPipeError:
            raise
        except Exception as error:
            if not self._report(error):
                raise
            return 1

    def main(self, argv: Sequence[str] | None = None) -> int:
        """``run`` as a console script, which also answers for its streams and for Ctrl-C."""
        _fill_closed_streams()
        status = 0
        try:
            status = self.run(sys.argv[1:] if argv is None else argv)
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            # A reader that has left, such as `head`, has all that it wants.
            if not status and not isinstance(error, BrokenPipeError):
                self._report(error)
            return status or 1  # The hook's 2 must stand.
        except KeyboardInterrupt as error:
            self._report(error)
            return 130
        return status

    def _report(self, error: BaseException) -> bool:
        if (words := self._explain(error)) is not None:
            print(f"{self.prog}: {words}", file=sys.stderr)
        return words is not None


def _fill_closed_streams() -> None:
    """Keep other files from taking a closed stream's number. Writing a result to none stays an error."""
    for name, mode, flags in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, encoding="utf-8"))
