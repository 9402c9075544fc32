"""Which connectors and accounts a run may use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from handrail._base.errors import ConfigurationError

DEFAULT_ACCOUNT = "default"
MAX_ACCOUNT_ID = 320


@dataclass(frozen=True)
class Identity:
    """A connector with one of the user's accounts or, without ``account_id``, with all of them."""

    connector: str
    account_id: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.connector, str) or not self.connector:
            raise ConfigurationError('An Identity takes the name of a connector, as in Identity("github").')
        account = self.account_id
        if account is not None and not (
            isinstance(account, str) and 0 < len(account) <= MAX_ACCOUNT_ID and account.isprintable()
        ):
            raise ConfigurationError(
                f"An account_id is printable text of 1 to {MAX_ACCOUNT_ID} characters, such as 'work'."
            )


def permitted_accounts(connector: str, layers: Sequence[Sequence[Identity]]) -> frozenset[str] | None:
    """Return the accounts that every layer permits; ``None`` stands for all."""
    permitted: frozenset[str] | None = None
    for layer in layers:
        named = [identity.account_id for identity in layer if identity.connector == connector]
        if None not in named:
            accounts = frozenset(filter(None, named))
            permitted = accounts if permitted is None else permitted & accounts
    return permitted
