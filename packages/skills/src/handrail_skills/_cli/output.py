"""Print for a person or, with ``--json``, for a program."""

import argparse
import json
import sys
from collections.abc import Iterable
from typing import Any

from .._text import for_terminal


def print_result(args: argparse.Namespace, data: Any, lines: Iterable[str]) -> None:
    """Print ``data`` or ``lines`` on standard output."""
    for line in [json.dumps(data, indent=2, default=str)] if args.json else map(for_terminal, lines):
        print(line)


def note(text: str) -> None:
    """Print a line on standard error."""
    print(for_terminal(text), file=sys.stderr)
