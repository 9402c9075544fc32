"""Recording the outcome of a tool that a host ran itself."""

from __future__ import annotations

from typing import Any

from .._actions import events as on
from .._actions.errors import PhaseError
from .._actions.history import History
from .._base.errors import ToolError
from .._ledger.histories import Histories
from .._ledger.streams import PREFIX
from .._store.rows import Lease
from .._tools.tool import Tool
from .outcome import Claim
from .outputs import of_value


async def report(
    histories: Histories, history: History, tool: Tool | None, result: Any, error: str | BaseException | None
) -> tuple[History, bool]:
    """The action with its outcome, and whether that moved it."""
    claimed = history.last(on.Claimed)
    if claimed is None or not claimed.handed_off:
        problem = f"Action {history.id} was not handed off, so it has no outcome to report."
        raise PhaseError(problem, history.snapshot())
    claim = Claim(histories, history, Lease(PREFIX + history.id, claimed.claim, 0))
    if error is None:
        done = on.Completed(at=histories.now(), claim=claimed.claim)
        return await claim.record(await of_value(history, done, result))
    raised = error if isinstance(error, BaseException) else ToolError(error)
    return await claim.record(
        claim.of_error(raised, tool or Tool(name=history.declaration.name, undeclared=True))
    )
