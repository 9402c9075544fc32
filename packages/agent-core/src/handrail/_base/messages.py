"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from handrail._base.errors import ConfigurationError


@dataclass(frozen=True)
class Image:
    """A picture for the model, by its ``https:`` or ``data:`` URL."""

    url: str

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Image:
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")

    @classmethod
    def from_file(cls, path: str | Path) -> Image:
        media_type = mimetypes.guess_type(path)[0] or ""
        if not media_type.startswith("image/"):
            raise ConfigurationError(
                f"{path}: the name does not end like an image's. Use Image.from_bytes(data, media_type)."
            )
        return cls.from_bytes(Path(path).read_bytes(), media_type)


@dataclass(frozen=True)
class _Encodable:
    # Each wire format keeps its encoding here, so that a long history is encoded once.
    _encoded: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for.

    ``arguments`` fit the tool's own schema, not the provider's form of it. Where the model wrote no
    JSON object, they are its text.
    """

    id: str
    name: str
    arguments: dict[str, Any] | str


@dataclass(frozen=True)
class Usage:
    """Token counts. ``input_tokens`` includes those read from and written to a cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class UserMessage(_Encodable):
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Reply(_Encodable):
    """One turn of the model. A reply that was cut off or refused has no calls."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Literal["end", "tool_calls", "length", "refusal", "pause"] = "end"
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    output: Any = None
    """The decoded JSON answer where the request had an ``output`` schema; ``None`` if it is not JSON."""
    echo: dict[str, Any] | None = None
    """JSON that the provider needs back unchanged, such as signed reasoning."""


@dataclass(frozen=True)
class ToolResult(_Encodable):
    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


@dataclass(frozen=True)
class ToolSpec(_Encodable):
    """A tool, or the shape of a typed answer, as the model sees it."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    """All that one model call sends. ``examples`` are worked conversations that come before ``messages``."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output: ToolSpec | None = None
    examples: Sequence[Message] = ()


class Model(Protocol):
    """What the loop needs from a model."""

    @property
    def vendor(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def context_window(self) -> int | None:
        """The tokens that a request may hold, if known without I/O or a slow import."""

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        """Say whether the instructions may differ from those that this history was sent with."""

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return the model's next turn. With ``on_text``, stream, and pass it each piece of the answer."""

    async def aclose(self) -> None: ...
