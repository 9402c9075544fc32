"""What can be wrong: a schema (an error) or a payload (a problem)."""

from __future__ import annotations

import json
from collections.abc import Iterable

Path = tuple[str | int, ...]


class SchemaError(ValueError):
    """A schema cannot be built, read or converted."""


class Problem(str):
    """One fault of a payload, as a line for a model to read. ``path`` is the keys and indexes down to it."""

    path: Path
    message: str

    def __new__(cls, path: Iterable[str | int], message: str) -> Problem:
        path = tuple(path)
        problem = super().__new__(cls, f"{show_path(path)}: {message}")
        problem.path = path
        problem.message = message
        return problem

    def __getnewargs__(self) -> tuple[Path, str]:  # type: ignore[override]
        return self.path, self.message


def show_path(path: Iterable[str | int]) -> str:
    """A path as JSONPath spells it: ``$.tags[0]["a key"]``."""
    return "$" + "".join(
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{json.dumps(step)}]"
        for step in path
    )
