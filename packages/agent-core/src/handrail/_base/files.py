"""A user's files, kept in the store so that every machine sees them."""

from __future__ import annotations

import base64
import builtins
import hashlib
import json
import mimetypes
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from handrail._base.errors import HandrailError
from handrail_action_kernel import ConflictError, PartlyFailed

if TYPE_CHECKING:
    from handrail_action_kernel import Record, Store

FILES = "file"
CHUNKS = "file_chunk"
CHUNK_BYTES = 2**20
MAX_FILE_BYTES = 256 * 2**20
MAX_NAME_BYTES = 1024
BINARY = "application/octet-stream"


class StorageError(HandrailError, PartlyFailed):
    """A file is not there, or cannot be kept under that name or at that size.

    It may come after a tool's effect, so it is no sure failure of that tool.
    """


@dataclass(frozen=True)
class StoredFile:
    name: str
    media_type: str
    size: int


def user_prefix(user_id: str | None) -> str:
    """Return what a user's keys start with. It is a hash, so no user id can reach into another's keys."""
    return hashlib.sha256(json.dumps(user_id).encode()).hexdigest() + "/"


class Storage:
    """``ctx.storage``: one user's files, by name. A name may hold ``/``."""

    def __init__(self, store: Store, user_id: str | None) -> None:
        self._store = store
        self._user_id = user_id

    async def put(self, name: str, data: bytes | str, media_type: str | None = None) -> StoredFile:
        """Keep a file, in place of any of that name. Text is kept as UTF-8."""
        key = self._key(name)
        if not isinstance(data, str | bytes | bytearray | memoryview):
            raise StorageError(f"{name!r}: a file is bytes or text, not {type(data).__name__}.")
        media_type = media_type or mimetypes.guess_type(f"/{name}")[0]
        media_type = media_type or ("text/plain" if isinstance(data, str) else BINARY)
        content = data.encode() if isinstance(data, str) else bytes(data)
        if len(content) > MAX_FILE_BYTES:
            raise StorageError(
                f"{name!r} has {len(content)} bytes, and the limit is {MAX_FILE_BYTES >> 20} MiB. Split it."
            )
        # The chunks go in under new keys and the entry last, so a reader never gets part of a file.
        offsets = range(0, len(content), CHUNK_BYTES)
        chunks = [secrets.token_hex(16) for _ in offsets]
        for chunk, offset in zip(chunks, offsets, strict=True):
            text = base64.b64encode(content[offset : offset + CHUNK_BYTES]).decode()
            await self._store.put(
                CHUNKS, chunk, text, expected_version=0, user_id=self._user_id, durable=False
            )
        entry = {"name": name, "media_type": media_type, "size": len(content), "chunks": chunks}
        while True:
            old = await self._store.get(FILES, key)
            try:
                version = old.version if old else 0
                await self._store.put(FILES, key, entry, expected_version=version, user_id=self._user_id)
            except ConflictError:
                continue
            await self._drop_chunks(old)
            return StoredFile(name, media_type, len(content))

    async def get(self, name: str) -> bytes:
        """Return a file's content, or raise `StorageError`."""
        tried = None
        while (entry := await self._store.get(FILES, self._key(name))) and entry.value != tried:
            parts = []
            for chunk in entry.value["chunks"]:
                if (record := await self._store.get(CHUNKS, chunk)) is None:
                    break  # The file was replaced or deleted meanwhile.
                parts.append(base64.b64decode(record.value))
            else:
                return b"".join(parts)
            tried = entry.value
        raise StorageError(f"There is no file {name!r} in this user's storage.")

    async def list(self, prefix: str = "") -> builtins.list[StoredFile]:
        """Return the files whose names start with ``prefix``, in the order of their names."""
        records = await self._store.records(FILES, user_id=self._user_id, prefix=user_prefix(self._user_id))
        files = (StoredFile(r.value["name"], r.value["media_type"], r.value["size"]) for r in records)
        return sorted((file for file in files if file.name.startswith(prefix)), key=lambda file: file.name)

    async def delete(self, name: str) -> bool:
        """Delete a file, and say whether it was there."""
        while entry := await self._store.get(FILES, self._key(name)):
            try:
                deleted = await self._store.delete(FILES, entry.key, expected_version=entry.version)
            except ConflictError:
                continue
            if deleted:
                await self._drop_chunks(entry)
                return True
        return False

    async def _drop_chunks(self, entry: Record | None) -> None:
        for chunk in entry.value["chunks"] if entry else ():
            await self._store.delete(CHUNKS, chunk)

    def _key(self, name: str) -> str:
        # Names never reach a file system here, but hosts unpack exports.
        if (
            not isinstance(name, str)
            or any(c < " " or c == "\\" or "\ud800" <= c <= "\udfff" for c in name)
            or len(name.encode()) > MAX_NAME_BYTES
            or {"", ".", ".."}.intersection(name.split("/"))
        ):
            raise StorageError(
                f"{str(name)[:100]!r} cannot name a file. Use a relative name such as 'reports/may.pdf', "
                f"of at most {MAX_NAME_BYTES} bytes, without '..', '\\' or control characters."
            )
        return user_prefix(self._user_id) + name


def user_storage(store: Store, user_id: str | None) -> Storage:
    return Storage(store, user_id)
