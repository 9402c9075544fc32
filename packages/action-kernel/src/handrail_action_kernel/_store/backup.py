"""Saving one moment of a store that is in use."""

from __future__ import annotations

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from .._base.errors import StoreError
from .copying import copy
from .database import PATIENCE
from .store import Store


def back_up(store: Store, target: Path) -> None:
    """Write ``store`` to the new SQLite file ``target``, which appears only once it is whole."""
    if os.path.lexists(target):
        raise StoreError(f"{target} exists already. Name a new file, so that no earlier backup is lost.")
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".handrail-backup-", dir=target.parent) as folder:
        partial = Path(folder, "store.db")
        partial.touch(mode=0o600)
        if store.path:
            _copy_pages(store.path, partial)
        else:
            with closing(store._database) as source, closing(Store(partial)._database) as new:
                copy(source, new, in_use=True)
        partial.rename(target)


def _copy_pages(source: Path, target: Path) -> None:
    """Not through a ``Store``, which would migrate the file that is being saved from a migration."""
    try:
        with (
            closing(sqlite3.connect(source, timeout=PATIENCE, isolation_level=None)) as old,
            closing(sqlite3.connect(target)) as new,
        ):
            old.execute("BEGIN")
            old.execute("SELECT version FROM handrail_format").fetchall()
            new.execute("PRAGMA fullfsync = ON")
            old.backup(new)
    except sqlite3.Error as error:
        raise StoreError(
            f"The store {source} cannot be backed up: {error}. Check that it is a Handrail store, and that "
            "the disk has room."
        ) from error
