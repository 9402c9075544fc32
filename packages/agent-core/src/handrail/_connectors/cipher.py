"""Encryption of tokens under the host's keys."""

from __future__ import annotations

import base64
import hmac
import json
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from handrail._base.errors import ConfigurationError
from handrail._connectors.errors import missing_extra

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

KEYS_VARIABLE = "HANDRAIL_TOKEN_KEYS"
MIN_KEY_LENGTH = 32


class Cipher:
    """Seals JSON for one place in the store, so that a value copied to another user's row does not open."""

    def __init__(self, keys: Sequence[str | bytes]) -> None:
        self._keys = [(key.encode() if isinstance(key, str) else key or b"").strip() for key in keys]
        if not self._keys or any(len(key) < MIN_KEY_LENGTH for key in self._keys):
            raise ConfigurationError(
                f"Users' tokens need a key of at least {MIN_KEY_LENGTH} random characters. Make one with "
                f"secrets.token_urlsafe(32), and pass it as ConnectorRegistry(keys=[...]) or {KEYS_VARIABLE}."
            )

    @cached_property
    def _fernet(self) -> MultiFernet:
        try:
            from cryptography.fernet import Fernet, MultiFernet
        except ImportError as error:
            raise missing_extra(error) from None
        derived = (hmac.digest(key, b"handrail tokens", "sha256") for key in self._keys)
        return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in derived])

    def seal(self, place: str, value: Any) -> str:
        return self._fernet.encrypt(json.dumps([place, value]).encode()).decode()

    def open(self, place: str, sealed: str) -> Any:
        fernet = self._fernet
        from cryptography.fernet import InvalidToken

        try:
            sealed_for, value = json.loads(fernet.decrypt(sealed))
        except InvalidToken:
            raise ConfigurationError(
                "None of the registry's keys opens a stored token. List the key that it was encrypted under "
                "after the new one, and call rotate_keys(store). If that key is lost, sign the account out."
            ) from None
        if sealed_for != place:
            raise ConfigurationError("A stored token belongs to another account. Sign this account out.")
        return value
