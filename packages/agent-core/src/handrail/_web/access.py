"""Who is asking, and whether the request really came from them."""

from __future__ import annotations

import contextlib
import hmac
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from handrail._base.errors import ConfigurationError
from handrail._web.render import BESIDE
from handrail_action_kernel import ConflictError, Store
from handrail_action_kernel.internal import invoke

MIN_TOKEN_CHARS = 16
SESSION_SECONDS = 12 * 3600
_SPACE = "inbox"
_FORGED = "Nothing was done, because this form did not come from your own page. Reload it and try again."


@dataclass(frozen=True)
class Person:
    """Whoever is signed in."""

    name: str
    groups: tuple[str, ...] = ()


def _identified(found: object) -> Person | None:
    """The person whom the host's ``identify`` means by a name, or by a name and groups."""
    match found:
        case None | [None, _]:
            return None
        case str(name):
            groups = []
        case [str(name), str(group)]:
            groups = [group]
        case [str(name), Iterable() as several]:
            groups = list(several)
        case _:
            raise ConfigurationError(
                f"identify must return a name, (name, groups) or None, not {type(found).__name__}."
            )
    if not all(isinstance(group, str) for group in groups):
        raise ConfigurationError("identify must give each group by its name, as in ('ada', ['finance']).")
    return Person(name, tuple(groups)) if name.strip() else None


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _sign(key: str, text: str) -> str:
    return hmac.new(_bytes(key), _bytes(text), "sha256").hexdigest()


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(_bytes(one), _bytes(other))


def _host_name(address: str) -> str | None:
    """The name in a Host header, or in whatever people write for one: with a port, as a URL, or ``::1``."""
    if address.count(":") > 1 and not {"[", "/"} & set(address):
        return address.lower()
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return None


def _checked_tokens(tokens: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(tokens, Mapping) or not tokens:
        raise ConfigurationError("tokens maps each approver's name to a token, such as {'ops': token}.")
    for name, token in tokens.items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(f"An approver's name is text that the ledger can record, not {name!r}.")
        if not isinstance(token, str) or len(token.strip()) < MIN_TOKEN_CHARS:
            raise ConfigurationError(
                f"The token of {name!r} needs at least {MIN_TOKEN_CHARS} characters. "
                "Make one with secrets.token_urlsafe()."
            )
    stripped = {name: token.strip() for name, token in tokens.items()}
    if len(set(stripped.values())) < len(stripped):
        raise ConfigurationError(
            "Two approvers share a token, so nobody could tell who decided. Give each one."
        )
    return stripped


class Access:
    def __init__(
        self,
        store: Store,
        tokens: Mapping[str, str] | None,
        identify: Callable[[Request], Any] | None,
        hosts: Iterable[str],
    ) -> None:
        if (tokens is None) == (identify is None):
            raise ConfigurationError(
                "A page must know who decides. Give it either tokens={name: token} or identify=, "
                "a function from a request to the name that your app has signed in."
            )
        if identify is not None and not callable(identify):
            raise ConfigurationError(f"identify must be a function, not {type(identify).__name__}.")
        self._store, self._identify = store, identify
        self._tokens = {} if tokens is None else _checked_tokens(tokens)
        self._hosts = {_host_name(host.strip()) for host in ([hosts] if isinstance(hosts, str) else hosts)}
        if not self._hosts or not all(host and "*" not in host for host in self._hosts):
            raise ConfigurationError("Name each allowed host in full, such as 'inbox.example.com'.")
        self._form_key: str | None = None

    @property
    def has_tokens(self) -> bool:
        return bool(self._tokens)

    def check_source(self, request: Request) -> None:
        """Refuse a request under a foreign name (DNS rebinding), or a form that another site sent."""
        host = request.headers.get("host", "")
        if _host_name(host) not in self._hosts:
            raise HTTPException(
                400,
                f"This page does not answer to the name {host[:100]!r}. "
                "If it should, add the name to allowed_hosts, or pass --allow-host.",
            )
        if request.method == "POST":
            # A browser's own verdict comes first, because a proxy may have rewritten Host.
            if site := request.headers.get("sec-fetch-site"):
                ours = site in ("same-origin", "none")
            else:
                ours = request.headers.get("origin", host).rpartition("://")[2].lower() == host.lower()
            if not ours:
                raise HTTPException(403, _FORGED)

    async def person(self, request: Request) -> Person | None:
        """Return whoever is signed in."""
        if self._identify:
            return _identified(await invoke(self._identify, request))
        until, _, proof = request.cookies.get(_cookie(request), "").partition(".")
        for name, token in self._tokens.items():
            if _same(request.headers.get("authorization", ""), f"Bearer {token}"):
                return Person(name)
            if _same(proof, _sign(token, f"{name}\n{until}")) and time.time() < int(until):
                return Person(name)
        return None

    def sign_in(self, request: Request, response: Response, given: str) -> bool:
        """Start a session if the token is right. The cookie proves it, and does not hold it."""
        for name, token in self._tokens.items():
            if _same(given.strip(), token):
                until = int(time.time()) + SESSION_SECONDS
                _set_cookie(
                    request, response, f"{until}." + _sign(token, f"{name}\n{until}"), SESSION_SECONDS
                )
                return True
        return False

    def sign_out(self, request: Request, response: Response) -> None:
        _set_cookie(request, response, "", 0)

    async def form_token(self, person: str) -> str:
        """Return what this person's forms carry. The key is in the store, so any inbox on it takes them."""
        while self._form_key is None:
            if record := await self._store.get(_SPACE, "form-key"):
                self._form_key = record.value
            else:
                with contextlib.suppress(ConflictError):
                    await self._store.put(_SPACE, "form-key", secrets.token_hex(), expected_version=0)
        return _sign(self._form_key, person)

    async def check_form(self, person: str, form: Mapping[str, str]) -> None:
        if not _same(form.get("csrf", ""), await self.form_token(person)):
            raise HTTPException(403, _FORGED)


def _cookie(request: Request) -> str:
    # Browsers share cookies between the ports of a host, so each inbox names its own.
    path = "" if BESIDE in request.scope else request.scope.get("root_path", "")
    return "handrail_inbox_" + _sign("", request.headers["host"] + path)[:8]


def _set_cookie(request: Request, response: Response, value: str, seconds: int) -> None:
    secure = request.scope["scheme"] == "https"
    response.set_cookie(_cookie(request), value, seconds, secure=secure, httponly=True, samesite="lax")
