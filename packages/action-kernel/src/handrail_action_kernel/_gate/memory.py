"""Policy memory in the store.

An entry is one row. Where a call should have written entries that are not known, a mark stands beside the
memory, and leaves in doubt every entry that it covers until that entry is written again.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from .._actions.secrets import redact
from .._base.json import dumps, parse
from .._store.database import marks
from .._store.rows import stamp
from .._store.transaction import Reader, Transaction
from .facts import Recalled
from .tracked import MAX_ENTRIES, Key, Lookup, Note

MAX_READ_BYTES = 10_000_000
_MARKS = "!"  # After a memory's name, which cannot hold it.
_SELECT = "SELECT name, key, value FROM handrail_memory WHERE owner = ? AND name = ? AND at > ?"
_UPSERT = (
    "INSERT INTO handrail_memory (owner, name, key, user_id, value, at, expires) "
    "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, name, key) DO UPDATE SET user_id = excluded.user_id, "
    "value = excluded.value, at = excluded.at, expires = excluded.expires"
)


def recall(reader: Reader, name: str, lookup: Lookup, now: datetime) -> Recalled:
    """The entries that ``lookup`` asks for, of the memory that is stored under ``name``."""
    owner = reader.keyed(lookup.owner)
    since = stamp(now - timedelta(seconds=lookup.window)) if lookup.window else ""
    keys = [reader.keyed(dumps(key)) for key in lookup.keys or ()]
    which = "" if lookup.keys is None else f" AND key IN ({marks(keys) or 'NULL'})"
    rows = reader.sql.rows(
        f"{_SELECT} UNION ALL {_SELECT}{which} LIMIT {MAX_ENTRIES + 1}",
        [owner, name + _MARKS, since, owner, name, since, *keys],
    )
    if len(rows) > MAX_ENTRIES or sum(len(text) for _, _, text in rows) > MAX_READ_BYTES:
        limits = f"{MAX_ENTRIES:,} entries or {MAX_READ_BYTES:,} bytes"
        return Recalled({}, problem=f"it has over {limits}. Look entries up by an input, or add a window")
    written: dict[Key, dict[str, Any]] = {}
    gaps = []
    for stored, key, text in rows:
        row = parse(reader.decrypt(text, "memory", owner, stored, key))
        if stored != name:
            gaps.append(row)
        elif row["key"] is not None or lookup.keys is not None:
            written[row["key"]] = row
    return _recalled(written, gaps, None if lookup.keys is None else sorted(lookup.keys, key=str))


def remember(
    tx: Transaction,
    notes: Sequence[Note],
    now: datetime,
    *,
    action_id: str,
    user_id: str | None,
    secrets: Sequence[str] = (),
) -> None:
    """Write what one call adds to memory."""
    rows = []
    at, order = stamp(now), time.time_ns()  # The kernel's clock may stand still.
    for note in notes:
        owner = tx.keyed(note.owner)
        expires = stamp(now + timedelta(seconds=note.window)) if note.window else None
        for name, key, row in _rows(tx, note, action_id):
            if hidden := [secret for secret in secrets if redact(row, [secret]) != row]:
                row["secrets"] = hidden
            value = tx.encrypt(dumps(row | {"order": order}), "memory", owner, name, key)
            rows.append((owner, name, key, user_id, value, at, expires))
    if rows:
        tx.sql.many(_UPSERT, sorted(rows, key=lambda row: row[:3]))  # In one order, so that none deadlock.


def clear_marks(tx: Transaction, notes: Sequence[Note], action_id: str) -> None:
    """End the doubt that a call's lost result left: the result has come, or the call never happened."""
    for note in notes:
        if note.awaits_result:
            statement = "DELETE FROM handrail_memory WHERE owner = ? AND name = ? AND key = ?"
            tx.sql.change(statement, (tx.keyed(note.owner), note.name + _MARKS, action_id))


def _rows(tx: Transaction, note: Note, action_id: str) -> list[tuple[str, str, dict[str, Any]]]:
    if note.problem is None:
        return [
            (note.name, tx.keyed(dumps(key)), {"key": key, "value": value}) for key, value in note.entries
        ]
    if note.keys is None or note.awaits_result:
        mark = {"keys": note.keys, "problem": note.problem}
        return [(note.name + _MARKS, action_id if note.awaits_result else "", mark)]
    return [(note.name, tx.keyed(dumps(key)), {"key": key, "problem": note.problem}) for key in note.keys]


def _recalled(
    written: dict[Key, dict[str, Any]], gaps: list[dict[str, Any]], asked: list[Key] | None
) -> Recalled:
    doubts = {key: row["problem"] for key, row in written.items() if "problem" in row}
    problem = None
    for gap in gaps:
        if gap["keys"] is None:
            problem = gap["problem"]
        for key in written if gap["keys"] is None else gap["keys"]:
            if key not in written or written[key]["order"] <= gap["order"]:
                doubts[key] = gap["problem"]
    entries = {key: row["value"] for key, row in written.items() if key not in doubts}
    secrets = [secret for row in (*written.values(), *gaps) for secret in row.get("secrets", ())]
    return Recalled(entries, doubts, problem, secrets, asked)
