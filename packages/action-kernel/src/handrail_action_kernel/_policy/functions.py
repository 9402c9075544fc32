"""The functions that Handrail adds to CEL."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from . import paths, shell
from .said import said
from .variables import finite, plain

_TEXTS = ("string", "list<string>")


class Function(NamedTuple):
    """A function's result type, the parameter types of each of its forms, and its code."""

    result: str
    forms: list[list[str]]
    code: Callable[..., Any]


def functions(root: str, files: Sequence[Path]) -> dict[str, Function]:
    """The functions by name. Relative paths start at ``root``, and ``files`` are the policy's own."""
    pairs = [[command, listed] for command in _TEXTS for listed in _TEXTS]
    path_or_paths = [["string"], ["list<dyn>"]]
    return {
        "said": Function("bool", [[kind] for kind in ("string", "int", "double", "null")], said),
        "from_json": Function("dyn", [["string"]], _from_json),
        "sum": Function("dyn", [["list<dyn>"]], _sum),
        "inside": Function("bool", [["string", kind] for kind in _TEXTS], partial(paths.inside, root)),
        "is_secret": Function("bool", path_or_paths, partial(paths.is_secret, root)),
        "real_path": Function("string", [["string"]], partial(paths.real_path, root)),
        "only_runs": Function("bool", pairs, shell.only_runs),
        "may_run": Function("bool", pairs, shell.may_run),
        "shell_words": Function("list<string>", [[kind] for kind in _TEXTS], shell.shell_words),
        "is_gate_file": Function("bool", path_or_paths, partial(paths.is_gate_file, root, files)),
        "only_reads": _about_a_command("bool", shell.only_reads, root),
        "destroys": _about_a_command("bool", shell.destroys, root),
        "reveals_secrets": _about_a_command("bool", shell.reveals_secrets, root),
        "files_printed": _about_a_command("list<string>", shell.files_printed, root),
        "files_changed": _about_a_command("list<string>", shell.files_changed, root),
    }


def _about_a_command(result: str, code: Callable[[str, Any, str], Any], root: str) -> Function:
    """A function of a command and, optionally, the call's context, whose ``cwd`` is where it starts."""

    def call(command: Any, context: dict[str, Any] | None = None) -> Any:
        return code(root, command, str((context or {}).get("cwd", ".")))

    return Function(result, [[kind, *more] for kind in _TEXTS for more in ([], ["map<string,dyn>"])], call)


def _from_json(text: str) -> Any:
    try:
        return plain(json.loads(text))
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("from_json was given text that is not JSON") from None


def _sum(numbers: list[Any]) -> Any:
    """Added as decimals, so that 0.1 and 0.2 make 0.3."""
    if any(type(number) not in (int, float) for number in numbers):
        raise ValueError("sum takes a list of numbers")
    total = sum((Decimal(str(finite(number))) for number in numbers), Decimal(0))
    is_whole = all(type(number) is int for number in numbers) and abs(total) < 2**63
    return int(total) if is_whole else finite(float(total))
