"""``handrail-gate check``: load policies, which runs their examples."""

from __future__ import annotations

import argparse
import sys

from .._base.printable import printable, printable_lines
from .._policy import Policy, PolicyError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help="a policy file")
    add_root(parser)


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", help="where relative paths in conditions start (default: this folder)")


def run(args: argparse.Namespace) -> int:
    status = 0
    for path in args.policies:
        try:
            policy = Policy.from_file(path, root=args.root)
        except PolicyError as error:
            print(printable_lines(str(error).split("\n")), file=sys.stderr)
            status = 1
            continue
        counts = f"{counted(len(policy._rules), 'rule')}, {counted(len(policy._examples), 'example')}"
        mode = " It is in observe mode, so it stops nothing." if policy._observe else ""
        print(printable(f"{path}: OK, {counts}, default {policy._default}.{mode}"))
    return status


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
