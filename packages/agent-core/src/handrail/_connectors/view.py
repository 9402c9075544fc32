"""What a tool sees of the registry: its user's connectors, narrowed by the agents' identities."""

from __future__ import annotations

import builtins
import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from handrail._base.errors import ConfigurationError
from handrail._connectors.connector import Connector
from handrail._connectors.credentials import Credential, SignInNeeded, is_shared
from handrail._connectors.errors import ConnectorError, FailedAfterWrite
from handrail._connectors.identity import DEFAULT_ACCOUNT, Identity, permitted_accounts
from handrail._connectors.vault import Slot, Token, list_accounts
from handrail_action_kernel import ToolSuspended

if TYPE_CHECKING:
    from handrail._connectors.catalog import Catalog
    from handrail._connectors.cipher import Cipher
    from handrail._connectors.http import Response
    from handrail_action_kernel import Store, Tool

logger = logging.getLogger("handrail.connectors")

READ_METHODS = ("GET", "HEAD")
WRITE_METHODS = ("POST", "PUT", "PATCH", "DELETE")


@dataclass(frozen=True)
class ConnectorInfo:
    """A connector without its credentials."""

    name: str
    vendor: str
    base_url: str | None
    description: str


@dataclass
class _Call:
    """The tool call that holds a view, which decides whether a missing sign-in may make it start again."""

    tool: Tool | None = None
    run_id: str | None = None
    own: bool = False
    """The tool is one of ours, which does nothing before its one write."""
    writes: int = 0
    """Those that are under way or may have been carried out."""


