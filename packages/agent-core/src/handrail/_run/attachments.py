"""A message's files. The user's storage holds their content, and the run's record only their names."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from handrail._base.files import Storage, StorageError
from handrail._base.messages import File, Message, UserMessage

_UNUSABLE_IN_NAMES = re.compile(r"[\x00-\x1f/\\\ud800-\udfff]|^\.+$")


def named(file: File) -> File:
    """Return the file with its name in the storage. That follows from its content, as a keyed run needs."""
    if file.stored_as is not None:
        return file
    folder = hashlib.sha256(file.data).hexdigest()[:16]
    return replace(file, stored_as=f"uploads/{folder}/{_UNUSABLE_IN_NAMES.sub('_', file.name[-200:])}")


async def put_away(storage: Storage, message: UserMessage) -> UserMessage:
    """Store the message's files, and return it without their content."""
    for file in message.files:
        if file.stored_as is not None and len(file.data) == file.size:
            await storage.put(file.stored_as, file.data, file.media_type)
    return replace(message, files=tuple(replace(file, data=b"") for file in message.files))


class FileReader:
    """Reads each file once in a stretch of work. The session's conversation never holds the content."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._read: dict[UserMessage, UserMessage] = {}

    async def with_content(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """Return the messages as the model gets them."""
        return tuple([await self._fill(m) if type(m) is UserMessage and m.files else m for m in messages])

    async def _fill(self, message: UserMessage) -> UserMessage:
        if message not in self._read:
            files, lines = [], [message.text]
            for file in message.files:
                try:
                    files.append(replace(file, data=await self._storage.get(file.stored_as or "")))
                except StorageError:
                    lines.append(f"[The file {file.name!r} has been deleted.]")
            self._read[message] = replace(message, text="\n".join(lines), files=tuple(files))
        return self._read[message]
