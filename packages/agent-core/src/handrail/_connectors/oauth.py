"""The exchanges with an OAuth 2 server, on Authlib."""

from __future__ import annotations

import re
import time
from typing import Any

import anyio
import httpx2

from handrail._connectors.auth import OAuth
from handrail._connectors.errors import ConnectorError, missing_extra
from handrail._connectors.http import tls_context
from handrail._connectors.vault import Flow, Token, check_token

try:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.httpx_client import AsyncOAuth2Client
    from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
    from authlib.oauth2.rfc7636 import create_s256_code_challenge
except ImportError as error:
    raise missing_extra(error) from None

TIMEOUT = 30.0
# RFC 6749's code, and GitHub's for the same thing.
_GRANT_IS_GONE = {"invalid_grant", "bad_refresh_token"}


def error_code(code: object) -> str:
    """Return an OAuth error code. Any other text might echo a credential, and is dropped."""
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,40}", code) else "an unknown error"


def authorization_url(auth: OAuth, flow: Flow) -> str:
    assert auth.authorize_url
    url: str = prepare_grant_uri(
        auth.authorize_url,
        client_id=auth.client_id,
        response_type="code",
        redirect_uri=auth.redirect_uri,
        scope=list(auth.scopes),
        state=flow.state,
        code_challenge=create_s256_code_challenge(flow.verifier),
        code_challenge_method="S256",
        **auth.params,
    )
    return url


async def redeem_code(name: str, auth: OAuth, code: str, flow: Flow) -> Token | None:
    form = {"code": code, "code_verifier": flow.verifier, "redirect_uri": auth.redirect_uri}
    return await _fetch(name, auth, "authorization_code", form)


async def refresh(name: str, auth: OAuth, token: Token) -> Token | None:
    return await _fetch(name, auth, "refresh_token", {"refresh_token": token.refresh})


async def client_token(name: str, auth: OAuth) -> Token:
    token = await _fetch(name, auth, "client_credentials", {"scope": list(auth.scopes), **auth.params})
    if token is None:
        raise ConnectorError(f"The sign-in server of {name!r} refused the connector's client credentials.")
    return token


async def revoke(auth: OAuth, token: Token) -> bool:
    """Ask the server to revoke a token, and say whether it did."""
    hint = "refresh_token" if token.refresh else "access_token"
    try:
        async with _client(auth) as client:
            reply = await client.revoke_token(auth.revoke_url, token.refresh or token.access, hint)
    except httpx2.HTTPError:
        return False
    return bool(reply.is_success)


def _client(auth: OAuth) -> Any:
    method = auth.client_auth if auth.client_secret else "none"
    return AsyncOAuth2Client(
        auth.client_id,
        auth.client_secret,
        token_endpoint_auth_method=method,
        revocation_endpoint_auth_method=method,
        verify=tls_context(),
        timeout=TIMEOUT,
    )


async def _fetch(name: str, auth: OAuth, grant: str, form: dict[str, Any]) -> Token | None:
    """Return a token, or ``None`` if the server says that the grant is no good."""
    asked_at = time.time()
    try:
        with anyio.fail_after(TIMEOUT):
            async with _client(auth) as client:
                reply = await client.fetch_token(auth.token_url, grant_type=grant, **form)
        lifetime = float(reply.get("expires_in") or 0)
        return Token(
            check_token(reply["access_token"], name),
            reply.get("refresh_token") or form.get("refresh_token"),
            asked_at + lifetime - min(60, lifetime / 10) if lifetime else None,
        )
    except AuthlibBaseError as error:
        if (code := error_code(error.error)) in _GRANT_IS_GONE:
            return None
        problem = f"answered with {code}. Check the connector's OAuth settings"
    except httpx2.HTTPStatusError as error:
        problem = f"answered with status {error.response.status_code}. Try again later"
    except (httpx2.HTTPError, TimeoutError) as error:
        problem = f"did not answer ({type(error).__name__}). Try again later"
    except (KeyError, TypeError, ValueError):
        problem = "sent no usable token. Check the connector's token_url"
    # Raised out here, so that it has no link to an error that holds the request.
    raise ConnectorError(f"The sign-in server of {name!r} {problem}.")
