"""What a search asks for, and what it finds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from types import EllipsisType
from typing import Literal, NamedTuple


@dataclass(frozen=True, kw_only=True, slots=True)
class Query:
    """Selects the streams of one kind that meet every condition given. Phases are as last recorded."""

    kind: str = "action"
    """The part of the streams' names before the first ``/``."""
    phases: Sequence[str] = ()
    tool: str | None = None
    user_id: str | EllipsisType | None = ...
    """``None`` selects those that have no user."""
    agent: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    parent: str | EllipsisType | None = ...
    """``None`` selects those that have no parent."""
    replaces: str | None = None
    undoes: str | None = None
    rule: str | None = None
    key: str | None = None
    digest: str | None = None
    """From ``inputs_digest``."""
    doubt: bool = False
    """Only those whose effect is in doubt. One that is executing is not, if its process is seen to live."""
    labels: Mapping[str, str] | None = None
    decided_by: str | None = None
    """This, ``decisions`` and the two times of decision must hold for one and the same decision."""
    decisions: Sequence[str] = ()
    decided_since: datetime | None = None
    decided_until: datetime | None = None
    since: datetime | None = None
    """When the stream began. Each ``since`` is inclusive, and each ``until`` is not."""
    until: datetime | None = None
    expired_by: datetime | None = None
    unexpired_at: datetime | None = None
    text: str = ""
    """Words that must all occur, in any case: in names, or the first event's inputs, intent or message."""
    order: Literal["newest", "oldest", "updated", "decided"] = "newest"
    """``"decided"`` selects only those with a decision. It and ``"updated"`` give the latest first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Listed:
    """A stream's row: what its events' listings add up to."""

    name: str
    seq: int
    user_id: str | None
    phase: str | None
    tool: str | None
    agent: str | None
    session_id: str | None
    run_id: str | None
    parent: str | None
    replaces: str | None
    undoes: str | None
    rule: str | None
    key: str | None
    decision: str | None
    created_at: datetime
    updated_at: datetime
    """When its listing last changed."""
    decided_at: datetime | None
    expires_at: datetime | None
    position: int
    """As text, it is the cursor that goes on from here, in the orders "newest" and "oldest"."""
    claimed: bool
    """Whether a live holder has the action's claim."""
    pruned: bool
    """Whether this is a tombstone, which keeps little but the name and the last phase."""

    @property
    def id(self) -> str:
        """The name without its kind."""
        return self.name.partition("/")[2]


class Page(NamedTuple):
    """Some of what a search finds."""

    rows: list[Listed]
    cursor: str | None
    """Gives the next page, whatever is added or decided meanwhile. ``None`` on the last."""
