"""Where a tool's code lies, and what a fresh interpreter must read to import what the host can."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .paths import real

if TYPE_CHECKING:
    from .._tools.tool import Tool


def source_files(tool: Tool) -> list[Path]:
    """The file that defines the tool, if it has one."""
    function = tool.function or tool.execute
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return [Path(code.co_filename).absolute()] if code and os.path.isfile(code.co_filename) else []


def loaded_modules() -> dict[str, tuple[str | None, list[str] | None]]:
    """The file and package folders of each module outside Python's own folders, by the name it has here."""
    prefixes = tuple(os.path.join(prefix, "lib", "") for prefix in (sys.prefix, sys.base_prefix))
    found = {}
    for name, module in list(sys.modules.items()):
        # By its real type: cffi's libraries and lazy proxies only claim to be modules.
        if name == "__main__" or not issubclass(type(module), ModuleType):
            continue
        attributes = object.__getattribute__(module, "__dict__")  # A lazy module loads on any other access.
        file, folders = attributes.get("__file__"), attributes.get("__path__")
        if isinstance(file, str) and file.startswith(prefixes):
            continue
        file = os.path.abspath(file) if isinstance(file, str) and os.path.isfile(file) else None
        try:
            folders = None if folders is None else [os.path.abspath(folder) for folder in folders]
        except Exception:  # __path__ can be any object.
            continue
        if file or folders is not None:
            found[name] = (file, folders)
    return found


def importable(search: list[str], modules: dict[str, tuple[str | None, list[str] | None]]) -> list[Path]:
    """Modules and packages, and not the data that shares a folder with them."""
    folders = {*search, *(folder for _, inside in modules.values() for folder in inside or ())}
    paths = [Path(file) for name, (file, _) in modules.items() if file and not _in_package(name, modules)]
    prefixes = [real(prefix) / "lib" for prefix in (sys.prefix, sys.base_prefix)]
    for folder in map(Path, sorted(folders)):
        if any(map(real(folder).is_relative_to, prefixes)) or any(map(folder.is_relative_to, paths)):
            continue
        whole = folder.is_file() or folder.name in ("site-packages", "dist-packages")
        paths += [folder] if whole else _code_in(folder)
    return paths


def _in_package(name: str, modules: dict[str, tuple[str | None, list[str] | None]]) -> bool:
    folders = modules.get(name.rpartition(".")[0], (None, None))[1]
    return any(str(modules[name][0]).startswith(folder + os.sep) for folder in folders or ())


def _code_in(folder: Path) -> Iterator[Path]:
    try:
        entries = list(folder.iterdir())
    except OSError:
        return
    for entry in entries:
        # A link could have been planted, to have the host show what it points to.
        if not entry.is_symlink() and (
            entry.suffix in (".py", ".so", ".dist-info") or os.path.isfile(entry / "__init__.py")
        ):
            yield entry
