"""What a caller asks of a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from handrail._base.messages import UserMessage
from handrail._run.authority import Authority
from handrail._tools.toolbox import Toolbox
from handrail_action_kernel import ActionKernel

IfWaiting = Literal["refuse", "alongside", "cancel"]


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """With no ``message``, the run must exist."""

    run_id: str
    user_id: str | None
    message: UserMessage | None = None
    key: str | None = None
    session_id: str | None = None
    if_waiting: IfWaiting = "refuse"
    context: dict[str, Any] = field(default_factory=dict)
    deps: Any = None
    parent_action_id: str | None = None
    streamed: bool = False
    lift_pause: bool = False
    hold: float | None = None
    """Replaces ``Limits.hold``."""
    on_recorded: Callable[[], None] | None = None
    """Called once the run is in the store."""
    make_kernel: Callable[[Authority, Toolbox], ActionKernel] | None = None
    """Makes the kernel of this run and of those below it, in place of the real one."""
