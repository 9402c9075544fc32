"""Import a file so that its folder's modules are its own.

The folder becomes a package with a private name. Its modules get an ``__import__`` that sends
``import helpers`` to that package, at load time and from inside a function alike. ``sys.path`` is left
alone, and no bare name enters ``sys.modules``, so two folders can each have their ``helpers.py``.
"""

import builtins
import hashlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

CheckSource = Callable[[str, bytes], None]
"""Gets a module's path within the folder and its source, and raises if that may not run."""

_PREFIX = "_handrail_folder_"
_lock = threading.RLock()


def import_file(path: Path, check: CheckSource | None) -> ModuleType:
    """Run a file afresh, and the siblings that it imports."""
    folder = path.parent.resolve()
    # A checked import has a package apart, so that a later one without a check cannot lift it.
    identity = os.fsencode(folder) + (b"\0checked" if check else b"")
    package = _PREFIX + hashlib.sha256(identity).hexdigest()[:16]
    name = package + "." + re.sub(r"\W", "_", path.stem)
    with _lock:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        for loaded in [each for each in list(sys.modules) if each.startswith(package)]:
            del sys.modules[loaded]
        importlib.invalidate_caches()
        package_spec = ModuleSpec(package, None, is_package=True)
        package_spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = importlib.util.module_from_spec(package_spec)
        vars(sys.modules[package])["__check_source__"] = check
        loader = _Loader(name, str(folder / path.name))
        spec = ModuleSpec(name, loader, origin=loader.path)
        spec.has_location = True
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        setattr(sys.modules[package], name.partition(".")[2], module)
        return module


class _Finder:
    """Hands the source files of our packages to our loader."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name.startswith(_PREFIX) and path else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode would litter the folder, and hide an edit made within the same second.
        source = self.get_data(self.path)
        package = sys.modules[self.name.partition(".")[0]]
        if package.__check_source__:
            package.__check_source__(Path(self.path).relative_to(package.__path__[0]).as_posix(), source)
        return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        siblings = _Siblings(sys.modules[self.name.partition(".")[0]])
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": siblings.import_module}
        super().exec_module(module)


class _Siblings:
    def __init__(self, package: ModuleType) -> None:
        self._package = package.__name__
        self._folder = Path(package.__path__[0])
        self._homes: dict[str, str | None] = {}

    def import_module(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        home = None if level else self._homes[top] if top in self._homes else self._home(top)
        module = builtins.__import__(f"{home}.{name}" if home else name, globals, locals, fromlist, level)
        if not level:
            self._homes[top] = home
        return sys.modules[f"{home}.{top}"] if home and not fromlist else module

    def _home(self, top: str) -> str | None:
        """The package that holds a top-level name, if it is this folder's."""
        if top in sys.builtin_module_names:
            return None
        # A file may put a folder of its own, such as scripts/, on sys.path.
        added = [Path(os.path.realpath(entry)) for entry in sys.path if self._folder.name in str(entry)]
        for folder in (self._folder, *added):
            if (
                not folder.is_relative_to(self._folder)
                or "site-packages" in folder.parts[len(self._folder.parts) :]
            ):
                continue
            is_module = (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()
            if is_module or ((folder / top).is_dir() and not self._installed(top, folder / top)):
                return ".".join((self._package, *folder.relative_to(self._folder).parts))
        return None

    @staticmethod
    def _installed(top: str, plain_folder: Path) -> bool:
        """As in any import, a folder without ``__init__.py`` yields to a real module of its name."""
        if top in sys.modules:
            is_real = getattr(sys.modules[top], "__file__", None)
        else:
            is_real = getattr(importlib.util.find_spec(top), "origin", None)
        return bool(is_real) or not any(plain_folder.rglob("*.py"))
