"""The script that an isolated tool's interpreter starts with. It finds modules where the host found them."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, all_suffixes
from importlib.util import spec_from_file_location


class HostModules:
    """Finds a module by the host's name for it, which may be made up or come from an import hook."""

    def __init__(self, modules: dict[str, tuple[str | None, list[str] | None]]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        file, folders = self._modules[name]
        if file:
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        # A folder that was loaded by path, as a skill's is, imports its neighbours by their bare names.
        if "." not in name:
            sys.path[:0] = [folder for folder in folders or () if os.path.basename(folder) != name]
        return spec


class Unlisted:
    """Finds a module in a folder whose code may be read, but which may not be listed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        stems = (
            os.path.join(folder, name.rpartition(".")[2]) for folder in (sys.path if path is None else path)
        )
        files = (stem + ending for stem in stems for ending in ("/__init__.py", *all_suffixes()))
        return next((spec_from_file_location(name, file) for file in files if os.path.isfile(file)), None)


if __name__ == "__main__":
    header = json.loads(sys.stdin.buffer.readline())
    sys.path[:] = header["search"]
    sys.meta_path[:] = [HostModules(header["modules"]), *sys.meta_path, Unlisted()]

    from handrail_action_kernel._sandbox.worker import serve

    serve(header["call"], sys.stdin.buffer.read())
