"""Reading a token endpoint's reply, in the forms that real servers give it. No I/O."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

# Slack puts a user's token under the first. Other services wrap every reply in one of the rest.
_WRAPPERS = ("authed_user", "data", "result", "body", "token")
_ERROR_KEYS = ("error", "errors", "errorcode", "errcode")
# RFC 6749's code, and GitHub's and Slack's for the same thing.
_GRANT_IS_GONE = {"invalid_grant", "bad_refresh_token", "invalid_refresh_token"}
# These are about the host's own credentials. A new sign-in would meet them too.
_WRONG_CLIENT = {"invalid_client", "invalid_client_id", "bad_client_secret", "incorrect_client_credentials"}
_PASSING = re.compile(
    r"unavailable|server_error|internal_error|fatal_error|timeout|slow_down|rate_?limit|too_many"
)


def error_code(code: object) -> str:
    """Return an OAuth error code. Any other text might echo a credential, and is dropped."""
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,40}", code) else "an unknown error"


@dataclass(frozen=True, repr=False)
class TokenReply:
    status: int
    fields: dict[str, Any]
    """By names in lower case without underscores, so that ``accessToken`` is ``access_token``."""
    is_page: bool
    """It is HTML, as from a firewall or a wrong URL."""

    @classmethod
    def read(cls, status: int, text: str) -> TokenReply:
        text = text.removeprefix("\ufeff").strip()
        is_page = text.startswith("<")
        try:
            fields = _plain_names(json.loads(text))
        except (ValueError, RecursionError):
            fields = {} if is_page else _plain_names(dict(parse_qsl(text)))
        holders = (fields, *(_plain_names(fields.get(name.replace("_", ""))) for name in _WRAPPERS))
        return cls(status, next((each for each in holders if each.get("accesstoken")), fields), is_page)

    @property
    def access_token(self) -> Any:
        return self.fields.get("accesstoken") if 200 <= self.status < 300 else None

    @property
    def refresh_token(self) -> str | None:
        token = self.fields.get("refreshtoken")
        return token if isinstance(token, str) else None

    @property
    def error(self) -> str | None:
        found = next(filter(None, map(self.fields.get, _ERROR_KEYS)), None)
        return None if found is None else error_code(found.lower() if isinstance(found, str) else found)

    @property
    def grant_is_gone(self) -> bool:
        return self.error in _GRANT_IS_GONE

    @property
    def is_passing(self) -> bool:
        """Whether the same request may work later."""
        return self.status >= 500 or self.status in (408, 425, 429) or bool(_PASSING.search(self.error or ""))

    @property
    def refuses_refresh_token(self) -> bool:
        """Servers word this in many ways, so it is any refusal that nothing else explains."""
        if self.is_passing or self.error in _WRONG_CLIENT:
            return False
        if self.status in (400, 401):
            return True
        if self.status in (403, 410, 422):
            return not self.is_page
        if "token" in str(self.fields.get("message") or self.fields.get("msg")).lower():
            return True
        return bool(self.error) or False in (self.fields.get("ok", True), self.fields.get("success", True))

    def lifetime(self, now: float) -> float | None:
        """Return the seconds for which the token holds. Without them, it is used until it is refused."""
        for name, start in (("expiresin", 0), ("expiresat", now)):
            with suppress(KeyError, TypeError, ValueError):
                seconds = float(self.fields[name]) - start
                if 0 < seconds < math.inf:
                    return seconds
        return None


def _plain_names(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        return {}
    return {name.replace("_", "").lower(): value for name, value in fields.items()}
