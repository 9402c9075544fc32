"""The host's connectors, and the views of them that users and agents get."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from handrail._connectors.accounts import Accounts
from handrail._connectors.catalog import Catalog
from handrail._connectors.identity import Identity
from handrail._connectors.vault import reseal_all
from handrail._connectors.view import ConnectorView

if TYPE_CHECKING:
    from handrail_action_kernel import Store

__all__ = ["ConnectorRegistry", "Identity", "default_registry"]


class ConnectorRegistry(Catalog):
    """Named connectors. Tools get a view of it that is cut down to their user and identities.

    ``access(user_id, connector)`` says whether a user may see a connector. ``keys`` encrypt users' tokens:
    the first encrypts, and any decrypts. Left out, they come from ``HANDRAIL_TOKEN_KEYS``.
    """

    def accounts(self, store: Store, user_id: str | None) -> Accounts:
        """Return one user's accounts, to sign in and out. ``store`` is the agent's."""
        return Accounts(self._view(store=store, user_id=user_id))

    async def rotate_keys(self, store: Store) -> int:
        """Encrypt every stored token under the first key, and return how many accounts that changed."""
        return await reseal_all(store, self._cipher())

    def _view(
        self,
        *,
        store: Store,
        user_id: str | None,
        identities: Sequence[Sequence[Identity] | None] = (),
        model_connectors: Collection[str] = (),
    ) -> ConnectorView:
        """Return what tools see. ``identities`` has an entry for each agent, root first, and each narrows."""
        layers = tuple(tuple(layer) for layer in identities if layer is not None)
        named = {identity.connector for identity in next(iter(identities), None) or ()}
        return ConnectorView(self, store, user_id, layers, frozenset(model_connectors) - named)

    def _narrow(
        self, above: ConnectorView, identities: Sequence[Identity] | None, model_connectors: Collection[str]
    ) -> ConnectorView:
        """Return the view of a sub-agent with this registry: its parent's, less what it alone would miss."""
        own = self._view(
            store=above._store,
            user_id=above._user_id,
            identities=[identities],
            model_connectors=model_connectors,
        )
        hidden = above._hidden | own._hidden
        if self not in (default_registry, above._registry):
            hidden |= {name for name in above.list() if name not in own}
        return replace(above, _layers=(*above._layers, *own._layers), _hidden=hidden)


default_registry = ConnectorRegistry()
"""Serves agents that are created without ``connectors=``."""
