"""The ways in which a service takes a credential."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from handrail._base.errors import ConfigurationError

_SET_BY_THE_FLOW = {
    *("client_id", "client_secret", "code_challenge", "code_challenge_method"),
    *("grant_type", "redirect_uri", "response_type", "scope", "state"),
}


@dataclass(frozen=True, kw_only=True)
class ApiKey:
    """A key in a header (``X-API-Key`` unless you name one) or in the query parameter ``query``.

    It is the connector's ``api_key`` or, without one, each user's own. A run that lacks a user's key
    waits with ``sign_in_url``, your page for entering it.
    """

    header: str | None = None
    query: str | None = None
    prefix: str = ""
    sign_in_url: str | None = None

    def __post_init__(self) -> None:
        if self.header and self.query:
            raise ConfigurationError(
                "ApiKey has both header= and query=. Keep the one that the service reads."
            )


@dataclass(frozen=True, kw_only=True)
class BearerToken:
    """Like `ApiKey`, but sent as ``Authorization: Bearer``."""

    sign_in_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """OAuth 2: each user signs in (authorization code with PKCE), or the host does (client credentials)."""

    client_id: str
    token_url: str
    client_secret: str | None = field(default=None, repr=False)
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    authorize_url: str | None = None
    redirect_uri: str | None = None
    scopes: Sequence[str] = ()
    params: Mapping[str, str | Sequence[str]] = field(default_factory=dict, hash=False)
    """More parameters for the sign-in URL or, with client credentials, for the token request.

    ``resource`` (RFC 8707) goes on every token request too.
    """
    revoke_url: str | None = None
    issuer: str | None = None
    """If set, the callback's ``iss`` must equal it (RFC 9207)."""
    client_auth: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"

    def __post_init__(self) -> None:
        needs = {
            "authorization_code": ("client_id", "token_url", "authorize_url", "redirect_uri"),
            "client_credentials": ("client_id", "token_url", "client_secret"),
        }
        if self.grant not in needs:
            raise ConfigurationError(f"OAuth has no grant {self.grant!r}. Use {' or '.join(needs)}.")
        if missing := [f"{name}=" for name in needs[self.grant] if not getattr(self, name)]:
            raise ConfigurationError(f"OAuth with the {self.grant} grant needs {' and '.join(missing)}.")
        if taken := sorted(_SET_BY_THE_FLOW.intersection(self.params)):
            raise ConfigurationError(f"OAuth sets {', '.join(taken)} itself. Take that out of params=.")
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", tuple(scopes))
