"""The JSON schemas of the three tools for a model, and calls to them by name."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

ModelTool = Callable[..., str]


class Mistake(str):
    """An answer that says what was wrong with the call, unlike a file that happens to start with the word."""


def mistake(cause: object) -> str:
    """The answer to a call that cannot be served."""
    return Mistake(f"Error: {cause}")


def schema_of(tool: ModelTool) -> dict[str, Any]:
    """A tool's name, description and parameters. Each parameter is text, with a line under ``Args:``."""
    description, _, listed = inspect.cleandoc(tool.__doc__ or "").partition("\n\nArgs:\n")
    notes = dict(line.strip().split(": ", 1) for line in listed.splitlines())
    names = list(inspect.signature(tool).parameters)
    parameters = {
        "type": "object",
        "properties": {name: {"type": "string", "description": notes.get(name, name)} for name in names},
        "required": names,
        "additionalProperties": False,
    }
    return {"name": tool.__name__, "description": description, "parameters": parameters}


def call_by_name(tools: Sequence[ModelTool], name: str, arguments: Mapping[str, Any] | str) -> str:
    """A tool's answer. A call that does not fit its schema is answered in words."""
    by_name = {tool.__name__: tool for tool in tools}
    if name not in by_name:
        return mistake(f"There is no tool named {name!r}. Use one of: {', '.join(by_name)}.")
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (RecursionError, ValueError):
        given = None
    wanted = inspect.signature(by_name[name]).parameters.keys()
    if not isinstance(given, Mapping):
        given = {}
    if given.keys() != wanted or not all(isinstance(value, str) for value in given.values()):
        return mistake(f"{name} takes a JSON object with text for just these keys: {', '.join(wanted)}.")
    return by_name[name](**given)
