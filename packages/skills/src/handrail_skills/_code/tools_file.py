"""Take the tools and middleware from a ``tools.py``."""

import os
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .._errors import SkillToolsError, StrPath


def load_tools_file(path: StrPath) -> tuple[list[Any], list[Any]]:
    """Run a Python file, and return its tools and its ``middleware`` list.

    The tools are what ``__all__`` names or, without one, the public objects that have a ``name`` and a
    ``description``. The file can import its siblings, which never clash with another folder's.
    """
    return run_tools_file(path, None)


def run_tools_file(path: StrPath, check: Callable[[str, bytes], None] | None) -> tuple[list[Any], list[Any]]:
    """As ``load_tools_file``, and ``check`` sees each of the folder's modules before it runs."""
    from .folder_import import import_file

    file = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        module = import_file(file, check)
    except (Exception, SystemExit) as error:
        raise SkillToolsError(
            f"{_place(error, file)}: The import failed with {type(error).__name__}: {error}. "
            "Mend the file, or install what it needs."
        ) from error
    middleware = getattr(module, "middleware", [])
    if isinstance(middleware, ModuleType):
        middleware = []
    if not isinstance(middleware, list | tuple):
        raise SkillToolsError(f"{file}: 'middleware' is not a list. Write 'middleware = [...]'.")
    if hasattr(module, "__all__"):
        tools = _exported(module, file)
    else:
        public = (value for name, value in vars(module).items() if not name.startswith("_"))
        tools = [value for value in public if _is_tool(value) and not any(value is m for m in middleware)]
    return list({id(tool): tool for tool in tools}.values()), list(middleware)


def tool_name(tool: object) -> str | None:
    """The name of any framework's tool, of a plain function, or of a tool given as a dict."""
    if isinstance(tool, Mapping):
        name = tool.get("name")
    else:
        name = getattr(tool, "name", None) or getattr(tool, "__name__", None)
    return name if isinstance(name, str) else None


def _exported(module: ModuleType, file: Path) -> list[Any]:
    names = module.__all__
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise SkillToolsError(f"{file}: '__all__' is not a list of names. Write '__all__ = [\"my_tool\"]'.")
    if missing := [name for name in names if not hasattr(module, name)]:
        raise SkillToolsError(
            f"{file}: '__all__' names {missing[0]!r}, which is not defined. Define or remove it."
        )
    return [getattr(module, name) for name in names if name != "middleware"]


def _is_tool(value: Any) -> bool:
    try:
        return (
            not isinstance(value, type | ModuleType)
            and isinstance(value.name, str)
            and hasattr(value, "description")
        )
    except Exception:  # Lazy proxies, such as a web framework's `request`, raise what they like.
        return False


def _place(error: BaseException, file: Path) -> str:
    """The last line in the file's own folder that the failure passed through."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    folder = file.parent.resolve()
    return next(
        (f"{name}:{line}" for name, line in reversed(places) if Path(name).is_relative_to(folder)), str(file)
    )
