"""The host's side of signing a user in and out."""

from __future__ import annotations

import builtins
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

import anyio

from handrail._base.errors import ConfigurationError
from handrail._connectors.auth import OAuth
from handrail._connectors.credentials import Credential, is_shared
from handrail._connectors.errors import ConnectorError, SignInError
from handrail._connectors.identity import DEFAULT_ACCOUNT, Identity
from handrail._connectors.token_reply import error_code
from handrail._connectors.vault import (
    SPACE,
    Account,
    Entry,
    Slot,
    Token,
    check_token,
    list_accounts,
    state_tag,
)
from handrail_action_kernel import Store

if TYPE_CHECKING:
    from handrail._connectors.view import ConnectorView

logger = logging.getLogger("handrail.connectors")

_BAD_STATE = "This sign-in link is unknown, used, expired or another user's. Start the sign-in again."


@dataclass(frozen=True)
class SignIn:
    """A finished sign-in. Pass each of ``run_ids``, the runs that waited for it, to ``continue_run``."""

    connector: str
    account_id: str
    run_ids: tuple[str, ...]


class Accounts:
    """One user's accounts with the connectors that the access policy lets them see."""

    def __init__(self, view: ConnectorView) -> None:
        if not isinstance(view._store, Store):
            raise ConfigurationError("accounts() takes a Store, such as agent.store, not a URL or path.")
        self._view = view
        self._registry = view._registry
        self._store = view._store
        self._user_id = view._user_id

    async def list(self) -> builtins.list[Account]:
        """Return the accounts that have a token or were asked for one."""
        return await list_accounts(self._store, self._user_id)

    async def sign_in_url(self, connector: str, account_id: str = DEFAULT_ACCOUNT) -> str:
        """Return where to send the user's browser."""
        url, _ = await self._credential(connector, account_id).start_sign_in()
        if url is None:
            raise ConfigurationError(f"Connector {connector!r} has no sign-in page. Use set_token().")
        return url

    async def finish_sign_in(self, callback: str | Mapping[str, str]) -> SignIn:
        """Check an OAuth callback (its URL or query parameters), and keep the token. Raises `SignInError`."""
        from handrail._connectors import oauth

        query = callback if isinstance(callback, Mapping) else dict(parse_qsl(urlsplit(str(callback)).query))
        state = str(query.get("state", ""))
        found = await self._store.records(SPACE, user_id=self._user_id, tag=state_tag(state))
        if not found:
            raise SignInError(_BAD_STATE)
        name = found[0].value["connector"]
        try:
            credential = self._credential(name, found[0].value["account_id"])
        except ConnectorError:
            raise SignInError(_BAD_STATE) from None
        before, _ = await credential.slot.update(
            lambda entry: (
                replace(entry, flow=None) if entry and entry.flow and entry.flow.state == state else None
            )
        )
        flow, auth = before.flow, credential.connector.auth
        if not flow or flow.state != state or flow.expires_at <= time.time() or not isinstance(auth, OAuth):
            raise SignInError(_BAD_STATE)
        if auth.issuer and query.get("iss") != auth.issuer:
            raise SignInError(f"The callback does not come from {auth.issuer}. Start the sign-in again.")
        if "error" in query or not query.get("code"):
            raise SignInError(f"The sign-in to {name!r} ended with {error_code(query.get('error'))}.")
        with anyio.CancelScope(shield=True):
            try:
                token = await oauth.redeem_code(name, auth, query["code"], flow)
            except ConnectorError as error:
                raise SignInError(str(error)) from None
            if token is None:
                raise SignInError(
                    f"The sign-in server of {name!r} refused the code. Start the sign-in again."
                )
            signed_in = await self._keep(credential.slot, token)
        return signed_in

    async def set_token(self, connector: str, token: str, account_id: str = DEFAULT_ACCOUNT) -> SignIn:
        """Keep a key or token that the user gave you."""
        slot = self._credential(connector, account_id).slot
        return await self._keep(slot, Token(check_token(token, connector)))

    async def sign_out(self, connector: str, account_id: str = DEFAULT_ACCOUNT) -> None:
        """Forget an account, and revoke its token where the connector has a ``revoke_url``."""
        slot = self._slot(connector, account_id)
        try:
            entry = await slot.read()
        except ConfigurationError:  # Its key is lost, which must not keep it from being removed.
            entry = None
        await self._store.delete(SPACE, slot.key)
        auth = getattr(self._registry.find(connector), "auth", None)
        if entry and entry.token and isinstance(auth, OAuth) and auth.revoke_url:
            from handrail._connectors import oauth

            if not await oauth.revoke(auth, entry.token):
                logger.warning("A token for %r is deleted, but its server did not revoke it.", connector)

    def _slot(self, connector: str, account_id: str) -> Slot:
        account_id = Identity(connector, account_id).account_id or DEFAULT_ACCOUNT
        return Slot(self._store, self._registry._cipher, self._user_id, connector, account_id)

    def _credential(self, name: str, account_id: str) -> Credential:
        connector = self._view._connector(name)
        slot = self._slot(name, account_id)
        if is_shared(connector, slot.account_id):
            raise ConfigurationError(
                f"Users do not sign in to connector {name!r}. For a token each, leave out its api_key and "
                "give it auth=ApiKey(), BearerToken() or OAuth() with an authorize_url."
            )
        return Credential(connector, slot)

    async def _keep(self, slot: Slot, token: Token) -> SignIn:
        before, _ = await slot.update(lambda _: Entry(token))
        return SignIn(slot.connector, slot.account_id, before.waiting)
