"""How a policy file and the kernel work together on what lasts from call to call. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._base.json import dumps

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._actions.decision import Balance
    from .facts import Facts

Key = str | int | None
"""The key of a memory's entry. A memory without keys has one entry, under None."""
MAX_ENTRIES = 10_000
ONCE = "#once"
"""The memory of the rules that one yes has covered."""


class Lookup(NamedTuple):
    """What a decision needs of one memory. ``keys`` is None for all entries."""

    definition: str
    owner: str
    keys: frozenset[Key] | None
    window: float | None


class Note(NamedTuple):
    """What a call adds to one memory: entries, or else the problem that leaves ``keys`` in doubt."""

    name: str
    owner: str
    window: float | None
    entries: Sequence[tuple[Key, Any]] = ()
    problem: str | None = None
    keys: Sequence[Key] | None = None
    """None stands for any key."""
    awaits_result: bool = False
    """Whether the problem is only that the call's result has not come."""

    def to_json(self) -> dict[str, Any]:
        """The fields from which ``Note(**fields)`` makes it again."""
        fields = self._asdict() | {"entries": [list(entry) for entry in self.entries]}
        return {name: value for name, value in fields.items() if value or name in ("window", "keys")}


class Needs(NamedTuple):
    """What a policy file wants to know to decide a call of one tool, and to do after it."""

    memory: bool = False
    budgets: bool = False
    said: bool = False
    remembers: bool = False
    fed_by: tuple[str, ...] = ()
    """The tools, as names or globs, that write the memories that it reads."""


class Tracked(Protocol):
    """One policy file. A memory or a budget is known by its definition, a digest that no two share."""

    text: str
    digest: str
    names: Mapping[str, str]
    """The name of each definition, after "memory." or "budgets."."""
    context_read: Collection[str]
    """The fields of ``context`` that it names."""

    def needs(self, tool: str) -> Needs: ...

    def lookups(self, action: Action) -> list[Lookup]: ...

    def spends(self, action: Action, facts: Facts) -> dict[str, Balance]:
        """By definition, the budgets that the call draws on or that its rules read, as if untouched."""

    def notes(self, action: Action, now: datetime, result: Any, has_result: bool) -> dict[str, Note]:
        """By definition, what the call adds to memory."""


def rulebooks_of(gate: object) -> Sequence[Tracked]:
    """The policy files behind a gate, the outermost first. A gate that wraps another passes these on."""
    return getattr(gate, "rulebooks", ())


def owner_named(user_id: str | None, kind: str, id: str) -> str:
    """The owner of the memory of a ``"session"`` or a ``"run"``."""
    return dumps([user_id, kind, id])


def owner_of(action: Action, per: str) -> str:
    """Whose memory a call shares. A missing session widens that, so that nothing is forgotten."""
    if per == "all":
        return "all"
    if per == "session" and action.session_id is not None:
        return owner_named(action.user_id, "session", action.session_id)
    if per == "session" and action.run_id is not None:
        return owner_named(action.user_id, "run", action.run_id)
    return dumps([action.user_id])


def has_session(action: Action) -> bool:
    """Whether a yes can cover later calls. With no session or run it would cover them for ever."""
    return action.session_id is not None or action.run_id is not None
