"""llama.cpp's server, on a loopback port that only this process has the key to."""

from __future__ import annotations

import importlib
import importlib.util
import os
import secrets
import threading
import weakref
from pathlib import Path
from typing import Any

from handrail._base.errors import ConfigurationError

_running: weakref.WeakValueDictionary[tuple[Path, int], Server] = weakref.WeakValueDictionary()
_starting = threading.Lock()


def import_llama() -> Any:
    """Return ``xllamacpp``, or say what to install."""
    for package in ("xllamacpp", "gguf", "huggingface_hub"):
        if importlib.util.find_spec(package) is None:
            raise ConfigurationError(
                f"The connector 'local' needs the extra 'local' ({package} is missing). "
                "From a clone, run: uv pip install './packages/agent-core[local]'"
            )
    # libgomp reads this once, as it loads. Its own long spin makes a busy machine several times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    try:
        return importlib.import_module("xllamacpp")
    except ImportError as error:
        if "libgomp" in str(error):
            raise ConfigurationError(
                "llama.cpp needs the system library libgomp. Install it: "
                "'apt-get install libgomp1' (Debian, Ubuntu) or 'dnf install libgomp' (Fedora)."
            ) from None
        raise ConfigurationError(f"llama.cpp does not load here: {error}. Reinstall xllamacpp.") from None


def serve(weights: Path, window: int) -> Server:
    """Return the server of these weights, which all agents in the process share. This blocks."""
    with _starting:
        server = _running.get((weights, window))
        if server is None:
            server = _running[weights, window] = Server(weights, window)
        return server


class Server:
    """It stops when nothing refers to it any more, or when the process exits."""

    def __init__(self, weights: Path, window: int) -> None:
        import httpx2

        llama = import_llama()
        self.key = secrets.token_urlsafe(32)
        params = llama.CommonParams()
        params.model.path = str(weights)
        params.hostnames = ["127.0.0.1"]
        params.api_keys = [self.key]
        params.ui = params.endpoint_slots = params.warmup = False
        params.verbosity = -1
        params.n_ctx = window
        params.cache_ram_mib = 1024
        try:
            running = [llama.Server(params)]
        except RuntimeError:
            raise ConfigurationError(
                f"llama.cpp could not load {weights}. Check that it is a whole GGUF file, and that there is "
                "memory for it; a smaller context_window needs less."
            ) from None
        # Left to the interpreter's own shutdown, the server's threads would outlive what they use.
        weakref.finalize(self, running.clear)
        self.url: str = running[0].listening_address
        headers = {"Authorization": f"Bearer {self.key}"}
        facts = httpx2.get(f"{self.url}/props", headers=headers, trust_env=False, timeout=60).json()
        self.window: int = facts["default_generation_settings"]["n_ctx"]
        template = facts["chat_template_caps"]
        self.has_tool_template: bool = template["supports_tools"] and template["supports_tool_calls"]
