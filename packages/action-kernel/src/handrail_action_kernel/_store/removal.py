"""Taking streams out of a store, so that their keys still repeat nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .database import Sql, in_batches, marks
from .leases import ACTIONS
from .listing import COLUMNS
from .rows import stamp
from .streams import read_many

_CLEARED = (*(name for name in COLUMNS if name not in ("phase", "digest")), "user_id", "token", "holder")
# Format 1 did not record whether a run had a key.
_KEYED = "(key IS NOT NULL OR (format_1_events > 0 AND kind = 'run' AND parent IS NULL))"


def lock(sql: Sql, ids: Sequence[int]) -> dict[int, int]:
    """Keep streams from changing during this transaction, and give the length of each."""
    query = "SELECT id, seq FROM handrail_streams WHERE id IN ({}) AND pruned_at IS NULL ORDER BY id"
    found = [sql.rows(query.format(marks(some)) + sql.for_update, some) for some in in_batches(sorted(ids))]
    return {stream_id: seq for rows in found for stream_id, seq in rows}


def remove(
    sql: Sql, ids: Sequence[int], *, keyless: Sequence[int] = (), phases: Mapping[int, str] | None = None
) -> None:
    """Delete the streams, which the caller has locked.

    One that has a key, and is not among ``keyless``, leaves a tombstone with its phase or that in ``phases``.
    """
    for some in in_batches(keyless):
        sql.change(f"DELETE FROM handrail_streams WHERE id IN ({marks(some)})", some)
    cleared = ", ".join(f"{name} = NULL" for name in _CLEARED)
    for some in in_batches(ids):
        among = f"IN ({marks(some)})"
        for table in ("events", "labels", "actors"):
            sql.change(f"DELETE FROM handrail_{table} WHERE stream_id {among}", some)
        sql.change(f"DELETE FROM handrail_streams WHERE id {among} AND {_KEYED} IS NOT TRUE", some)
        sql.change(f"UPDATE handrail_streams SET pruned_at = ?, {cleared} WHERE id {among}", (stamp(), *some))
    for stream_id, phase in (phases or {}).items():
        sql.change("UPDATE handrail_streams SET phase = ? WHERE id = ?", (phase, stream_id))


def remove_user(sql: Sql, user_id: str) -> None:
    """Delete all that a user owns. What they spent of a budget stays spent."""
    owned = sql.rows(f"SELECT id FROM handrail_streams WHERE user_id = ?{sql.for_update}", (user_id,))
    remove(sql, [stream_id for (stream_id,) in owned], phases=_last_phases(sql, user_id))
    for table in ("records", "memory"):
        sql.change(f"DELETE FROM handrail_{table} WHERE user_id = ?", (user_id,))
    sql.change("UPDATE handrail_buckets SET user_id = NULL, label = NULL WHERE user_id = ?", (user_id,))


def _last_phases(sql: Sql, user_id: str) -> dict[int, str]:
    """For each keyed action of a user that was edited or tried anew, the phase of its last successor."""
    rows = sql.rows(
        "SELECT id, name, phase FROM handrail_streams "
        f"WHERE user_id = ? AND {sql.unindexed}kind = 'action' AND key IS NOT NULL",
        (user_id,),
    )
    successors = {
        name: ACTIONS + event.data["replaced_by"]
        for name, events in read_many(sql, [name for _, name, phase in rows if phase != "completed"]).items()
        for event in events
        if "replaced_by" in event.data
    }
    phase_of, phases = {name: phase for _, name, phase in rows}, {}
    for stream_id, name, _ in rows:
        while (name := successors.get(name)) in phase_of:
            phases[stream_id] = phase_of[name]
    return phases
