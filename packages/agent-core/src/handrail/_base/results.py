"""Moving the binary parts of a tool's result into the user's storage."""

from __future__ import annotations

import dataclasses
import hashlib
import mimetypes
from collections.abc import Mapping
from typing import Any

from handrail._base.files import BINARY, Storage, StorageError

_BYTES = (bytes, bytearray, memoryview)
_PLAIN = (str, int, float, type(None))


async def keep(
    storage: Storage, data: bytes, media_type: str = BINARY, folder: str = "results"
) -> dict[str, Any]:
    """Store a result under a name that follows from its content, and return what stands in for it."""
    name = (
        f"{folder}/{hashlib.sha256(data).hexdigest()[:20]}{mimetypes.guess_extension(media_type) or '.bin'}"
    )
    return dataclasses.asdict(await storage.put(name, data, media_type))


async def encode_result(storage: Storage, value: Any) -> Any:
    """Return ``value`` with a stored file's name, media type and size in place of any bytes in it."""
    if isinstance(value, _BYTES):
        try:
            return await keep(storage, bytes(value))
        except StorageError as error:
            # The tool has run, so its call must not look as if it had failed.
            return {"name": None, "size": len(value), "error": str(error)}
    if not _holds_bytes(value):
        return value
    parts = _parts(value)
    if isinstance(parts, Mapping):
        return {key: await encode_result(storage, part) for key, part in parts.items()}
    return [await encode_result(storage, part) for part in parts]


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return value
    if hasattr(type(value), "__pydantic_fields_set__"):
        dumped = value.model_dump(by_alias=True)
        return dumped if isinstance(dumped, Mapping | list) else [dumped]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return ()


def _holds_bytes(value: Any) -> bool:
    if isinstance(value, _PLAIN):
        return False
    if isinstance(value, _BYTES):
        return True
    parts = _parts(value)
    return any(map(_holds_bytes, parts.values() if isinstance(parts, Mapping) else parts))
