"""One call, as its caller asks for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from .._actions.contract import ActionContract
from .._base.errors import DeclarationError
from .tool import Tool

_TEXTS = ("key", "user_id", "session_id", "run_id", "parent", "undoes", "intent")


@dataclass(frozen=True, kw_only=True, repr=False, slots=True)
class Request:
    """A tool, its inputs, and who calls it where."""

    tool: str | Tool
    inputs: Any
    proposed_by: str
    key: str | None = None
    """Names one action of one user, so that calling again continues it."""
    user_id: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    """The root run, or the host's run or thread, that makes the call."""
    parent: str | None = None
    """The action from inside which the call is made."""
    undoes: str | None = None
    intent: str | None = None
    contract: ActionContract | Mapping[str, Any] | None = None
    agents: Iterable[str] = ()
    labels: Mapping[str, str] | None = None
    context: Mapping[str, Any] | None = None
    """JSON for the gate to read."""
    said: Sequence[str] = ()
    """The user's own messages, for the gate to read."""
    secrets: Sequence[str] = ()
    """Texts to redact wherever they stand as an input, beside those that the tool marks."""
    retry_failed: bool = False
    """Whether to try anew if the key names an action that surely failed."""

    def __post_init__(self) -> None:
        if not self.proposed_by or not isinstance(self.proposed_by, str):
            raise DeclarationError(
                f"proposed_by names who makes the call, as text, not {self.proposed_by!r}."
            )
        if self.key == "":
            raise DeclarationError("key is empty. Pass a key that names this one call, or None.")
        for name in _TEXTS:
            value = getattr(self, name)
            if value is not None and not isinstance(value, str):
                raise DeclarationError(f"{name} must be text, not {type(value).__name__}. Pass str({name}).")
        agents, labels = tuple(self.agents or ()), self.labels or {}
        texts = (*agents, *labels, *labels.values())
        if isinstance(self.agents, str) or not all(isinstance(text, str) for text in texts):
            raise DeclarationError("agents is a list of names, and labels maps text to text.")
        object.__setattr__(self, "agents", agents)
        if self.context is not None and not isinstance(self.context, Mapping):
            raise DeclarationError(f"context is a mapping, not {type(self.context).__name__}.")
        if isinstance(self.said, str):
            object.__setattr__(self, "said", (self.said,))


class RequestOptions(TypedDict, total=False):
    """The optional fields of a ``Request``."""

    key: str | None
    user_id: str | None
    session_id: str | None
    run_id: str | None
    parent: str | None
    intent: str | None
    contract: ActionContract | Mapping[str, Any] | None
    agents: Iterable[str]
    labels: Mapping[str, str] | None
    context: Mapping[str, Any] | None
    said: Sequence[str]
    retry_failed: bool
