"""The host's connectors, who may see them, and the keys for users' tokens."""

from __future__ import annotations

import inspect
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from handrail._base.errors import ConfigurationError
from handrail._connectors.auth import ApiKey, BearerToken, OAuth
from handrail._connectors.cipher import KEYS_VARIABLE, Cipher
from handrail._connectors.connector import Connector
from handrail._connectors.identity import Identity
from handrail._connectors.paths import check_base_url
from handrail._connectors.rate_limits import RateLimits
from handrail._connectors.vault import check_token

logger = logging.getLogger("handrail.connectors")

# Short enough for every tool's name to fit the providers' 64 characters. "__" sets off the account.
_NAME = re.compile(r"(?!.*__)[A-Za-z][A-Za-z0-9_-]{0,29}")


class Catalog:
    """The part of a ``ConnectorRegistry`` that its views read."""

    def __init__(
        self,
        connectors: Iterable[Connector] = (),
        *,
        access: Callable[[str | None, Connector], bool] | None = None,
        keys: str | bytes | Sequence[str | bytes] | None = None,
    ) -> None:
        if inspect.iscoroutinefunction(access):
            raise ConfigurationError("access= must be a plain function (user_id, connector) -> bool.")
        self.access = access
        self._keys = None if keys is None else Cipher([keys] if isinstance(keys, str | bytes) else keys)
        self._connectors: dict[str, Connector] = {}
        self._rate_limits = RateLimits()
        self._missed: set[str] = set()
        for connector in [connectors] if isinstance(connectors, Connector) else connectors:
            self.register(connector)

    def register(self, connector: Connector) -> None:
        """Add a connector under its name."""
        if not isinstance(connector, Connector):
            raise ConfigurationError(
                f"A registry holds Connector(name=..., base_url=...), not {type(connector).__name__}."
            )
        name = connector.name
        if not _NAME.fullmatch(name):
            raise ConfigurationError(
                f"{name!r} cannot name a connector. Give name= a letter and then up to 29 letters, digits, "
                "'-' or single '_'."
            )
        if name in self._connectors:
            raise ConfigurationError(f"A connector named {name!r} is registered. Unregister it first.")
        if not isinstance(connector.auth, ApiKey | BearerToken | OAuth | None):
            raise ConfigurationError(f"Connector {name!r}: auth= takes an ApiKey, a BearerToken or an OAuth.")
        if not (isinstance(connector.timeout, int | float) and connector.timeout > 0):
            raise ConfigurationError(f"Connector {name!r}: timeout= takes a number of seconds above 0.")
        for header, value in connector.headers.items():
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise ConfigurationError(
                    f"Connector {name!r}: give header {header!r} one line of ASCII text."
                )
        if connector.api_key:
            if isinstance(connector.auth, OAuth):
                raise ConfigurationError(f"Connector {name!r} has both api_key= and OAuth. Keep one.")
            if (key := check_token(connector.api_key, name)) != connector.api_key:
                connector = replace(connector, api_key=key)
        if connector.base_url is not None:
            check_base_url(connector)
        elif connector.vendor == "github":
            connector = replace(connector, base_url="https://api.github.com")
        elif connector.auth is not None:
            raise ConfigurationError(f"Connector {name!r} needs base_url=, where its credential may go.")
        # A new dict, so that runs in other threads can go on reading the old one.
        self._connectors = {**self._connectors, name: connector}

    def unregister(self, name: str) -> None:
        """Take a connector out. Users' tokens for it stay in the store."""
        self._connectors = {known: c for known, c in self._connectors.items() if known != name}

    def find(self, name: str) -> Connector | None:
        """Look a connector up, whatever the access policy says."""
        return self._connectors.get(name)

    def _warn_of_unknown(self, layers: Iterable[Iterable[Identity]]) -> None:
        """Tell the host, once, of a misspelt identity. To a model it looks like any hidden connector."""
        for name in {identity.connector for layer in layers for identity in layer} - self._missed:
            if name not in self._connectors:
                self._missed.add(name)
                logger.warning(
                    "Identity(%r) gives no tools, as no connector of that name is registered.", name
                )

    def _cipher(self) -> Cipher:
        return self._keys or Cipher([k for k in os.environ.get(KEYS_VARIABLE, "").split(",") if k.strip()])

    def _allows(self, user_id: str | None, connector: Connector) -> bool:
        if self.access is None:
            return True
        try:
            verdict = self.access(user_id, connector)
        except Exception:
            logger.exception("The access policy raised, so connector %r is hidden.", connector.name)
            return False
        if not isinstance(verdict, bool):
            logger.error("The access policy returned no bool, so connector %r is hidden.", connector.name)
        return verdict is True
