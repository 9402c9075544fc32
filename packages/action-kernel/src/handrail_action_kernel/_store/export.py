"""All that a store holds of one user, as JSON that may be handed over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .._base.json import parse
from .._base.redaction import REDACTED, SHORT, hidden_texts, redact
from . import records
from .leases import ACTIONS
from .rows import Event
from .transaction import Reader

SECRET_TAG = "secret"
"""A record with this tag is exported without its value."""


def export_user(reader: Reader, user_id: str) -> dict[str, Any]:
    """A secret is hidden in every stream and record, as one may quote it before any tool has marked it."""
    sql = reader.sql
    sql.snapshot()
    run_of = dict(
        sql.rows("SELECT name, run_id FROM handrail_streams WHERE user_id = ? ORDER BY id", (user_id,))
    )
    streams = reader.read_many(run_of)
    everywhere: set[str] = set()
    in_run: dict[str, set[str]] = defaultdict(set)  # Further off, a short one is some other "1" or "no".
    for name, events in streams.items():
        for secret in _secrets(events):
            if len(secret) >= SHORT:
                everywhere.add(secret)
            elif run_of[name]:
                in_run[run_of[name]].add(secret)

    shown = {name: [event.to_json() for event in events] for name, events in streams.items()}
    kept = [record.to_json() for record in records.find(sql, {"user_id": user_id})]
    kept = [each | {"value": REDACTED} if each["tag"] == SECRET_TAG else each for each in kept]
    _hide([event for events in shown.values() for event in events], "data", everywhere)
    _hide(kept, "value", everywhere)
    for name, stream in shown.items():
        if not name.startswith(ACTIONS):
            _hide(stream, "data", in_run[run_of[name]])
    export: dict[str, Any] = {"user_id": user_id, "streams": shown, "records": kept}
    if memory := list(_memory(reader, user_id, everywhere)):
        export["memory"] = memory
    return export


def _memory(reader: Reader, user_id: str, secrets: set[str]) -> Iterator[dict[str, Any]]:
    """What policies remember of the user's calls. A row without a value only marks a doubt."""
    query = "SELECT owner, name, key, value, at, expires FROM handrail_memory WHERE user_id = ?"
    for owner, name, key, text, at, expires in reader.sql.rows(f"{query} ORDER BY name, at, key", (user_id,)):
        row = parse(reader.decrypt(text, "memory", owner, name, key))
        if "value" in row:
            entry = redact([row["key"], row["value"]], secrets.union(row.get("secrets", ())))
            yield {"name": name, "key": entry[0], "value": entry[1], "at": at, "expires": expires}


def _secrets(events: Iterable[Event]) -> Iterator[str]:
    for event in events:
        if "inputs" in event.sealed:
            yield from hidden_texts(event.sealed["inputs"], event.data.get("inputs"))
        yield from map(str, event.sealed.get("secrets", ()))


def _hide(rows: list[dict[str, Any]], field: str, secrets: set[str]) -> None:
    for row, value in zip(rows, redact([row[field] for row in rows], secrets), strict=True):
        row[field] = value
