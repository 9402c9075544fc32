"""What can happen to an action. Events hold real values, which are redacted when they are stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from .contract import ActionContract, Precondition
from .decision import Decision
from .declaration import Declaration


class Inputs(NamedTuple):
    """A call's inputs as JSON text, where nobody can change them."""

    text: str
    shown: str
    """The same, with secrets redacted."""
    secrets: tuple[str, ...] = ()
    identity: str | None = None
    """What makes two calls the same, if that is less than ``text``: a generated default does not count."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ActionEvent:
    """Something that happened to an action: when, by whom and why."""

    type: ClassVar[str]
    explains: ClassVar[bool] = True
    """Whether its reason becomes the action's."""

    at: datetime
    by: str | None = "kernel"
    reason: str = ""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Proposed(ActionEvent):
    """The first event of every action."""

    type = "proposed"
    id: str
    user_id: str | None
    declaration: Declaration
    contract: ActionContract
    inputs: Inputs
    given: str | None = None
    """The inputs as the caller gave them, if validation changed them."""
    added: tuple[Precondition, ...] = ()
    """The preconditions that are the caller's, not the tool's."""
    intent: str = ""
    key: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    parent: str | None = None
    undoes: str | None = None
    retries: str | None = None
    agents: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    context: str | None = None
    """As JSON text."""
    replaces: str | None = None
    edited_by: str | None = None
    groups: tuple[str, ...] = ()
    """The editor's."""
    over_budgets: Sequence[str] | None = None
    """The budgets that the editor was told the call is over."""
    expires_at: datetime | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Validated(ActionEvent):
    """The tool's own validation has seen an approver's edit, or a call from store format 1."""

    type = "validated"
    explains = False
    inputs: Inputs
    contract: ActionContract


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Redeclared(ActionEvent):
    """The tool has changed in a way that voids no approval. From here on the gate sees it as it is now."""

    type = "redeclared"
    explains = False
    declaration: Declaration
    contract: ActionContract


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Noted(ActionEvent):
    """What a process that takes up a waiting action later could not find out by itself."""

    type = "noted"
    explains = False
    said: tuple[str, ...] = ()
    watched: str | None = None
    """The state of what the tool would change."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Judged(ActionEvent):
    """The gate, or the kernel in its place, has decided."""

    decision: Decision | None = None
    texts: Sequence[str] = field(default=(), compare=False)
    """Of the policy files that decided. The store keeps each once, and an event that is read has none."""


class Allowed(Judged):
    type = "allowed"


class Rejected(Judged):
    type = "rejected"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Asked(Judged):
    type = "asked"
    expires_at: datetime | None = None
    repeats: tuple[str, ...] = ()
    """The earlier, equal calls that may have had their effect, which the approver is shown."""
    input_schema: Mapping[str, Any] | None = None
    """Only in store format 1, whose declarations have none."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Checked(ActionEvent):
    """A precondition was checked."""

    type = "checked"
    explains = False
    check_id: str
    holds: bool
    found: Any = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Signed(ActionEvent):
    """A person said yes, and the action needs more of them."""

    type = "signed"
    explains = False
    groups: tuple[str, ...] = ()


class Approved(Signed):
    """A person said the yes that was still needed."""

    type = "approved"
    explains = True


class Denied(ActionEvent):
    type = "denied"


class Cancelled(ActionEvent):
    type = "cancelled"


class Abandoned(ActionEvent):
    """An idempotent action was withdrawn while its outcome was unknown."""

    type = "abandoned"


class Expired(ActionEvent):
    type = "expired"


class SettledHappened(ActionEvent):
    type = "settled_happened"


class SettledNotHappened(ActionEvent):
    type = "settled_not_happened"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Replaced(ActionEvent):
    """An approver's edit made a new action, which the key now continues."""

    type = "replaced"
    replaced_by: str


class Retried(Replaced):
    """A new try made a new action, which the key now continues."""

    type = "retried"
    explains = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Repeated(ActionEvent):
    """A person who was shown this failure let the same call run again."""

    type = "repeated"
    explains = False
    repeated_by: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UndoProposed(ActionEvent):
    type = "undo_proposed"
    explains = False
    undone_by: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Claimed(ActionEvent):
    """One process has won the right to run the tool."""

    type = "claimed"
    explains = False
    claim: str
    process: str | None = None
    handed_off: bool | None = None
    host_decides: bool | None = None
    """Whether the host may yet refuse the call, by permissions of its own, and say nothing."""
    notes: Sequence[Mapping[str, Any]] | None = None
    """What the call adds to the policy's memory, as far as that is known without its result."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Outcome(ActionEvent):
    """How one try ended. ``claim`` names the try, unless another process found it dead."""

    claim: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Completed(Outcome):
    """The tool returned. If the ledger does not keep the payload, the reason says why."""

    type = "completed"
    payload: Any = None
    schema_key: str | None = None
    enforcement: str = "declared"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Failed(Outcome):
    type = "failed"
    sure: bool = False
    """Whether the failure proves that the tool had no effect."""
    bad_output: bool | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Suspended(Outcome):
    type = "suspended"
    details: Mapping[str, Any] | None = None


class Released(Outcome):
    """The try ended with nothing done, and the action can run again."""

    type = "released"


class Interrupted(Outcome):
    """The try ended, and whether it had its effect is unknown."""

    type = "interrupted"


class Unreported(Outcome):
    """A host that decides for itself never said whether it ran the tool."""

    type = "unreported"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LateOutcome(Outcome):
    """A try ended after the action had moved on without it."""

    type = "late_outcome"
    explains = False
    outcome: str
    payload: Any = None


def is_late_result(event: ActionEvent) -> bool:
    """Whether the event says that the tool returned, after the action had moved on without it."""
    return isinstance(event, LateOutcome) and event.outcome == Completed.type
