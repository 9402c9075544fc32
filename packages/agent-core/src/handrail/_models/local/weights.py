"""From a model's name to a GGUF file on this machine."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from handrail._base.errors import ConfigurationError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+|(/\w[\w.-]*)+\.gguf)?", re.ASCII)


async def find_weights(name: str) -> Path:
    """Download and convert the model if this is its first use. Later uses need no network."""
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return path
    if path.is_dir():
        shards = sorted(path.glob("model*.safetensors"))
        if not shards:
            raise ConfigurationError(f"{name} holds no model.safetensors. Give the path of a .gguf file.")
        files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(path.iterdir())]
        source, identity = str(path), f"{path} {files}"
    elif _HUB_NAME.fullmatch(name) and not (name.endswith(".gguf") and name.count("/") == 1):
        source = identity = name
    else:
        raise ConfigurationError(
            f"The local model {name!r} is neither a file nor a Hugging Face name. "
            "Give the path of a .gguf file, or a name such as Qwen/Qwen3-1.7B-GGUF."
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handrail" / "models"
    label = re.sub(r"\W+", "-", Path(source).name)[:60]
    entry = cache / f"{label}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]}.json"
    if not (entry.exists() and _named_in(entry).is_file()):
        await _fetch(source, entry)
    return _named_in(entry)


def _named_in(entry: Path) -> Path:
    return Path(json.loads(entry.read_bytes()))


async def _fetch(source: str, entry: Path) -> None:
    quiet = {"HF_HUB_VERBOSITY": "error", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONWARNINGS": "ignore"}
    # In a session of its own it misses Ctrl-C, and is killed by the cancellation that follows here.
    async with await anyio.open_process(
        [sys.executable, "-P", "-m", "handrail._models.local.fetch", source, str(entry)],
        stderr=None,
        env=quiet | dict(os.environ),
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout
            said = b"".join([chunk async for chunk in process.stdout])
            status = await process.wait()
        except BaseException:
            # After asyncio's own cancellation, which comes only once, anyio would wait for it to end.
            with suppress(ProcessLookupError):
                process.kill()
            raise
    if status:
        reason = said.decode(errors="replace") or f"preparing it ended with status {status}."
        raise ConfigurationError(f"The local model {source} is not available: {reason}")
