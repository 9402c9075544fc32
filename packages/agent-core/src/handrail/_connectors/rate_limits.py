"""When a service says that it will take requests again."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import anyio

from handrail._connectors.errors import ConnectorError

MAX_WAIT_SECONDS = 20
_MAX_PAUSE_SECONDS = 3600


class RateLimited(ConnectorError):
    """The service takes no request for longer than a tool should wait."""


def pause(status: int, headers: Mapping[str, str], body: bytes) -> float | None:
    """Return the seconds for which a reply asks us to send nothing."""
    refused = status in (403, 429, 503)
    seconds = None
    try:
        if refused and (after := headers.get("retry-after")):
            seconds = (
                int(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
            )
        elif headers.get("x-ratelimit-remaining") == "0":
            # GitHub gives a time since 1970; other services give the seconds left under the same name.
            reset = int(headers.get("x-ratelimit-reset", ""))
            seconds = reset - time.time() if reset > 10**9 else reset
    except (ValueError, OverflowError):
        pass
    if seconds is None and refused and b"secondary rate limit" in body[:1000]:
        seconds = 60  # What GitHub asks for when it names no time.
    return None if seconds is None else min(max(seconds, 0), _MAX_PAUSE_SECONDS)


class RateLimits:
    """The pauses that this process has been asked for, by account."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def hold(self, key: str, seconds: float) -> None:
        now = time.time()
        self._until = {k: until for k, until in self._until.items() if until > now} | {key: now + seconds}

    async def wait(self, key: str, connector: str) -> None:
        until = self._until.get(key, 0)
        if (seconds := until - time.time()) > MAX_WAIT_SECONDS:
            raise RateLimited(
                f"The rate limit of {connector!r} is used up. "
                f"Try again after {datetime.fromtimestamp(until, UTC):%H:%M:%S} UTC."
            )
        if seconds > 0:
            await anyio.sleep(seconds)
