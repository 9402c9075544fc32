"""An MCP result as a tool's output: text, pictures that every provider takes, and stored files."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from handrail._base.files import BINARY, Storage, StorageError
from handrail._base.messages import Image
from handrail._base.results import keep

Json = dict[str, Any]

MAX_IMAGE_BYTES = 3_750_000  # As base64, that is the 5 MB that Anthropic takes.
_VALUES_COMPARED = 200
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


async def output_of(result: Json, storage: Storage) -> Any:
    """Return one part alone, or several as a list. A result that reports an error raises it."""
    content = result.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    parts = [await _part(block, storage) for block in blocks]
    structured = result.get("structuredContent")
    if structured is not None:
        parts = [part for part in parts if not isinstance(part, str) or part.strip()]
        if not parts or not _says_the_same(blocks, structured):
            parts.append(structured)
    if result.get("isError"):
        from handrail_action_kernel.adapters.mcp import reported_error

        said = [_as_text(part) for part in parts if not isinstance(part, Image)]
        raise reported_error("\n".join(said) or "The server reported an error, and gave no reason.")
    if len(parts) > 1:
        return parts
    return parts[0] if parts else None


async def _part(block: Any, storage: Storage) -> Any:
    if not isinstance(block, dict):
        return block
    kind, resource = block.get("type"), block.get("resource")
    if kind == "text":
        return block.get("text", "")
    if kind in ("image", "audio"):
        return await _binary(block.get("data"), block.get("mimeType"), storage)
    if kind == "resource" and isinstance(resource, dict) and "blob" in resource:
        inner = await _binary(resource["blob"], resource.get("mimeType"), storage)
        return inner if isinstance(inner, Image) else {"uri": resource.get("uri"), **inner}
    return block


async def _binary(encoded: Any, declared: Any, storage: Storage) -> Image | Json:
    media_type = str(declared or BINARY)
    try:
        data = base64.b64decode(encoded.rpartition(",")[2])  # Some servers send a whole data: URL.
    except (AttributeError, ValueError):
        return {"media_type": media_type, "error": "The server's data is not base64."}
    picture = _picture_type(data)
    if picture and len(data) <= MAX_IMAGE_BYTES:
        return Image.from_bytes(data, picture)
    if media_type.startswith("text/") or media_type.partition(";")[0].endswith(("json", "xml", "yaml")):
        return {"media_type": media_type, "text": data.decode("utf-8-sig", "replace")}
    try:
        return {"stored": await keep(storage, data, picture or media_type)}
    except StorageError as error:  # The tool has run, so its call must not look as if it had failed.
        return {"media_type": media_type, "error": str(error)}


def _picture_type(data: bytes) -> str | None:
    """Return the type that the bytes have, since providers refuse a picture that is declared as another."""
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def _says_the_same(blocks: list[Any], structured: Any) -> bool:
    """Say whether the content holds the structured values, as it should, rather than a summary of them."""
    said = "\n".join(_as_text(value) for value in _values(blocks))
    values = [value for value in _values(structured) if value is not None]
    # Each search reads all the text, so only a sample is looked for. A preview lacks the last value.
    sample = values[:: len(values) // _VALUES_COMPARED + 1] + values[-1:]
    return all(_is_said(value, said) for value in sample)


def _is_said(value: Any, said: str) -> bool:
    if not isinstance(value, str):  # 1 is not said in "10 rows".
        return re.search(rf"(?<![\w.-]){re.escape(json.dumps(value))}(?!\w|\.\d*[1-9])", said) is not None
    return any(form in said for form in (value, json.dumps(value), json.dumps(value, ensure_ascii=False)))


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    else:
        yield value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
