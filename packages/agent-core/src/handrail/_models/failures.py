"""What a provider says when it fails, and what that means."""

from __future__ import annotations

import re
from typing import Any

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long|maximum prompt length"
    r"|input token count.*exceeds|reduce the length of the messages|request_too_large",
    re.IGNORECASE,
)


class Failure(Exception):
    """A failed exchange, in the provider's words. Only ``Endpoint.error`` makes them safe to show."""

    def __init__(self, body: Any, status: int | None = None) -> None:
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        self.details: dict[str, Any] = body if isinstance(body, dict) else {}
        self.message = str(self.details.get("message") or self.details.get("detail") or body or "no reason")
        upstream = self.details.get("metadata")
        if isinstance(upstream, dict) and upstream.get("raw"):
            self.message += f": {upstream['raw']}"
        code = self.details.get("status_code") or self.details.get("code")
        self.status = status or (code if isinstance(code, int) else None)

    @property
    def is_overflow(self) -> bool:
        words = f"{self.details.get('code')} {self.details.get('type')} {self.message}"
        return self.status != 429 and _OVERFLOW.search(words) is not None
