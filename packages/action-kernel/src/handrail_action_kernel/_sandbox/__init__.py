"""The operating system's enforcement of the four profiles. Only the configuration is imported up front."""

from importlib import import_module
from typing import TYPE_CHECKING

from .config import Sandbox as Sandbox

if TYPE_CHECKING:
    from .backends import check as check
    from .isolated import run_isolated as run_isolated
    from .process import run_process as run_process
else:
    _MODULES = {
        "check": "backends",
        "run_isolated": "isolated",
        "run_process": "process",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
