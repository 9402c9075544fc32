"""The exchanges with an OAuth 2 server, on Authlib."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import anyio
import httpx2

from handrail._base.errors import ConfigurationError
from handrail._connectors.auth import OAuth
from handrail._connectors.errors import ConnectorError, missing_extra
from handrail._connectors.tls import tls_context
from handrail._connectors.token_reply import TokenReply
from handrail._connectors.vault import Flow, Token, check_token

try:
    from authlib.common.urls import add_params_to_uri
    from authlib.integrations.httpx_client import AsyncOAuth2Client
    from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
    from authlib.oauth2.rfc7636 import create_s256_code_challenge
except ImportError as error:
    raise missing_extra(error) from None

TIMEOUT = 30.0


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
    )
    more = [(name, each) for name, value in auth.params.items() for each in _values(value)]
    return str(add_params_to_uri(url, more))


async def redeem_code(name: str, auth: OAuth, code: str, flow: Flow) -> Token | None:
    form = {"code": code, "code_verifier": flow.verifier, "redirect_uri": auth.redirect_uri}
    return await _fetch(name, auth, "authorization_code", form | _resource(auth))


async def refresh(name: str, auth: OAuth, token: Token) -> Token | None:
    return await _fetch(name, auth, "refresh_token", {"refresh_token": token.refresh} | _resource(auth))


async def client_token(name: str, auth: OAuth) -> Token:
    scope = {"scope": " ".join(auth.scopes)} if auth.scopes else {}
    token = await _fetch(name, auth, "client_credentials", {**scope, **auth.params})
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


def _values(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _resource(auth: OAuth) -> dict[str, Any]:
    """Return the resource indicator, which RFC 8707 has on each token request as well as at the sign-in."""
    return {"resource": auth.params["resource"]} if "resource" in auth.params else {}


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
    reply = await _post(name, auth, {"grant_type": grant, **form})
    if reply.access_token:
        with suppress(ConfigurationError):
            lifetime = reply.lifetime(asked_at)
            return Token(
                check_token(reply.access_token, name),
                reply.refresh_token or form.get("refresh_token"),
                asked_at + lifetime - min(60, lifetime / 10) if lifetime else None,
            )
    if reply.grant_is_gone or (grant == "refresh_token" and reply.refuses_refresh_token):
        return None
    if reply.is_passing:
        problem = f"answered with {reply.error or f'status {reply.status}'}. Try again later"
    elif reply.error:
        problem = f"answered with {reply.error}. Check the connector's OAuth settings"
    else:
        problem = f"sent no usable token (status {reply.status}). Check the connector's token_url"
    raise ConnectorError(f"The sign-in server of {name!r} {problem}.")


async def _post(name: str, auth: OAuth, form: dict[str, Any]) -> TokenReply:
    try:
        with anyio.fail_after(TIMEOUT):
            async with _client(auth) as client:
                credentials = client.client_auth(client.token_endpoint_auth_method)
                headers = {"accept": "application/json"}
                reply = await client.post(auth.token_url, data=form, headers=headers, auth=credentials)
        return TokenReply.read(reply.status_code, reply.text)
    except (httpx2.HTTPError, TimeoutError) as error:
        cause = type(error).__name__
    # Raised out here, so that it has no link to an error that holds the request.
    raise ConnectorError(f"The sign-in server of {name!r} did not answer ({cause}). Try again later.")
