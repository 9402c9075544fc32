"""Carry a tool's code to a fresh interpreter: by name where it can be imported, and otherwise as a copy."""

from __future__ import annotations

import inspect
import io
import os
import re
import sys
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from .._base.errors import SandboxError
from .._tools.signature import Signature
from .._tools.tool import Tool
from .worker import find_code, own_environment


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if value is os.environ:
            return own_environment, ()
        # Under the function's name its module holds the Tool, so pickle would not know it for the same.
        module = sys.modules.get(value.__module__) if inspect.isfunction(value) else None
        if module and module.__name__ != "__main__" and vars(module).get("__file__"):
            name = value.__qualname__
            declared = vars(module).get(name)
            if isinstance(declared, Tool) and declared.function is value:
                return find_code, (module.__name__, name)
        return super().reducer_override(value)


def pack(tool: Tool) -> bytes:
    """What the worker needs to declare the tool again."""
    declaration = {
        name: getattr(tool, name) for name in ("name", "sandbox", "effects", "permissions", "commands")
    }
    declaration.update(unknown_on=tool.unknown_on, failed_on=tool.failed_on)
    if tool.inputs is not None:
        declaration["inputs"] = tool.inputs if tool._input.typed else tool.input_schema
    from_function = getattr(tool.execute, "__module__", None) == Signature.__module__
    declaration.update({"function": tool.function} if from_function else {"execute": tool.execute})
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump((declaration, _annotation_names(tool.function) if from_function else {}))
    except Exception as error:
        raise SandboxError(
            f"'{tool.name}' uses a value that cannot be copied into the sandbox ({error}). Make that value "
            "inside the function, or define the tool at the top level of a module other than the main script."
        ) from error
    return packed.getvalue()


def _annotation_names(function: Any) -> dict[str, Any]:
    """The globals that annotations name in text. A copy of the function would leave them behind."""
    inner = inspect.unwrap(function)
    texts = [text for text in getattr(inner, "__annotations__", {}).values() if isinstance(text, str)]
    known = getattr(inner, "__globals__", {})
    words = re.findall(r"\w+", re.sub(r"'[^']*\s[^']*'", "", " ".join(texts)))
    return {word: known[word] for word in words if word in known}
