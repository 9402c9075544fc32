"""Taking credentials out of what a service sends back, and out of the HTTP client's logs."""

from __future__ import annotations

import base64
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

REDACTED = "[redacted]"
# A shorter one, such as a local server's placeholder key, would match ordinary words.
MIN_SECRET_LENGTH = 6
_ESCAPED_LETTER = re.compile(r"\\u00(3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])")


def _escaped(text: str) -> str:
    """Match text with its punctuation as it is, or as a URL, JSON or HTML escapes it."""

    def character(c: str) -> str:
        if c.isalnum() or not c.isascii():
            return c
        n = ord(c)
        return rf"(?:\\{{0,7}}{re.escape(c)}|(?i:%(?:25)?{n:02x}|\\{{1,7}}u{n:04x}|&#x0*{n:x};|&#0*{n};))"

    return "".join(map(character, text))


def _spellings(secret: str) -> Iterator[str]:
    yield secret
    raw = secret.encode()
    yield raw.hex()
    for shift in range(3):
        # Only the characters that the secret alone decides, wherever it starts in the encoded bytes.
        inner = slice((shift * 8 + 5) // 6, (shift + len(raw)) * 8 // 6)
        yield base64.b64encode(bytes(shift) + raw).decode()[inner]
        yield base64.urlsafe_b64encode(bytes(shift) + raw).decode()[inner]


class Scrubber:
    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        """Each with its longest run of letters and digits, which rules most texts out quickly."""

    def add(self, *secrets: str | None) -> None:
        for secret in secrets:
            if secret and len(secret) >= MIN_SECRET_LENGTH:
                for spelling in _spellings(secret):
                    self._spellings[spelling] = max(re.split(r"[^A-Za-z0-9]", spelling), key=len)

    def text(self, text: str) -> str:
        text = self._replace(text)
        # JSON may escape letters too. Text that hides no credential that way is left as it came.
        plain = _ESCAPED_LETTER.sub(lambda match: chr(int(match[1], 16)), text)
        return scrubbed if plain != text and (scrubbed := self._replace(plain)) != plain else text

    def _replace(self, text: str) -> str:
        for spelling, letters in self._spellings.items():
            if letters in text:
                text = re.sub(_escaped(spelling), REDACTED, text)
        return text

    def data(self, data: bytes) -> bytes:
        return self.text(data.decode("latin-1")).encode("latin-1")

    @contextmanager
    def guarding_logs(self) -> Iterator[None]:
        """Scrub what the HTTP client logs from this task: URLs at INFO, and reply headers at DEBUG."""
        for name in ("httpx2", "httpcore2.http11", "httpcore2.http2", "httpcore2.proxy"):
            logging.getLogger(name).addFilter(_scrub_record)
        reset = _active.set(self)
        try:
            yield
        finally:
            _active.reset(reset)


_active: ContextVar[Scrubber | None] = ContextVar("handrail_scrubber", default=None)


def _scrub_record(record: logging.LogRecord) -> bool:
    if scrubber := _active.get():
        record.msg, record.args = scrubber.text(record.getMessage()), None
    return True