@dataclass(frozen=True, repr=False, eq=False)
class ConnectorView:
    """``ctx.connector_registry``. What it hides looks the same as what does not exist."""

    _registry: Catalog
    _store: Store
    _user_id: str | None
    _layers: Sequence[Sequence[Identity]]
    _hidden: frozenset[str]
    _call: _Call = field(default_factory=_Call)

    def list(self) -> builtins.list[str]:
        """Return the names of the visible connectors."""
        return sorted(name for name in self._registry._connectors if self.has(name))

    def has(self, name: str) -> bool:
        """Say whether a connector of this name is visible."""
        connector = self._registry.find(name)
        return (
            connector is not None
            and name not in self._hidden
            and permitted_accounts(name, self._layers) != frozenset()
            and self._registry._allows(self._user_id, connector)
        )

    __contains__ = has

    def get(self, name: str) -> ConnectorInfo:
        """Describe a connector, or raise `ConnectorError`."""
        with self._after_any_write():
            connector = self._connector(name)
        return ConnectorInfo(name, connector.vendor, connector.base_url, connector.description)

    async def identities(self) -> builtins.list[Identity]:
        """Return each visible connector with each of its visible accounts, signed in or not."""
        return await self._identities(self.list())

    async def require(self, connector: str, account_id: str | None = None) -> None:
        """Make the run wait until the user is signed in. The tool then starts again, so call this first."""
        with self._after_any_write():
            credential = await self._credential(connector, account_id)
            while True:
                try:
                    await credential.token()
                    return
                except SignInNeeded as need:
                    rejected = need.rejected
                await self._wait_for_sign_in(credential, rejected, at_start=not self._call.writes)

    async def request(
        self,
        connector: str,
        method: str,
        path: str,
        *,
        account_id: str | None = None,
        query: Mapping[str, Any] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        content: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """Send a request to ``path``, below the connector's base URL, with the user's credential.

        A write that may or may not have been carried out raises ``OutcomeUnknown``.
        """
        body = {"json": json, "data": form, "content": content}
        with self._after_any_write(writes=method.upper() in WRITE_METHODS):
            credential = await self._credential(connector, account_id)
            return await self._request(credential, method.upper(), path, query, headers or {}, body)

    @contextlib.contextmanager
    def _after_any_write(self, *, writes: bool = False) -> Iterator[None]:
        """Keep a failure from reading as if the whole tool had done nothing, and could simply run again."""
        self._call.writes += writes  # From its start, as another request of the tool may fail meanwhile.
        try:
            yield
        except (ConnectorError, ToolSuspended) as error:
            self._call.writes -= writes
            if self._call.writes and isinstance(error, ConnectorError):
                raise FailedAfterWrite(str(error)) from None
            raise

    async def _request(
        self,
        credential: Credential,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        headers: Mapping[str, str],
        body: Mapping[str, Any],
    ) -> Response:
        from handrail._connectors.http import Exchange

        connector, tool = credential.connector.name, self._call.tool
        writes = method in WRITE_METHODS
        if not writes and method not in READ_METHODS:
            raise ConnectorError(f"{method!r} is not one of {', '.join(READ_METHODS + WRITE_METHODS)}.")
        if credential.connector.base_url is None:
            raise ConnectorError(f"Connector {connector!r} takes no requests. Give it a base_url.")
        if writes and tool is not None and not tool.effects and not tool.undeclared:
            raise ConnectorError(
                f"Tool {tool.name!r} declares no effects, so it cannot send {method}. "
                'Declare effects=["external_call"], and "world_state_change" if it changes something.'
            )
        if sum(part is not None for part in body.values()) > 1:
            raise ConnectorError("A request has one body. Give only one of json, form and content.")
        exchange = Exchange(credential, self._registry._rate_limits, method, writes, headers, body)
        while True:
            try:
                return await exchange.run(path, query)
            except SignInNeeded as need:
                rejected = need.rejected
            at_start = self._call.own and self._call.writes == int(writes)
            await self._wait_for_sign_in(credential, rejected, at_start=at_start)

    def _for_call(self, tool: Tool, run_id: str | None = None, *, own: bool = False) -> ConnectorView:
        """Return the view for one execution of ``tool``. A sign-in names ``run_id`` as waiting for it."""
        return replace(self, _call=_Call(tool, run_id or self._call.run_id, own))

    def _connector(self, name: str) -> Connector:
        if not self.has(name) or (connector := self._registry.find(name)) is None:
            raise ConnectorError(
                f"There is no connector {name!r}. Available: {', '.join(self.list()) or 'none'}."
            )
        return connector

    async def _identities(self, names: Sequence[str]) -> builtins.list[Identity]:
        stored = await list_accounts(self._store, self._user_id) if names else []
        found = []
        for name in names:
            accounts = permitted_accounts(name, self._layers)
            if accounts is None:
                accounts = frozenset(account.account_id for account in stored if account.connector == name)
                if not accounts or is_shared(self._connector(name), DEFAULT_ACCOUNT):
                    accounts |= {DEFAULT_ACCOUNT}
            found += [Identity(name, account) for account in sorted(accounts)]
        return found

    async def _credential(self, name: str, account_id: str | None) -> Credential:
        connector = self._connector(name)
        accounts = [str(identity.account_id) for identity in await self._identities([name])]
        if account_id is None:
            account_id = accounts[0] if len(accounts) == 1 else DEFAULT_ACCOUNT
        if account_id not in accounts:
            raise ConnectorError(
                f"Connector {name!r} has no account {account_id!r}. Give one of these: {', '.join(accounts)}."
            )
        owner = None if is_shared(connector, account_id) else self._user_id
        return Credential(connector, Slot(self._store, self._cipher, owner, name, account_id))

    def _cipher(self) -> Cipher:
        try:
            return self._registry._cipher()
        except ConfigurationError as error:
            logger.error(
                "%s", error
            )  # Raised inside a tool, it reaches only the model, which cannot mend it.
            raise

    async def _wait_for_sign_in(
        self, credential: Credential, rejected: Token | None, *, at_start: bool
    ) -> None:
        """Suspend the tool if it can start again, and else fail it. Return if the user has just signed in."""
        call, slot = self._call, credential.slot
        can_restart = at_start or (call.tool is not None and call.tool.idempotent)
        url, token = await credential.start_sign_in(call.run_id if can_restart else None)
        if token is not None and token != rejected:
            return
        account = "" if slot.account_id == DEFAULT_ACCOUNT else f" (account {slot.account_id!r})"
        reason = f"The user has to sign in to {slot.connector!r}{account}"
        if can_restart:
            details = {
                "kind": "sign_in",
                "url": url,
                "connector": slot.connector,
                "account_id": slot.account_id,
            }
            raise ToolSuspended(f"{reason}.", details=details)
        logger.warning(
            "A tool with effects met a missing sign-in, and failed. To make its run wait instead, "
            "start it with `await ctx.connector_registry.require(%r)`.",
            slot.connector,
        )
        raise ConnectorError(
            f"{reason}. This request was not carried out, but what the tool did before it stands, so check "
            "that before you call it again." + (f" The sign-in page is {url}" if url else "")
        )
