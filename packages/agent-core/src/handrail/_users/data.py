"""Listing, exporting and deleting all that the store holds for one user."""

from __future__ import annotations

import base64
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any

from handrail._base.errors import ConfigurationError, RunError
from handrail._base.files import CHUNKS, FILES, Storage
from handrail._connectors import vault
from handrail._connectors.registry import ConnectorRegistry, default_registry
from handrail._journal.reading import find_all
from handrail._journal.sessions import SESSIONS, forget
from handrail_action_kernel import LeaseHeldError, Query, Store

_UNFINISHED = ("running", "interrupted", "waiting", "paused")


class UserData:
    """One user's sessions, runs, accounts and files. With ``connectors``, `delete` also revokes tokens."""

    def __init__(self, store: Store, user_id: str, *, connectors: ConnectorRegistry | None = None) -> None:
        if not isinstance(store, Store):
            raise ConfigurationError("UserData takes a Store, such as agent.store, not a URL or path.")
        if not isinstance(user_id, str):
            raise ConfigurationError(f"UserData needs a user's id as text, not {user_id!r}.")
        self._store = store
        self._user_id = user_id
        self._accounts = (connectors or default_registry).accounts(store, user_id)
        self.files = Storage(store, user_id)
        """What the user's tools see as ``ctx.storage``."""

    async def sessions(self) -> list[str]:
        """Return the ids of the user's sessions, the last used first."""
        return [session.key for session in await self._store.records(SESSIONS, user_id=self._user_id)]

    async def runs(self) -> list[str]:
        """Return the ids of the user's runs, sub-agents' too, the last used first."""
        query = Query(kind="run", user_id=self._user_id, order="updated")
        return [run.id for run in await find_all(self._store, query)]

    async def accounts(self) -> list[vault.Account]:
        """Return the accounts that have a token or were asked for one."""
        return await self._accounts.list()

    async def export(self) -> dict[str, Any]:
        """Return everything as JSON, with files in base64. Accounts are listed without their tokens."""
        data = await self._store.export_user(self._user_id)
        data["records"] = [r for r in data["records"] if r["space"] not in (vault.SPACE, FILES, CHUNKS)]
        files = [
            asdict(file) | {"base64": base64.b64encode(await self.files.get(file.name)).decode()}
            for file in await self.files.list()
        ]
        accounts = [asdict(account) for account in await self.accounts()]
        return data | {
            "sessions": await self.sessions(),
            "runs": await self.runs(),
            "accounts": accounts,
            "files": files,
        }

    async def delete(self) -> None:
        """Delete everything. While one of the user's runs is running, delete nothing and raise `RunError`."""
        async with AsyncExitStack() as leases:
            query = Query(kind="run", user_id=self._user_id, phases=_UNFINISHED)
            for run in await find_all(self._store, query):
                try:
                    await leases.enter_async_context(self._store.lease(run.name))
                except LeaseHeldError:
                    raise RunError(
                        f"Run {run.id} of this user is running. Cancel it or let it end, then delete again."
                    ) from None
            for account in await self.accounts():
                await self._accounts.sign_out(account.connector, account.account_id)
            for session_id in await self.sessions():
                forget(session_id)
            await self._store.delete_user(self._user_id)
