"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from handrail._base.errors import ConfigurationError

_REFUSED_TURN = "[Left out, because the model refused to answer it.]"
DIGEST_HEADING = "[A shortened record of the conversation so far]"
"""What the message that stands for a compacted history starts with."""

PDF = "application/pdf"
_LARGEST_FILE = 50 * 2**20


@dataclass(frozen=True)
class Image:
    """A picture for the model, by its ``https:`` or ``data:`` URL."""

    url: str

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Image:
        """Return a picture of this content, as a ``data:`` URL."""
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")

    @classmethod
    def from_file(cls, path: str | Path) -> Image:
        """Read a picture from disk."""
        media_type = mimetypes.guess_type(path)[0] or ""
        if not media_type.startswith("image/"):
            raise ConfigurationError(
                f"{path}: the name does not end like an image's. Use Image.from_bytes(data, media_type)."
            )
        return cls.from_bytes(Path(path).read_bytes(), media_type)


@dataclass(frozen=True)
class File:
    """A PDF or a text file for the model. Make one with ``from_path`` or ``from_bytes``."""

    name: str
    media_type: str
    size: int
    data: bytes = field(default=b"", repr=False, compare=False)
    stored_as: str | None = None
    """Its name in the user's storage, once a run has taken it. The run's record holds no ``data``."""

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, *, name: str | None = None) -> File:
        """Return a file of this content, which tells whether it is a PDF or text."""
        is_pdf = data.lstrip().startswith(b"%PDF-") or (media_type == PDF and b"%PDF-" in data[:1024])
        name = name or ("file.pdf" if is_pdf else "file.txt")
        if len(data) > _LARGEST_FILE:
            raise ConfigurationError(f"{name} is larger than {_LARGEST_FILE >> 20} MiB. Split it.")
        if is_pdf:
            return cls(name, PDF, len(data), bytes(data))
        if media_type == PDF:
            raise ConfigurationError(f"{name} is not a PDF: it does not start with %PDF-. Export it again.")
        try:
            is_text = "\0" not in data.decode()
        except UnicodeDecodeError:
            is_text = False
        if not is_text:
            raise ConfigurationError(
                f"{name} is neither a PDF nor UTF-8 text. Save it as one, or pass a picture in images=."
            )
        is_named_text = media_type is not None and media_type.startswith("text/")
        return cls(name, str(media_type) if is_named_text else "text/plain", len(data), bytes(data))

    @classmethod
    def from_path(cls, path: str | Path) -> File:
        """Read a PDF or a text file from disk."""
        try:
            with open(path, "rb") as source:
                data = source.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None
        return cls.from_bytes(data, mimetypes.guess_type(path)[0], name=Path(path).name)

    @property
    def is_pdf(self) -> bool:
        return self.media_type == PDF

    @property
    def text(self) -> str:
        """The content of a text file."""
        return self.data.decode("utf-8-sig", errors="replace")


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
    reasoning_tokens: int = 0
    """The part of ``output_tokens`` that went into thinking, where the provider says."""


@dataclass(frozen=True)
class UserMessage(_Encodable):
    """What the user sent: text, with any pictures and files."""

    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()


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
    vendor: str = ""
    """Whose model answered, if the model says."""
    cost: float | None = None
    """US dollars at the time of the call, if known."""


@dataclass(frozen=True)
class ToolResult(_Encodable):
    """What came of one call, as the model is told it."""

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
    step: int = 0
    """How many replies the model has given in this run."""
    run_id: str = ""
    agent: str = ""
    """The run that asks, and its agent's name. Neither is sent to a provider."""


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


def without_refused_turns(messages: Sequence[Message]) -> list[Message]:
    """Claude refuses again for as long as the history holds the turn that it refused."""
    kept = list(messages)
    refused = False
    for index in reversed(range(len(kept))):
        message = kept[index]
        if isinstance(message, Reply):
            if refused := message.stop == "refusal":
                kept[index] = Reply("I cannot help with that.")
        elif refused and isinstance(message, ToolResult):
            kept[index] = ToolResult(message.call_id, message.name, _REFUSED_TURN, message.is_error)
        elif refused and not message.text.startswith(DIGEST_HEADING):
            kept[index] = UserMessage(_REFUSED_TURN)
    return kept
