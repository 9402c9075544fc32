"""A host's tool call, and what came of it. No I/O."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._actions.action import Action
from .._actions.words import note_beside_result


def digest(*values: Any) -> str:
    """A short name for some values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class Arguments(dict[str, Any]):
    """What a tool will get, by name, for the gate. ``prepared`` is the same as its host takes it."""

    def __init__(self, values: Mapping[str, Any], prepared: Any) -> None:
        super().__init__(values)
        self.prepared = prepared


Validate = Callable[[dict[str, Any]], Arguments]
"""Applies the host's defaults, aliases, coercion and validators to a call's JSON, or raises."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One tool call. ``id`` joins the host's run and call ids, and is the same when the host replays it."""

    id: str
    tool: str
    inputs: Any
    agents: tuple[str, ...]
    user_id: str | None = None
    run_id: str | None = None
    """The host's thread or run, by which another process can resume it."""
    session_id: str | None = None
    turn: str | None = None
    """Names the work on one prompt, through all its resumes."""
    said: Sequence[str] = ()
    schema: Any = None
    validate: Validate | None = None
    """Without it, the tool is elsewhere, and its inputs are read and checked by ``schema``."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For a parameter's name, which the gate shows, the other one that ``validate`` knows it by."""
    secrets: Sequence[str] = ()
    version: str | None = None
    hints: Mapping[str, Any] = field(default_factory=dict)
    place: str | None = None
    """Where the call acts. With one, an ask is parked: its approval serves the next such call there."""
    parks: bool = True
    """False if the call only takes up what others have parked, because its own ask pauses the host."""
    can_ask: bool = True
    """False if the host can no longer put a question about this call to a person."""
    sent: Any = None
    """The model's arguments, if ``inputs`` are validated ones, which may have new defaults each time."""
    validated_by: Any = None
    """The schema of ``sent``, if the host has already made ``inputs`` from that."""
    alias: str | None = None
    """Finds the call again where a host has lost part of its id. Several calls may have the same."""

    @cached_property
    def content(self) -> str:
        """A digest of the tool and its arguments."""
        return digest(self.tool, self.inputs if self.sent is None else self.sent)

    @property
    def request(self) -> str:
        """A digest of the tool, its arguments, who asks and where."""
        return digest(self.place, self.user_id, self.agents, self.content)


@dataclass
class Outcome:
    """The action, and what its tool returned or raised if it ran just now."""

    action: Action
    ran: bool = False
    value: Any = None
    error: Exception | None = None
    """For the host to handle in its own way. There is none if the outcome is unknown."""
    edited: bool = False
    """Whether a person changed the inputs in the host, which the action does not show."""

    @property
    def note(self) -> str:
        """What the model must know beside the tool's own result or error. Mostly nothing."""
        return note_beside_result(self.action, edited=self.edited)
