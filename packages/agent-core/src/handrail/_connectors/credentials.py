"""A working token for one account: the host's, a stored one, or one refreshed once for all who need it."""

from __future__ import annotations

import asyncio
import hashlib
import secrets
import time
from dataclasses import dataclass, replace

import anyio

from handrail._base import background as _background
from handrail._connectors.auth import OAuth
from handrail._connectors.connector import Connector
from handrail._connectors.errors import ConnectorError
from handrail._connectors.identity import DEFAULT_ACCOUNT
from handrail._connectors.vault import Entry, Flow, Slot, Token
from handrail_action_kernel import LeaseHeldError

SIGN_IN_SECONDS = 3600
REFRESH_WAIT_SECONDS = 120
MAX_WAITING_RUNS = 1000


class SignInNeeded(Exception):
    """The user has no token that works. ``rejected`` is the one that was tried."""

    def __init__(self, rejected: Token | None) -> None:
        super().__init__("The user is not signed in.")
        self.rejected = rejected


def is_shared(connector: Connector, account_id: str) -> bool:
    """Say whether an account is the host's own, and so the same for every user."""
    if account_id != DEFAULT_ACCOUNT:
        return False
    if isinstance(connector.auth, OAuth):
        return connector.auth.grant == "client_credentials"
    return connector.auth is None or bool(connector.api_key)


@dataclass(frozen=True)
class Credential:
    connector: Connector
    slot: Slot

    @property
    def shared(self) -> bool:
        return is_shared(self.connector, self.slot.account_id)

    async def token(self, rejected: Token | None = None) -> Token | None:
        """Return the token to send (``None`` for an open service), other than a ``rejected`` one."""
        auth = self.connector.auth
        if self.shared and not isinstance(auth, OAuth):
            return Token(self.connector.api_key) if self.connector.api_key else None
        give_up_at = anyio.current_time() + REFRESH_WAIT_SECONDS
        first = token = await self._stored()
        # A token that another has just fetched is as good as ours would be, however short its life.
        while token is None or (token == first and (token == rejected or _is_stale(token))):
            if not isinstance(auth, OAuth) or not (self.shared or (token and token.refresh)):
                raise SignInNeeded(token)
            try:
                # A server may take a refresh token only once, so a cancelled run must not lose the answer.
                if renewed := await asyncio.shield(_background.spawn(self._renew(auth, token))):
                    return renewed
            except LeaseHeldError:
                if anyio.current_time() > give_up_at:
                    raise ConnectorError(
                        f"The token for {self.connector.name!r} is still being refreshed. Try again."
                    ) from None
                await anyio.sleep(0.05)
            token = await self._stored()
        return token

    async def start_sign_in(self, run_id: str | None = None) -> tuple[str | None, Token | None]:
        """Return where the user signs in, and the token kept at that moment. All who wait share one URL."""
        auth = self.connector.auth
        by_code = auth if isinstance(auth, OAuth) and auth.grant == "authorization_code" else None

        def join(entry: Entry | None) -> Entry:
            entry = entry or Entry()
            if run_id and run_id not in entry.waiting:
                entry = replace(entry, waiting=(*entry.waiting, run_id)[-MAX_WAITING_RUNS:])
            if by_code is None:
                return entry
            flow, now = entry.flow, time.time()
            if flow is None or flow.expires_at <= now:
                flow = Flow(secrets.token_urlsafe(32), secrets.token_urlsafe(48), now)
            return replace(entry, flow=replace(flow, expires_at=now + SIGN_IN_SECONDS))

        _, entry = await self.slot.update(join)
        if by_code is None or entry.flow is None:
            return getattr(auth, "sign_in_url", None), entry.token
        from handrail._connectors import oauth

        return oauth.authorization_url(by_code, entry.flow), entry.token

    async def _stored(self) -> Token | None:
        entry = await self.slot.read()
        return entry.token if entry else None

    async def _renew(self, auth: OAuth, token: Token | None) -> Token | None:
        from handrail._connectors import oauth

        async with self.slot.store.lease("refresh/" + hashlib.sha256(self.slot.key.encode()).hexdigest()):
            if await self._stored() != token:
                return None
            if token is None or self.shared:
                fresh = await oauth.client_token(self.connector.name, auth)
                await self.slot.update(lambda _: Entry(fresh))
                return fresh
            renewed = await oauth.refresh(self.connector.name, auth, token)
            await self.slot.swap(token, renewed)
            return renewed


def _is_stale(token: Token) -> bool:
    return token.stale_at is not None and token.stale_at <= time.time()
