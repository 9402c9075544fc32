"""Where a store is."""

from __future__ import annotations

import os
from pathlib import Path

from .._base.errors import StoreError


def default_store() -> str:
    """The commands' store: ``HANDRAIL_STORE``, else a file in the user's state folder."""
    if named := os.environ.get("HANDRAIL_STORE", "").strip():
        return named
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return f"sqlite:///{Path(state, 'handrail', 'store.db')}"


def locate(url: str | os.PathLike[str] | None) -> Path | str | None:
    """A SQLite file's absolute path, a Postgres URL, or ``None`` for memory."""
    if url is None:
        return None
    if not isinstance(url, str | os.PathLike):
        raise StoreError(
            f"A store is named by a URL, such as sqlite:///ledger.db, not by {type(url).__name__}."
        )
    text = os.fspath(url).strip()
    if text in (":memory:", "sqlite://", "sqlite:///:memory:"):
        return None
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower().partition("+")[0] in ("postgresql", "postgres"):
        return f"postgresql://{rest}"
    if is_url and scheme.lower() == "sqlite" and rest.startswith("/"):
        text = rest[1:]
    elif is_url or text.lower().startswith(("sqlite:", "postgres:", "postgresql:")):
        raise StoreError(
            f"This {text.partition(':')[0]!r} URL is not a store. Write sqlite:///relative/path.db, "
            "sqlite:////absolute/path.db or postgresql://user@host/database."
        )
    if not text:
        raise StoreError("The store's path is empty. Name a file, such as sqlite:///ledger.db.")
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        raise StoreError(f"The home folder in {text!r} is not known. Write the store's full path.") from None
