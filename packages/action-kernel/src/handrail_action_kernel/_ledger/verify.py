"""Checking every stream's hash chain, in one pass over one moment of the store."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from typing import Any

from .._store.database import Sql
from .._store.streams import ACTIONS, EVENT_COLUMNS, link


@dataclass
class Verdict:
    """How much was checked, and the first fault of each damaged stream."""

    streams: int = 0
    events: int = 0
    problems: list[str] = field(default_factory=list)


def verify(sql: Sql) -> Verdict:
    """Check the whole store."""
    verdict = Verdict()
    sql.change(sql.snapshot)
    rows = sql.scan(
        f"SELECT {EVENT_COLUMNS}, e.sealed, s.seq, s.hash, s.user_id, s.phase, s.tool "
        "FROM handrail_streams s LEFT JOIN handrail_events e ON e.stream_id = s.id ORDER BY s.id, e.seq"
    )
    for name, events in groupby(rows, key=lambda row: row[0]):
        verdict.streams += 1
        if problem := _fault(events):
            verdict.problems.append(f"{name}: {problem}.")
    verdict.events, attached = sql.rows(
        "SELECT count(*), count(s.id) FROM handrail_events e "
        "LEFT JOIN handrail_streams s ON s.id = e.stream_id"
    )[0]
    if attached != verdict.events:
        verdict.problems.append(f"{verdict.events - attached} events belong to a stream that is missing.")
    return verdict


def _fault(rows: Iterable[Any]) -> str | None:
    previous, phase, tool = "", None, None
    for seq, row in enumerate(rows, 1):
        if row[1] != seq:
            return f"event {seq} is missing"
        try:
            if row[7] != link(previous, row):
                return f"event {seq} was changed"
            data = json.loads(row[3]) if row[0].startswith(ACTIONS) else {}
            if data.get("sealed") != (row[8] and sha256(row[8].encode()).hexdigest()):
                return f"the secret values of event {seq} were changed"
        except (TypeError, ValueError, AttributeError):
            return f"event {seq} cannot be read"
        previous, phase = row[7], data.get("phase")
        tool = tool or data.get("declaration", {}).get("name")
    if row[9] > seq:
        return f"event {seq + 1} is missing"
    if tuple(row[9:]) != (seq, previous, row[6], phase, tool):
        return "its head does not agree with its events"
    return None
