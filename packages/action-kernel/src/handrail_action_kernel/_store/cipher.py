"""Encryption at rest, under the keys in ``HANDRAIL_STORE_KEYS``."""

from __future__ import annotations

import base64
import hmac
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._base.errors import StoreError
from .._base.json import dumps
from .errors import damaged

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEYS_VARIABLE = "HANDRAIL_STORE_KEYS"
MIN_KEY_LENGTH = 32
MARK = "aes:"
"""How an encrypted value starts. The id of its key and a colon follow."""
_ESCAPE = f"{MARK}none:"  # Put before a clear text that happens to start with the mark.
_SEED, _NONCE = 16, 12


class Cipher:
    """Encrypts with the first key and decrypts with any. With no keys, it leaves text as it is.

    A value is bound to its ``place``, the table and the row's key, so one that is moved does not open.
    """

    def __init__(self, keys: Sequence[str] = ()) -> None:
        if any(len(key) < MIN_KEY_LENGTH for key in keys):
            raise StoreError(
                f"Each key in {KEYS_VARIABLE} needs at least {MIN_KEY_LENGTH} random characters, and commas "
                "go between them. Make one with `openssl rand -base64 32`."
            )
        derived = [hmac.digest(os.fsencode(key), b"handrail store", "sha256") for key in keys]
        self._keys = {f"{MARK}{hmac.digest(key, b'id', 'sha256').hex()[:8]}:": key for key in derived}
        self.prefix = next(iter(self._keys), "")
        """How the values that this cipher encrypts start. Empty if it has no key."""

    @classmethod
    def from_environment(cls) -> Cipher:
        return cls(os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split())

    def encrypt(self, text: str, *place: str | int) -> str:
        if not self.prefix:
            return _ESCAPE + text if text.startswith(MARK) else text
        head = os.urandom(_SEED + _NONCE)
        aead = _aead(self._keys[self.prefix], head[:_SEED])
        body = aead.encrypt(head[_SEED:], text.encode(errors="surrogatepass"), dumps(place).encode())
        return self.prefix + base64.b64encode(head + body).decode()

    def decrypt(self, text: str, *place: str | int) -> str:
        """The clear text. A missing key raises ``MissingKeyError``, and a changed value ``DamagedError``."""
        if not isinstance(text, str):
            raise damaged(f"A value in handrail_{place[0]}")
        if not text.startswith(MARK):
            return text
        if text.startswith(_ESCAPE):
            return text.removeprefix(_ESCAPE)
        prefix = text[: len(MARK) + 9]
        if prefix not in self._keys:
            if not re.fullmatch(f"{MARK}[0-9a-f]{{8}}:", prefix):
                raise damaged(f"An encrypted value in handrail_{place[0]}")
            lacks = "has another key" if self._keys else "is not set"
            raise MissingKeyError(
                f"The store is encrypted, and {KEYS_VARIABLE} {lacks}. Set it to the store's keys, the "
                f"newest first, with commas between them. The one that is missing has the id {prefix[4:-1]}."
            )
        return _open(self._keys[prefix], text[len(prefix) :], place)


class MissingKeyError(StoreError):
    """A value is encrypted under a key that this process lacks."""


def _open(key: bytes, text: str, place: tuple[str | int, ...]) -> str:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        raw = b""
    aead = _aead(key, raw[:_SEED])
    from cryptography.exceptions import InvalidTag

    try:
        clear = aead.decrypt(raw[_SEED : _SEED + _NONCE], raw[_SEED + _NONCE :], dumps(place).encode())
    except (InvalidTag, ValueError):
        raise damaged(f"An encrypted value in handrail_{place[0]}") from None
    return clear.decode(errors="surrogatepass")


def _aead(key: bytes, seed: bytes) -> AESGCM:
    """Each value has a key of its own, as one AES-GCM key is good for only 2**32 random nonces."""
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise StoreError(
            f"{KEYS_VARIABLE} needs cryptography. Install handrail-action-kernel with its `encryption` extra."
        ) from None
    return AESGCM(hmac.digest(key, seed, "sha256"))
