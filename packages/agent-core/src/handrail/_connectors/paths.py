"""Keeping requests inside a connector's origin and base path."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

from handrail._base.errors import ConfigurationError
from handrail._connectors.connector import Connector
from handrail._connectors.errors import ConnectorError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Servers differ in what they read as "..": some split at "\", and some drop ";x" or spaces after it.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?\s*(?:[/\\;\x00]|$)")
_ENCODED_LETTER = re.compile(r"%(?:2[de]|5f|3[0-9]|[46][1-9a-f]|[57][0-9a])", re.IGNORECASE)
_MAX_DECODINGS = 4


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        if parts.scheme in _DEFAULT_PORTS and parts.hostname and "@" not in parts.netloc:
            return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except ValueError:
        pass
    return None


def _can_climb(path: str) -> bool:
    for _ in range(_MAX_DECODINGS):
        if _DOT_SEGMENT.search(path):
            return True
        if (decoded := unquote(path)) == path:
            return False
        path = decoded
    return True


def check_base_url(connector: Connector) -> None:
    url = str(connector.base_url)
    if _origin(url) is None or re.search(r"[?#\s]", url) or _can_climb(urlsplit(url).path):
        raise ConfigurationError(
            f"Connector {connector.name!r}: base_url must look like https://api.example.com/v1, "
            "with no password, query or space."
        )


def below(base_url: str, url: str) -> str | None:
    """Return a URL's path and query relative to ``base_url``, or ``None`` if it is not inside."""
    if _origin(url) != _origin(base_url):
        return None
    parts, root = urlsplit(url), urlsplit(base_url).path.rstrip("/")
    if _can_climb(parts.path) or not f"{parts.path}/".startswith(f"{root}/"):
        return None
    return parts.path.removeprefix(root) + (f"?{parts.query}" if parts.query else "")


def resolve(base_url: str, path: str) -> str:
    """Return the URL of a path. Other spellings of a path are refused, so a policy sees the real one."""
    route = path.partition("?")[0]
    if (
        not route.startswith("/")
        or not path.isprintable()
        or "#" in path
        or "//" in route
        or "\\" in route
        or _ENCODED_LETTER.search(route)
        or _can_climb(route)
    ):
        raise ConnectorError(
            f"{path[:200]!r} is not a plain path below the connector's base URL. Start it with one '/', and "
            "leave out the host, '.' and '..' segments, '//', '\\', '#' and percent-encoded letters."
        )
    return base_url.rstrip("/") + path
