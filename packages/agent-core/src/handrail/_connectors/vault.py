"""One record for each account: its sealed token, the sign-in under way, and the runs that wait for it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from handrail._base.errors import ConfigurationError
from handrail._base.files import user_prefix
from handrail_action_kernel import ConflictError

if TYPE_CHECKING:
    from handrail._connectors.cipher import Cipher
    from handrail_action_kernel import Record, Store

SPACE = "account"
SEALED = ("token", "flow")


@dataclass(frozen=True, repr=False)
class Token:
    access: str
    refresh: str | None = None
    stale_at: float | None = None


@dataclass(frozen=True, repr=False)
class Flow:
    """A sign-in URL that has been handed out."""

    state: str
    verifier: str
    expires_at: float


@dataclass(frozen=True)
class Entry:
    token: Token | None = None
    flow: Flow | None = None
    waiting: tuple[str, ...] = ()


def check_token(token: str, connector: str) -> str:
    """Return a credential without the space around it, if it can go in a header."""
    if isinstance(token, str) and (token := token.strip()) and token.isascii() and token.isprintable():
        return token
    raise ConfigurationError(
        f"The key or token for {connector!r} is empty, or holds a line break or a character outside ASCII. "
        "Copy it again."
    )


def state_tag(state: str) -> str:
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Slot:
    """Where one account of one user is kept."""

    store: Store
    cipher: Callable[[], Cipher] = field(repr=False)
    user_id: str | None
    connector: str
    account_id: str

    @property
    def key(self) -> str:
        return f"{user_prefix(self.user_id)}{self.connector}/{self.account_id}"

    async def read(self) -> Entry | None:
        return self._decode(await self.store.get(SPACE, self.key))

    async def update(self, change: Callable[[Entry | None], Entry | None]) -> tuple[Entry, Entry]:
        """Apply ``change`` atomically (``None``: write nothing), and return the entry before and after."""
        while True:
            record = await self.store.get(SPACE, self.key)
            old = self._decode(record)
            new = change(old)
            if new is None or new == old:
                return old or Entry(), old or Entry()
            try:
                await self.store.put(
                    SPACE,
                    self.key,
                    self._encode(new),
                    expected_version=record.version if record else 0,
                    user_id=self.user_id,
                    tag=state_tag(new.flow.state) if new.flow else None,
                )
            except ConflictError:
                continue
            return old or Entry(), new

    async def swap(self, old: Token | None, new: Token | None) -> None:
        """Replace a token, unless the user has signed in anew or out meanwhile."""
        await self.update(lambda entry: replace(entry, token=new) if entry and entry.token == old else None)

    def _encode(self, entry: Entry) -> dict[str, Any]:
        return {
            "connector": self.connector,
            "account_id": self.account_id,
            "token": entry.token and self.cipher().seal(self.key, asdict(entry.token)),
            "flow": entry.flow and self.cipher().seal(self.key, asdict(entry.flow)),
            "waiting": list(entry.waiting),
        }

    def _decode(self, record: Record | None) -> Entry | None:
        if record is None:
            return None
        token, flow = (record.value[p] and self.cipher().open(self.key, record.value[p]) for p in SEALED)
        return Entry(token and Token(**token), flow and Flow(**flow), tuple(record.value["waiting"]))


@dataclass(frozen=True)
class Account:
    """One of a user's accounts. ``signed_in`` says whether a token is kept for it."""

    connector: str
    account_id: str
    signed_in: bool


async def list_accounts(store: Store, user_id: str | None) -> list[Account]:
    records = await store.records(SPACE, user_id=user_id, prefix=user_prefix(user_id))
    values = (record.value for record in sorted(records, key=lambda record: record.key))
    return [Account(v["connector"], v["account_id"], v["token"] is not None) for v in values]


async def reseal_all(store: Store, cipher: Cipher) -> int:
    count = 0
    for listed in await store.records(SPACE):
        record: Record | None = listed
        while record is not None and (parts := [part for part in SEALED if record.value[part]]):
            key = record.key
            resealed = {part: cipher.seal(key, cipher.open(key, record.value[part])) for part in parts}
            try:
                await store.put(
                    SPACE,
                    key,
                    record.value | resealed,
                    expected_version=record.version,
                    user_id=record.user_id,
                    tag=record.tag,
                )
            except ConflictError:
                record = await store.get(SPACE, key)
            else:
                count += 1
                break
    return count
