"""The program that downloads and converts a model. It has a process of its own, so that it can be stopped.

It takes the model's name and its entry in the cache, and prints what went wrong, if anything did.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import errors

from handrail._base.errors import ConfigurationError
from handrail._models.local import convert

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_PREFERRED = ("Q4_K_M", "Q8_0", "")
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


def fetch(name: str, entry: Path) -> None:
    """Write ``entry``, which names the GGUF file, once that file is whole."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if entry.exists() and Path(json.loads(entry.read_bytes())).is_file():
            return
        weights = Path(name) if Path(name).is_dir() else _download(name)
        unfinished = entry.with_suffix(".part")
        if weights.is_dir():
            convert.check(weights)
            convert.convert(weights, unfinished)
            weights = unfinished.replace(entry.with_suffix(".gguf"))
        unfinished.write_text(json.dumps(str(weights.absolute())), encoding="utf-8")
        unfinished.replace(entry)


def _download(name: str) -> Path:
    """Return a GGUF file, or a folder of safetensors."""
    location, _, quantization = name.partition(":")
    owner, repository, *inside = location.split("/")
    repository = f"{owner}/{repository}"
    if inside:
        return _download_gguf(repository, "/".join(inside))
    files = [file.rfilename for file in hub.model_info(repository).siblings or ()]
    builds = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    for wanted in (quantization,) if quantization else _PREFERRED:
        if fitting := [file for file in builds if wanted.lower() in file.lower()]:
            return _download_gguf(repository, min(fitting, key=len))
    if quantization:
        raise ConfigurationError(
            f"it has no {quantization} build. Its GGUF files: {', '.join(builds) or 'none'}."
        )
    weights = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not weights or not set(_DESCRIPTIONS) <= set(files):
        raise ConfigurationError("it has no GGUF file, nor safetensors with a tokenizer. Name a GGUF build.")
    for file in _DESCRIPTIONS:
        folder = Path(hub.hf_hub_download(repository, file)).parent
    convert.check(folder)
    for file in [*weights, *{"chat_template.jinja"}.intersection(files)]:
        hub.hf_hub_download(repository, file, revision=folder.name)
    return folder


def _download_gguf(repository: str, file: str) -> Path:
    files = [file]
    if split := _PART.search(file):
        files = [_PART.sub(f"-{n + 1:05}-of-{split[2]}.gguf", file) for n in range(int(split[2]))]
    paths = [hub.hf_hub_download(repository, part) for part in files]
    return Path(paths[0])


def _explain(error: Exception) -> str:
    if isinstance(error, ConfigurationError):
        return str(error)
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return (
            f"Hugging Face did not hand it over (HTTP {status}). Check the name, and set HF_TOKEN if the "
            "model is gated. Or give the path of a .gguf file."
        )
    reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    if isinstance(error, httpx2.HTTPError | errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
        return f"the download failed ({reason}). Check the connection and try again, or give a .gguf file."
    if isinstance(error, OSError):
        return f"a file could not be read or written ({reason}). Mend that and try again."
    return f"its files are not as expected ({type(error).__name__}: {reason}). Name a GGUF build instead."


if __name__ == "__main__":
    try:
        fetch(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        sys.stdout.buffer.write(_explain(error).encode(errors="replace"))
        sys.exit(1)
