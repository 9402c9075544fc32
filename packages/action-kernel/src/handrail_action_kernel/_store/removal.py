"""Taking streams out of a store, so that their keys still repeat nothing."""

from __future__ import annotations

from collections.abc import Sequence

from .database import Sql, marks
from .listing import COLUMNS
from .rows import stamp

_CLEARED = (*(name for name in COLUMNS if name not in ("phase", "digest")), "user_id", "token", "holder")
# Format 1 did not record whether a run had a key.
_KEYED = "(key IS NOT NULL OR (format_1_events > 0 AND kind = 'run' AND parent IS NULL))"


def remove(sql: Sql, ids: Sequence[int]) -> None:
    """Delete the streams, whose rows the caller has locked. A keyed one leaves a tombstone."""
    for start in range(0, len(ids), 500):
        some = ids[start : start + 500]
        for table in ("events", "labels", "actors"):
            sql.change(f"DELETE FROM handrail_{table} WHERE stream_id IN ({marks(some)})", some)
        sql.change(f"DELETE FROM handrail_streams WHERE id IN ({marks(some)}) AND {_KEYED} IS NOT TRUE", some)
        cleared = ", ".join(f"{name} = NULL" for name in _CLEARED)
        sql.change(
            f"UPDATE handrail_streams SET pruned_at = ?, {cleared} WHERE id IN ({marks(some)})",
            (stamp(), *some),
        )


def remove_user(sql: Sql, user_id: str) -> None:
    """Delete all that a user owns. What they spent of a budget stays spent."""
    owned = sql.rows(f"SELECT id FROM handrail_streams WHERE user_id = ?{sql.for_update}", (user_id,))
    remove(sql, [stream_id for (stream_id,) in owned])
    for table in ("records", "memory"):
        sql.change(f"DELETE FROM handrail_{table} WHERE user_id = ?", (user_id,))
    sql.change("UPDATE handrail_buckets SET user_id = NULL, label = NULL WHERE user_id = ?", (user_id,))
